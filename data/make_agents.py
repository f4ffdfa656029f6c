"""Write the synthetic example `agents`: three months of a small OpenClaw installation.

python data/make_agents.py [OUTPUT_DIRECTORY]
"""

import json
import random
import sys
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

SEED = 7
MINUTE = 60
HOUR = 3600
DAY = 86_400
END_TIME = int(datetime(2026, 9, 30, 22, tzinfo=UTC).timestamp())
HISTORY_DAYS = 91
# An incident in which every model call fails.
QUOTA_OUTAGE_RANGE = (END_TIME - 42 * DAY, END_TIME - 40 * DAY)
TIMEOUT_SECONDS = 300


@dataclass(frozen=True)
class AgentJobSpec:
    """A job and its injected anomalies. Each `days_*` field counts back from `END_TIME`."""

    name: str
    interval_seconds: int
    offset_seconds: int  # from the last run to END_TIME
    duration_seconds: float
    tokens: int = 0  # 0 for a script
    model: str = "small"
    quiet_fraction: float = 0  # the fraction of runs that reply HEARTBEAT_OK
    days_without_cache: int = 0
    days_doubled: int = 0
    days_failing: int = 0


JOB_SPECS = [
    AgentJobSpec("inbox-watch", 30 * MINUTE, 0, 9, 14_000, quiet_fraction=0.88),
    AgentJobSpec("price-scan", HOUR, 10 * MINUTE, 25, 9_000, days_failing=6),
    AgentJobSpec("news-digest", 2 * HOUR, 20 * MINUTE, 45, 38_000, "large", days_without_cache=17),
    AgentJobSpec("repo-review", 6 * HOUR, 40 * MINUTE, 90, 45_000, "large", days_doubled=24),
    AgentJobSpec("morning-brief", DAY, 15 * HOUR + 15 * MINUTE, 120, 110_000, "large"),
    AgentJobSpec("evening-recap", DAY, HOUR + 45 * MINUTE, 40, 30_000),
    AgentJobSpec("backup", DAY, 19 * HOUR + 15 * MINUTE, 50),
]


def generate_run_record(spec: AgentJobSpec, start: int, rng: random.Random) -> dict[str, Any]:
    """Generate one record of a job's run log."""
    age_days = (END_TIME - start) / DAY
    scale = rng.uniform(0.85, 1.15) * (2 if age_days < spec.days_doubled else 1)
    is_uncached = age_days < spec.days_without_cache
    seconds = spec.duration_seconds * scale * rng.uniform(0.9, 1.1) * (1.8 if is_uncached else 1)
    is_quiet = rng.random() < spec.quiet_fraction
    result_fields: dict[str, Any] = {"status": "ok"}

    if spec.tokens:
        output_tokens = round(spec.tokens * scale * (0.002 if is_quiet else 0.03))
        prompt_tokens = round(spec.tokens * scale) - output_tokens
        cached_tokens = 0 if is_uncached else round(0.85 * prompt_tokens)
        usage = {"input_tokens": prompt_tokens - cached_tokens, "output_tokens": output_tokens}
        usage |= {"cache_read_tokens": cached_tokens, "total_tokens": prompt_tokens + output_tokens}
        reply = "HEARTBEAT_OK" if is_quiet else f"Report {start // MINUTE % 9973}."
        result_fields |= {"summary": reply, "model": spec.model, "usage": usage}

    if spec.tokens and QUOTA_OUTAGE_RANGE[0] < start < QUOTA_OUTAGE_RANGE[1]:
        result_fields = {"status": "error", "error": "FailoverError: usage limit exceeded"}
        seconds = rng.uniform(1, 3)
    elif age_days < spec.days_failing and rng.random() < 0.6:
        result_fields |= {"status": "error", "error": "Fetch: prices failed", "summary": None}

    timing = {"runAtMs": start * 1000, "durationMs": round(seconds * 1000)}
    ended_at_ms = timing["runAtMs"] + timing["durationMs"]
    return {"ts": ended_at_ms, "jobId": spec.name, "action": "finished", **timing, **result_fields}


def build_openclaw_job_entry(spec: AgentJobSpec) -> dict[str, Any]:
    """Build the job's entry in `jobs.json`."""
    last_start = END_TIME - spec.offset_seconds
    schedule: dict[str, Any] = {"kind": "every", "everyMs": spec.interval_seconds * 1000}
    if spec.interval_seconds == DAY:
        expr = f"{last_start // MINUTE % 60} {last_start // HOUR % 24} * * *"
        schedule = {"kind": "cron", "expr": expr, "tz": "UTC"}
    payload = {"kind": "agentTurn", "message": "Synthetic."} if spec.tokens else {"kind": "command"}
    return {
        "id": spec.name,
        "name": spec.name,
        "enabled": True,
        "createdAtMs": (END_TIME - HISTORY_DAYS * DAY) * 1000,
        "schedule": schedule,
        "payload": payload | {"timeoutSeconds": TIMEOUT_SECONDS},
    }


def generate_agents_files() -> dict[str, str]:
    """Return the contents of the example's files, by relative path."""
    rng = random.Random(SEED)
    files = {
        "cron/jobs.json": json.dumps(
            {"jobs": list(map(build_openclaw_job_entry, JOB_SPECS))}, indent=1
        )
        + "\n"
    }
    for spec in JOB_SPECS:
        starts = reversed(
            range(
                END_TIME - spec.offset_seconds,
                END_TIME - HISTORY_DAYS * DAY,
                -spec.interval_seconds,
            )
        )
        lines = (
            json.dumps(generate_run_record(spec, start, rng), separators=(",", ":"))
            for start in starts
        )
        files[f"cron/runs/{spec.name}.jsonl"] = "\n".join(lines) + "\n"
    readme = "A synthetic quarter in OpenClaw's format, written by `make_agents.py`."
    return files | {"README.md": f"{readme} Do not edit it.\n"}


if __name__ == "__main__":
    output_directory = (
        Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).with_name("agents")
    )
    for path, content in generate_agents_files().items():
        (output_directory / path).parent.mkdir(parents=True, exist_ok=True)
        (output_directory / path).write_text(content, encoding="utf-8", newline="\n")
