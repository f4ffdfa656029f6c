import pytest

from cronloop.messages.budgets import describe_zones_briefly
from cronloop.report.jobs import render_jobs_section
from tests.helpers.audits import build_test_audit
from tests.helpers.jobs import build_hourly_job
from tests.helpers.times import generate_start_times


def build_audit_with_unmeasured_job(*run_times):
    measured_jobs = [
        (build_hourly_job(f"job-{index}"), generate_start_times(12), run_time)
        for index, run_time in enumerate(run_times)
    ]
    return build_test_audit(*measured_jobs, (build_hourly_job("new"), [], 0))


@pytest.mark.parametrize(
    ("run_times", "expected_text"),
    [
        ((270, 20, 5), "red at 315 s/hr (20 of it estimated, for 1 job with no runs)"),
        ((200, 200, 200), "red at 800 s/hr (200 of it estimated, for 1 job with no runs)"),
        ((400, 20, 5), "red at 445 s/hr"),
        ((20, 20, 20), "green at 80 s/hr"),
    ],
)
def test_zone_summary_mentions_decisive_or_large_estimate_once(run_times, expected_text):
    summary = describe_zones_briefly(build_audit_with_unmeasured_job(*run_times).context)
    assert summary.startswith(f"exec is {expected_text}")
    assert summary.count("estimated") == expected_text.count("estimated")


def test_zone_summary_omits_category_estimate_for_mesh():
    agent_series = (build_hourly_job("turn", "agentTurn"), generate_start_times(12), 400)
    audit = build_test_audit(
        agent_series,
        (build_hourly_job("old"), generate_start_times(12), 300),
        (build_hourly_job("new"), [], 0),
    )
    assert describe_zones_briefly(audit.context) == (
        "exec is red at 600 s/hr (300 of it estimated, for 1 job with no runs) "
        "and mesh is red at 1,000 s/hr"
    )


def test_jobs_table_marks_estimated_load():
    assert (
        render_jobs_section(build_audit_with_unmeasured_job(10)).html.count("load estimated") == 1
    )
