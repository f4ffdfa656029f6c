"""Builders of in-memory jobs and loads, and job names that need escaping."""

from datetime import UTC

from cronloop.model import IntervalSchedule, Job, Load
from cronloop.model.cron import CLASSIC_DIALECT, compute_cron_times, parse_cron
from cronloop.model.job import JobTimeouts
from tests.helpers.times import DAY, END_TIME, HOUR

SPECIAL_JOB_NAMES = [
    "<script>alert(1)</script>",
    "a|b",
    "$x$",
    "=1+1",
    "'; rm -rf ~",
    "[red]*天气* 🌦\x1b[2J",
]


def build_cron_job(job_id, expr, **fields):
    return build_hourly_job(job_id, schedule=parse_cron(expr, CLASSIC_DIALECT), **fields)


def compute_job_due_times(job, days=15):
    """Return the scheduled times of the cron job `job` in the `days` up to `END_TIME`."""
    return compute_cron_times(
        job.schedule.expr, CLASSIC_DIALECT, UTC, END_TIME - days * DAY, END_TIME
    )


def build_hourly_job(job_id="job", category="exec", timeout=None, default_timeout=None, **fields):
    defaults = {
        "schedule": IntervalSchedule(HOUR),
        "timeouts": JobTimeouts(timeout, default_timeout, timeout),
    }
    return Job(job_id, job_id, category, **defaults | fields)


def build_hourly_loads(*occupancies, category="exec"):
    """Build loads of hourly jobs, whose run times therefore equal their `occupancies`."""
    return [
        Load(build_hourly_job(f"{category}-{index}", category), seconds)
        for index, seconds in enumerate(occupancies)
    ]
