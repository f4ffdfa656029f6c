"""Write the Aug 2 example: a seeded, synthetic installation in Home23's format.

The original logs are not available. The jobs are invented, except for the names of the three jobs
with the largest drift. Run times are calibrated to the published values by this script's own
arithmetic, so cronloop must reproduce those values through its normal loader.

python data/make_aug2.py [OUTPUT_DIRECTORY]
"""

import json
import random
import sys
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import Any

HOUR = 3600
DAY = 86_400
END_TIME = int(datetime(2026, 8, 2, 12, tzinfo=UTC).timestamp())
WINDOW_START = END_TIME - 7 * DAY
BASELINE_START = END_TIME - 37 * DAY
HISTORY_DAYS = 60
RECORD_COUNT = 19_015
EXEC_OCCUPANCY = 298.7  # s/hr
SEED = 802

type StartAndDuration = tuple[int, int]  # the start in seconds and the duration in milliseconds


@dataclass(frozen=True)
class Aug2JobSpec:
    """One job, and the changes injected into its history."""

    name: str
    interval_hours: float  # 24 becomes a daily cron expression
    mean_seconds: float  # the mean duration in the job's last week
    kind: str = "exec"
    slower_pct: float = 0
    slower_days: int = 7  # days since the slowdown began
    is_ramp: bool = False
    idle_days: int = 0  # days since the job was disabled
    consumer: str = ""  # a procedure, a pursuit or another job


def build_agent_spec(
    name: str, interval_hours: float, mean_seconds: float, **overrides: Any
) -> Aug2JobSpec:
    return Aug2JobSpec(name, interval_hours, mean_seconds, "agentTurn", **overrides)


ENABLED_SPECS = [
    Aug2JobSpec("brain-index-refresh", 1, 0),  # gets the remainder of EXEC_OCCUPANCY
    Aug2JobSpec("hum-drift-watch", 1, 22.584, slower_pct=3664),
    Aug2JobSpec("pi-card-flip-scanner", 1, 28.08, slower_pct=3020),
    Aug2JobSpec("sensor-poll", 1, 21),
    Aug2JobSpec("feed-fetch", 2, 38, slower_pct=85, slower_days=16),
    Aug2JobSpec("backup-verify", 2, 34),
    Aug2JobSpec("mail-sync", 2, 30),
    Aug2JobSpec("photo-import", 2, 26, slower_pct=140, slower_days=21),
    Aug2JobSpec("weather-pull", 2, 24),
    Aug2JobSpec("calendar-sync", 2, 20),
    Aug2JobSpec("vector-compact", 3, 42, slower_pct=60, slower_days=12),
    Aug2JobSpec("git-mirror", 3, 33),
    Aug2JobSpec("podcast-fetch", 3, 27),
    Aug2JobSpec("price-snapshot", 3, 24),
    Aug2JobSpec("link-checker", 4, 44, slower_pct=310, slower_days=25),
    Aug2JobSpec("thumbnail-build", 4, 36),
    Aug2JobSpec("disk-report", 4, 24),
    Aug2JobSpec("energy-meter-read", 4, 20),
    Aug2JobSpec("archive-pack", 6, 48),
    Aug2JobSpec("router-stats", 6, 24),
    Aug2JobSpec("search-reindex", 6, 39, slower_pct=45, slower_days=18),
    Aug2JobSpec("cache-prune", 8, 32),
    Aug2JobSpec("dns-audit", 8, 16),
    Aug2JobSpec("package-updates", 12, 42),
    Aug2JobSpec("certificate-check", 12, 6),
    Aug2JobSpec("nightly-backup", 24, 150, slower_pct=70, slower_days=19),
    Aug2JobSpec("database-vacuum", 24, 96),
    Aug2JobSpec("log-rotate", 24, 12),
    Aug2JobSpec("smart-test", 24, 60),
    Aug2JobSpec("usage-export", 24, 18),
    build_agent_spec("ticker-home23-evening-research", 24, 706, slower_pct=1665),
    build_agent_spec("inbox-review", 2, 118),
    build_agent_spec("project-pulse", 3, 165, slower_pct=120, slower_days=14),
    build_agent_spec("memory-consolidate", 4, 470, slower_pct=150, slower_days=28, is_ramp=True),
    build_agent_spec("news-scan", 4, 140),
    build_agent_spec("home-anomaly-review", 6, 96),
    build_agent_spec("reading-queue", 8, 130, slower_pct=55, slower_days=22),
    build_agent_spec("pursuit-review", 12, 210),
    build_agent_spec("morning-brief", 24, 240),
    build_agent_spec("evening-recap", 24, 180),
    build_agent_spec("meal-planner", 24, 110),
    build_agent_spec("budget-check", 24, 95),
    build_agent_spec("garden-advice", 24, 70),
    build_agent_spec("code-review-digest", 24, 300),
    build_agent_spec("trip-watch", 24, 85),
    Aug2JobSpec("open-questions", 12, 45, "query"),
    Aug2JobSpec("daily-nudge", 24, 2, "systemEvent"),
]
DISABLED_SPECS = [
    Aug2JobSpec("old-uptime-ping", 6, 0.8, idle_days=52),
    Aug2JobSpec("printer-status", 12, 3, idle_days=50),
    Aug2JobSpec("legacy-rss-bridge", 8, 5, idle_days=48),
    Aug2JobSpec("tmp-sweep", 24, 4, idle_days=47),
    Aug2JobSpec("speed-test", 12, 22, idle_days=45),
    Aug2JobSpec("wallpaper-rotate", 24, 1.5, idle_days=43),
    Aug2JobSpec("nas-wake", 24, 6, idle_days=40),
    Aug2JobSpec("doorbell-battery", 12, 2, idle_days=38),
    Aug2JobSpec("parcel-tracker", 8, 7, idle_days=36),
    Aug2JobSpec("lamp-schedule", 24, 1, idle_days=12),
    build_agent_spec("quote-of-the-day", 24, 25, idle_days=49),
    build_agent_spec("word-puzzle", 24, 48, idle_days=41),
    build_agent_spec("name-day-reminder", 24, 18, idle_days=34),
    build_agent_spec("playlist-ideas", 24, 75, idle_days=20),
    Aug2JobSpec("pollen-count", 12, 4, idle_days=44, consumer="morning-brief"),
    Aug2JobSpec("bin-day-lookup", 24, 2, idle_days=39, consumer="evening-recap"),
    Aug2JobSpec("exchange-rates", 12, 3, idle_days=37, consumer="budget-check"),
    Aug2JobSpec("soil-moisture", 8, 5, idle_days=33, consumer="pursuit"),
    Aug2JobSpec("ups-self-test", 24, 14, idle_days=46, consumer="procedure"),
    Aug2JobSpec("key-rotation-check", 24, 9, idle_days=42, consumer="procedure"),
    build_agent_spec("pantry-count", 24, 60, idle_days=35, consumer="meal-planner"),
    build_agent_spec("library-due-dates", 24, 35, idle_days=31, consumer="procedure"),
    Aug2JobSpec("video-transcode", 6, 210, idle_days=51),
    Aug2JobSpec("full-text-crawl", 4, 95, idle_days=49),
    Aug2JobSpec("map-tile-cache", 8, 64, idle_days=45),
    Aug2JobSpec("duplicate-finder", 12, 130, idle_days=40),
    Aug2JobSpec("network-scan", 6, 28, idle_days=38),
    build_agent_spec("dream-journal", 12, 190, idle_days=48),
    build_agent_spec("forum-digest", 6, 160, idle_days=43),
    build_agent_spec("paper-triage", 8, 280, idle_days=39),
    build_agent_spec("flat-hunt", 6, 220, idle_days=36, consumer="closed pursuit"),
    Aug2JobSpec("offsite-sync", 12, 170, idle_days=32, consumer="procedure"),
    Aug2JobSpec("camera-summary", 8, 55, idle_days=35, consumer="home-anomaly-review"),
    build_agent_spec("ticker-morning-research", 24, 420, idle_days=26, consumer="pursuit"),
    build_agent_spec("fare-watch", 12, 150, idle_days=30, consumer="trip-watch"),
    build_agent_spec("grant-scout", 24, 310, idle_days=33, consumer="pursuit"),
]


def list_start_times(spec: Aug2JobSpec, offset: int) -> range:
    """Return the job's start times, newest first."""
    last_start = END_TIME - spec.idle_days * DAY - offset
    return range(last_start, END_TIME - HISTORY_DAYS * DAY, -round(spec.interval_hours * HOUR))


def generate_job_runs(
    spec: Aug2JobSpec, starts: range, retention_start: int, rng: random.Random
) -> list[StartAndDuration]:
    """Generate a job's runs. The noise is bounded, so that only injected changes count as drift."""
    noise_fraction = 0.2 if spec.interval_hours <= 4 and not spec.idle_days else 0.045
    baseline_seconds = spec.mean_seconds / (1 + spec.slower_pct / 100)
    onset = END_TIME - spec.slower_days * DAY

    runs = []
    for start in reversed(starts):
        progress = max(start - onset, 0) / (END_TIME - onset) if spec.is_ramp else start > onset
        expected_seconds = baseline_seconds + (spec.mean_seconds - baseline_seconds) * progress
        runs.append(
            (
                start,
                round(
                    1000 * expected_seconds * rng.uniform(1 - noise_fraction, 1 + noise_fraction)
                ),
            )
        )
    if spec.idle_days or spec.is_ramp:
        return runs

    runs = scale_runs_to_mean(runs, WINDOW_START, END_TIME, spec.mean_seconds)
    if spec.slower_days == 7:
        runs = scale_runs_to_mean(runs, BASELINE_START, WINDOW_START, baseline_seconds)
        runs = scale_runs_to_mean(runs, retention_start, BASELINE_START, baseline_seconds)
    return runs


def scale_runs_to_mean(
    runs: list[StartAndDuration], after: int, until: int, target_seconds: float
) -> list[StartAndDuration]:
    """Return `runs`, with those in `(after, until]` scaled to a mean of `target_seconds`."""
    mean_ms = fmean(duration_ms for start, duration_ms in runs if after < start <= until)
    scale = 1000 * target_seconds / mean_ms
    return [
        (start, round(duration_ms * scale) if after < start <= until else duration_ms)
        for start, duration_ms in runs
    ]


def build_home23_job_entry(spec: Aug2JobSpec, runs: list[StartAndDuration]) -> dict[str, Any]:
    """Build the job's entry in `cron-jobs.json`."""
    start, duration_ms = runs[-1]
    schedule: dict[str, Any]
    if spec.interval_hours == 24:
        expr = f"{start // 60 % 60} {start // HOUR % 24} * * *"
        schedule = {"kind": "cron", "expr": expr, "tz": "UTC"}
    else:
        schedule = {"kind": "every", "everyMs": round(spec.interval_hours * HOUR * 1000)}

    if spec.kind == "exec":
        payload = {"command": f"bash scripts/{spec.name}.sh", "timeoutSeconds": 300}
    else:
        inputs = "".join(
            f" Start from the output of {name}." for name in list_consumed_jobs(spec.name)
        )
        payload = {"message": f"Synthetic.{inputs}", "timeoutSeconds": 1200}

    is_delivered = spec.kind == "agentTurn" and spec.interval_hours == 24
    return {
        "id": spec.name,
        "name": spec.name,
        "enabled": not spec.idle_days,
        "schedule": schedule,
        "payload": {"kind": spec.kind, **payload},
        "delivery": {"mode": "summary" if is_delivered else "none"},
        "state": {
            "lastRunAtMs": start * 1000,
            "lastStatus": "ok",
            "lastDurationMs": duration_ms,
            "consecutiveErrors": 0,
        },
    }


def list_consumed_jobs(consumer: str) -> list[str]:
    """Return the names of the disabled jobs that `consumer` uses."""
    return [spec.name for spec in DISABLED_SPECS if spec.consumer == consumer]


def generate_scheduler_files() -> dict[str, str]:
    """Return the contents of the jobs file and the run logs, by relative path."""
    first_spec, *other_specs = ENABLED_SPECS + DISABLED_SPECS
    other_occupancy = sum(
        spec.mean_seconds / spec.interval_hours for spec in ENABLED_SPECS if spec.kind == "exec"
    )
    specs = [
        replace(
            first_spec, mean_seconds=(EXEC_OCCUPANCY - other_occupancy) * first_spec.interval_hours
        ),
        *other_specs,
    ]

    rng = random.Random(SEED)
    offsets = [0] + [60 * int(rng.random() * spec.interval_hours * 60) for spec in other_specs]
    jobs = []
    records = []
    starts_by_job = list(map(list_start_times, specs, offsets, strict=True))
    retention_start = sorted(chain(*starts_by_job))[-RECORD_COUNT] - 1
    for spec, starts in zip(specs, starts_by_job, strict=True):
        runs = generate_job_runs(spec, starts, retention_start, rng)
        jobs.append(build_home23_job_entry(spec, runs))
        records += [(start, spec.name, duration_ms) for start, duration_ms in runs]

    logs = {spec.name: "" for spec in specs}
    for start, name, duration_ms in sorted(records)[-RECORD_COUNT:]:
        record = {
            "jobId": name,
            "timestamp": format_home23_timestamp(start),
            "status": "ok",
            "durationMs": duration_ms,
        }
        logs[name] += format_json_line(record)

    files = {f"conversations/cron-runs/{name}.jsonl": log for name, log in logs.items()}
    files["conversations/cron-jobs.json"] = json.dumps(jobs, indent=1) + "\n"
    return files


def generate_aug2_files() -> dict[str, str]:
    """Return the contents of the example's files, by relative path."""
    steps = "".join(
        f"- Read the last result of {name}.\n" for name in list_consumed_jobs("procedure")
    )
    pursued_specs = [spec for spec in DISABLED_SPECS if "pursuit" in spec.consumer]
    pursuits = [build_pursuit_record(number, spec) for number, spec in enumerate(pursued_specs, 1)]
    readme = "A synthetic reconstruction in Home23's format, written by `make_aug2.py`."
    return {
        **generate_scheduler_files(),
        "workspace/procedures/monthly-upkeep.md": f"# Monthly upkeep (synthetic)\n\n{steps}",
        "brain/agency/pursuits.jsonl": "".join(map(format_json_line, pursuits)),
        "README.md": f"{readme} Do not edit it.\n",
    }


def build_pursuit_record(number: int, spec: Aug2JobSpec) -> dict[str, Any]:
    """Build the record of a pursuit that refers to the job `spec`."""
    status = "closed" if "closed" in spec.consumer else "active"
    entry = {
        "id": f"pursuit-{number}",
        "status": status,
        "summary": f"Follows what {spec.name} finds.",
    }
    return {"type": "updated", "at": format_home23_timestamp(END_TIME - DAY), "pursuit": entry}


def format_home23_timestamp(timestamp: int) -> str:
    return f"{datetime.fromtimestamp(timestamp, UTC):%Y-%m-%dT%H:%M:%S}.000Z"


def format_json_line(record: dict[str, Any]) -> str:
    return json.dumps(record, separators=(",", ":")) + "\n"


if __name__ == "__main__":
    output_directory = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).with_name("aug2")
    for path, content in generate_aug2_files().items():
        (output_directory / path).parent.mkdir(parents=True, exist_ok=True)
        (output_directory / path).write_text(content, encoding="utf-8", newline="\n")
