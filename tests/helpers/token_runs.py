"""Builders of audits of one agent job whose runs log token usage."""

from tests.helpers.audits import open_test_audit
from tests.helpers.sources import build_job_entry, create_openclaw_source
from tests.helpers.times import DAY, END_TIME, HOUR, generate_start_times

AGENT_TURN_START_TIMES = generate_start_times(60, 6 * HOUR)


def build_usage_fields(prompt_tokens, fresh_tokens=None, model="small"):
    """Return run fields in the OpenClaw format whose `total_tokens` covers only the prompt."""
    return {
        "model": model,
        "usage": {
            "input_tokens": fresh_tokens or prompt_tokens,
            "output_tokens": 100,
            "total_tokens": prompt_tokens,
        },
    }


def open_agent_turn_audit(root_directory, runs):
    return open_test_audit(
        create_openclaw_source(
            root_directory, [build_job_entry("a", 6 * HOUR, "agentTurn")], {"a": runs}
        )
    )


def open_audit_with_change(root_directory, before, after):
    """Audit a job that changed 15 days ago. `before` and `after` are (seconds, extra fields)."""
    return open_agent_turn_audit(
        root_directory,
        [
            (start, *(after if start > END_TIME - 15 * DAY else before))
            for start in AGENT_TURN_START_TIMES
        ],
    )
