"""Hermes's token counts: `cron/usage_audit.jsonl`, and the cache split in `state.db`."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from operator import itemgetter
from pathlib import Path

import msgspec

from cronloop.loaders import files, sqlite
from cronloop.loaders.builder import MeshBuilder, RunRecord, SourceLocation
from cronloop.loaders.fields import coerce_dict, parse_finite_number, parse_text
from cronloop.loaders.parse_stats import ParseStats
from cronloop.loaders.paths import is_file
from cronloop.loaders.usage import NO_USAGE
from cronloop.model import InputError, Outcome

# The database also holds conversations, so only these columns are selected. A cron session has the
# id `cron_<job id>_<YYYYMMDD_HHMMSS>`, and its `input_tokens` excludes the cache.
_SESSIONS_SQL = """
    SELECT substr(id, 6, length(id) - 21) AS job_id, started_at + 0.0 AS start, {} AS model,
        input_tokens + ifnull(cache_read_tokens, 0) + ifnull(cache_write_tokens, 0) AS input,
        output_tokens AS output, cache_read_tokens AS cache_read, cache_write_tokens AS cache_write
    FROM sessions WHERE id GLOB 'cron_*' AND started_at IS NOT NULL"""
_SESSION_COUNT_NAMES = ("input", "output", "cache_read", "cache_write")


class _UsageLine(msgspec.Struct):
    """A line of `usage_audit.jsonl`. `prompt_tokens` sums all calls, and includes the cache."""

    ts: datetime
    job_id: str
    model: str | None = None
    prompt_tokens: float | None = None
    completion_tokens: float | None = None
    total_tokens: float | None = None
    response_silent: bool | None = None


class _EventIndex[Event]:
    """Events, each given as its job id, its Unix time and its value, that runs can look up."""

    def __init__(self, events: Iterable[tuple[str, float, Event]]) -> None:
        self._events_by_job = defaultdict(list)
        for job_id, time, event in sorted(events, key=itemgetter(1)):
            self._events_by_job[job_id].append((time, event))

    def find_event(self, record: RunRecord) -> Event | None:
        """Return the first event of the job of `record` that was logged during that run."""
        events = self._events_by_job[record.job]
        index = bisect_left(events, record.start - 1, key=itemgetter(0))
        end_time = record.start + (record.seconds or 0) + 5
        return events[index][1] if index < len(events) and events[index][0] <= end_time else None


def attach_token_usage(
    records: list[RunRecord], builder: MeshBuilder, location: SourceLocation
) -> Iterator[RunRecord]:
    """Yield `records` with their models and tokens. A usage line overrides a session."""
    lines = _EventIndex(
        (line.job_id, line.ts.replace(tzinfo=line.ts.tzinfo or UTC).timestamp(), line)
        for line in _read_usage_lines(location.entry_path.with_name("usage_audit.jsonl"), builder)
    )
    sessions = _EventIndex(
        (row["job_id"], row["start"], row)
        for row in _read_sessions(location.root / "state.db", builder)
    )
    for record in records:
        session = sessions.find_event(record) or {}
        counts = {name: parse_finite_number(session.get(name)) for name in _SESSION_COUNT_NAMES}
        # A session's counts are 0 until they are written.
        usage = NO_USAGE._replace(**counts if counts["input"] else {}, includes_cache=True)
        line = lines.find_event(record)
        model = (line and line.model) or parse_text(session.get("model"))
        # Only the job names a provider, which holds for the runs that used the job's model.
        entry = (
            coerce_dict(builder.jobs[record.job].definition.raw_entry)
            if record.job in builder.jobs
            else {}
        )
        if line and (line.prompt_tokens or line.total_tokens):
            usage = usage._replace(
                input=line.prompt_tokens, output=line.completion_tokens, total=line.total_tokens
            )
        yield record._replace(
            model=model,
            provider=parse_text(entry.get("provider")) if entry.get("model") == model else None,
            usage=usage,
            quiet=bool(line and line.response_silent and record.outcome == Outcome.OK),
        )


def _read_usage_lines(path: Path, builder: MeshBuilder) -> list[_UsageLine]:
    stats = ParseStats()  # usage lines are not runs, so they are counted separately
    lines = []
    if is_file(path):
        for batch in files.read_json_lines(path, _UsageLine, stats):
            lines += batch
    stats.used_count = len(lines)
    builder.notes += stats.list_notes()
    return lines


def _read_sessions(path: Path, builder: MeshBuilder) -> list[sqlite.DatabaseRow]:
    """Return the rows of `_SESSIONS_SQL`, or none if the internal schema of `path` has changed."""
    if not is_file(path):
        return []
    try:
        results = sqlite.run_queries(
            path, named=_SESSIONS_SQL.format("model"), unnamed=_SESSIONS_SQL.format("NULL")
        )
    except InputError as error:
        builder.notes.append(f"The cache split is not read. {error}")
        return []
    return next(iter(results.values()), [])
