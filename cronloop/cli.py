"""The command-line interface. Commands import Jupyter and Matplotlib only when needed."""

import atexit
import errno
import gc
import io
import re
import sys
from collections.abc import Iterable
from enum import StrEnum
from itertools import chain
from pathlib import Path
from typing import Annotated, NoReturn

import pandas as pd
import typer
from typer import Argument, Option

from cronloop import __version__
from cronloop.audit import Audit
from cronloop.control import Zone
from cronloop.export import (
    MEASURE_BY_DRIFT_KEY,
    build_json_document,
    encode_json,
    export_admission,
    export_comparison_summary,
    export_drift,
)
from cronloop.messages import Block, Bullets, Heading, Paragraph, Table
from cronloop.messages import admission as admission_messages
from cronloop.messages import budgets as budget_messages
from cronloop.messages import drift as drift_messages
from cronloop.messages import health as health_messages
from cronloop.messages import plan as plan_messages
from cronloop.messages import retirement as retirement_messages
from cronloop.messages import tuning as tuning_messages
from cronloop.messages.health import render_alerts
from cronloop.messages.quarter import render_quarter_summary
from cronloop.messages.terminal import print_blocks
from cronloop.model import (
    InputError,
    Job,
    Measure,
    NotebookError,
    escape_control_characters,
    pluralize,
)
from cronloop.planning.alerts import track_alerts
from cronloop.planning.recording import validate_cycle_recordable
from cronloop.report import directory as report_directory
from cronloop.storage import loader as storage_loader
from cronloop.storage.previous_audit import read_previous_audit
from cronloop.tables.columns import Row, convert_to_json_rows
lazy from cronloop.notebook.lab import (
    WORKING_COPY_DIRECTORY,
    refresh_notebook_copies,
    run_jupyter_lab,
)
lazy from cronloop.report.kernels import start_kernel_pool
lazy from cronloop.report.write import write_report

EXIT_CHECK_FAILED = 1
EXIT_BAD_INPUT = 2
EXIT_NOTEBOOK_FAILED = 3
_NO_SPACE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class DriftSortKey(StrEnum):
    CHANGE = "change"
    COST = "cost"


_SOURCE_HELP = (
    "An instance or state directory, a jobs file, a database, a CSV, or / for plain cron."
)
_AS_OF_HELP = "Evaluate as of this date or time. Default: the newest record."
_STATE_HELP = "The state directory. Default: the instance's workspace/cron."
_OUT_HELP = "Where the report goes. Default: reports/<year>-Q<n>."
_PREVIOUS_HELP = "An earlier audit.json to compare with. Default: this source's newest."
_NOTEBOOKS_HELP = "Run the notebooks in this directory instead of the packaged ones."
_CRON_HELP = "A cron expression, in the scheduler's dialect."
_MEASURE_HELP = "seconds, tokens, cost, failure_rate or a numeric column of the runs, such as late."
_RANK_HELP = "By the size of the change, or by the s/hr that it added."
_FAIL_ON_HELP = (
    "amber or red: exit 1 if a budget is in this zone, worse, or unknown. "
    "broken: if a job is. new, for status: if there is an alert that the "
    "last recorded check did not have."
)
SourceArgument = Annotated[
    str | None, Argument(help=f"{_SOURCE_HELP} Default: aug2. Or the example agents.")
]
RequiredSourceArgument = Annotated[
    str, Argument(help=f"{_SOURCE_HELP} aug2 and agents name examples.")
]
AsOfOption = Annotated[str | None, Option(metavar="TIME", help=_AS_OF_HELP)]
ConfigOption = Annotated[Path | None, Option(metavar="FILE", help="A cronloop.toml.")]
StateOption = Annotated[Path | None, Option(metavar="DIR", help=_STATE_HELP)]
JsonOption = Annotated[bool, Option("--json", help="Print JSON.")]
RecordOption = Annotated[bool, Option("--record", help="Record the result in the state directory.")]
FailOnOption = Annotated[list[str] | None, Option(metavar="WHAT", help=_FAIL_ON_HELP)]

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"cronloop {__version__}")
        raise typer.Exit


VersionOption = Annotated[
    bool, Option("--version", callback=_print_version, help="Print the version.")
]


@app.callback()
def handle_global_options(version: VersionOption = False) -> None:
    """Close the control loop on a cron scheduler. cronloop never writes to its files."""


@app.command("audit")
def run_audit(
    source: SourceArgument = None,
    out: Annotated[Path | None, Option(metavar="DIR", help=_OUT_HELP)] = None,
    previous: Annotated[Path | None, Option(metavar="FILE", help=_PREVIOUS_HELP)] = None,
    notebooks: Annotated[Path | None, Option(metavar="DIR", help=_NOTEBOOKS_HELP)] = None,
    fail_on: FailOnOption = None,
    record: RecordOption = False,
    as_of: AsOfOption = None,
    config: ConfigOption = None,
    state: StateOption = None,
    json: JsonOption = False,
) -> None:
    """Run the notebooks and write the report."""
    fail_conditions = _parse_fail_conditions(fail_on)
    with start_kernel_pool(notebooks) as kernels:
        audit = Audit.open(source, as_of, config, state)
        if record:
            validate_cycle_recordable(audit.tuning)
        # jsonschema would spend most of a second on this optional grammar, which nothing here uses.
        sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
        # This call resolves the slow imports, while the first kernel starts.
        report_path, document, audit = write_report(audit, out, previous, kernels)
    blocks = [
        Paragraph(plan_messages.describe_plan_summary(audit.agenda), "strong"),
        *render_quarter_summary(audit.agenda),
    ]
    if record:
        audit.record()
        blocks.append(Paragraph(f"Recorded in {audit.paths.require_writable_directory().path}"))
    if json:
        _print_json(document)
    else:
        _print_with_header(audit, blocks, [Paragraph(f"Report: {report_path}", "strong")])
    _exit_on_fail_conditions(fail_conditions, audit)


@app.command()
def status(
    source: SourceArgument = None,
    fail_on: FailOnOption = None,
    record: Annotated[
        bool, Option("--record", help="Record this check, as the baseline for --fail-on new.")
    ] = False,
    as_of: AsOfOption = None,
    config: ConfigOption = None,
    state: StateOption = None,
    json: JsonOption = False,
) -> None:
    """Zones, the heaviest jobs and findings."""
    fail_conditions = _parse_fail_conditions(fail_on, "new")
    if record and "new" not in fail_conditions:
        raise InputError(
            "--record stores the baseline for new alerts, so it requires --fail-on new."
        )
    audit = _apply_previous_report_advice(Audit.open(source, as_of, config, state))
    if "new" in fail_conditions:
        _print_alert_changes_and_exit_if_new(audit, record, json)
    elif json:
        _print_json_sections(audit, "status", "jobs", "findings")
    elif "broken" in fail_conditions:
        print_blocks(health_messages.render_short_health_summary(audit.health))
    else:
        finding_texts = {finding.text for finding in audit.findings}
        _print_with_header(
            audit,
            budget_messages.render_budget_status(audit.context),
            budget_messages.render_top_jobs(audit.context),
            health_messages.render_findings(audit.health),
            budget_messages.render_data_notes(
                [note for note in audit.mesh.notes if note not in finding_texts]
            ),
        )
    _exit_on_fail_conditions(fail_conditions, audit)


def _print_alert_changes_and_exit_if_new(audit: Audit, should_record: bool, as_json: bool) -> None:
    """Print the alerts that changed since the last recorded check, and exit 1 if any is new."""
    with track_alerts(audit.agenda, should_record) as alert_diff:
        if as_json:
            _print_json_sections(audit, "status", "jobs", "findings", news=alert_diff)
        else:
            print_blocks(render_alerts(alert_diff, audit.context))
        sys.stdout.flush()
    if alert_diff.new:
        raise typer.Exit(EXIT_CHECK_FAILED)


@app.command()
def plan(
    source: SourceArgument = None,
    as_of: AsOfOption = None,
    config: ConfigOption = None,
    state: StateOption = None,
    json: JsonOption = False,
) -> None:
    """What to do, most pressing first, and where the budgets stand after each action."""
    audit = _apply_previous_report_advice(Audit.open(source, as_of, config, state))
    if json:
        _print_json_sections(audit, "summary", "actions", "destination", "spread")
    else:
        _print_with_header(audit, plan_messages.render_action_plan(audit.agenda))


@app.command()
def check(
    source: RequiredSourceArgument,
    category: Annotated[str | None, Option(help="exec, agentTurn or other.")] = None,
    every: Annotated[str | None, Option(help="The interval, such as 15m.")] = None,
    cron: Annotated[str | None, Option(metavar="EXPR", help=_CRON_HELP)] = None,
    run_time: Annotated[str | None, Option(help="How long a run takes, such as 20s.")] = None,
    tokens: Annotated[float | None, Option(metavar="N", help="The tokens of a run.")] = None,
    cost: Annotated[float | None, Option(metavar="X", help="What a run costs.")] = None,
    job: Annotated[str | None, Option(metavar="ID", help="A job to change or revive.")] = None,
    as_of: AsOfOption = None,
    config: ConfigOption = None,
    state: StateOption = None,
    json: JsonOption = False,
) -> None:
    """May this be scheduled? Exits 0 for yes and 1 for no."""
    audit = Audit.open(_reject_empty_source(source), as_of, config, state)
    admission = audit.check(
        job=job,
        category=category,
        every=every,
        cron=cron,
        run_time=run_time,
        tokens=tokens,
        cost=cost,
    )
    if json:
        _print_json_sections(audit, "source", check=export_admission(admission))
    else:
        _print_with_header(audit, admission_messages.render_admission(admission))
    raise typer.Exit(0 if admission.allowed else EXIT_CHECK_FAILED)


@app.command()
def tune(
    source: SourceArgument = None,
    record: RecordOption = False,
    as_of: AsOfOption = None,
    config: ConfigOption = None,
    state: StateOption = None,
    json: JsonOption = False,
) -> None:
    """One cycle of the loop: which intervals to stretch, and the path to green."""
    audit = _apply_previous_report_advice(Audit.open(source, as_of, config, state))
    if record:
        audit = audit.record(retirements=False)
    if json:
        _print_json_sections(audit, "tuning", "destination", "repairs")
    else:
        _print_with_header(
            audit,
            tuning_messages.render_anti_windup_status(audit.tuning),
            plan_messages.render_prerequisite_items(audit.agenda),
            [Heading("This cycle")],
            tuning_messages.render_tuning_cycle(audit.tuning, is_recorded=record),
        )


@app.command()
def drift(
    source: SourceArgument = None,
    rank: Annotated[DriftSortKey, Option(help=_RANK_HELP)] = DriftSortKey.CHANGE,
    job: Annotated[str | None, Option(metavar="ID", help="Only this job, in sentences.")] = None,
    measure: Annotated[str | None, Option(help=_MEASURE_HELP)] = None,
    statistic: Annotated[str, Option(help="mean, median or p95.")] = "mean",
    by: Annotated[
        str | None, Option(metavar="COLUMN", help="Test each group, such as each host.")
    ] = None,
    before: Annotated[
        str | None, Option(metavar="PERIOD", help="The comparison's earlier period.")
    ] = None,
    after: Annotated[
        str | None, Option(metavar="PERIOD", help="The comparison's later period.")
    ] = None,
    as_of: AsOfOption = None,
    config: ConfigOption = None,
    state: StateOption = None,
    json: JsonOption = False,
) -> None:
    """Which jobs' run time, tokens or cost changed, when, why and by how much."""
    audit = Audit.open(source, as_of, config, state)
    selected_job = None if job is None else audit.mesh.find(job)
    comparison_measure = measure if measure in tuple(Measure) else None
    comparison = audit.compare(before, after, comparison_measure or Measure.SECONDS)
    comparisons = [comparison] if comparison_measure or json else audit.comparisons(before, after)
    comparison_blocks = drift_messages.render_comparisons(comparisons, audit.context)
    if selected_job:
        job_row = comparison[comparison.index == selected_job.id].round(9)
        comparison_blocks = iter([Table(job_row)] if before or after else [])
    table = None
    if (measure, statistic, by) != (None, "mean", None):
        table = audit.detect_drift(measure or Measure.SECONDS, statistic, by)
        if selected_job:
            table = table[table.index.get_level_values("job_id") == selected_job.id]
    if json:
        _print_json(_build_drift_document(audit, rank, selected_job, comparison, table))
    elif table is not None:
        _print_with_header(
            audit,
            comparison_blocks,
            drift_messages.render_drift_table(
                table, f"{statistic} of {measure or Measure.SECONDS}", audit.mesh
            ),
        )
    elif selected_job:
        _print_with_header(
            audit,
            drift_messages.render_job_drift(selected_job, audit.drifts),
            comparison_blocks,
            [Bullets([finding.text for finding in audit.health.get_job_findings(selected_job)])],
            health_messages.render_last_error_and_reply(selected_job, audit.mesh),
        )
    else:
        _print_with_header(
            audit,
            comparison_blocks,
            drift_messages.render_drift_summary(audit.drifts, rank),
            health_messages.render_failures_and_incidents(audit.health),
            budget_messages.render_data_notes(list(audit.mesh.notes)),
        )


def _build_drift_document(
    audit: Audit,
    rank: DriftSortKey,
    job: Job | None,
    comparison: pd.DataFrame,
    table: pd.DataFrame | None,
) -> Row:
    """Return the drift JSON sorted by `rank`, and filtered to `job` if one is given.

    `table`, a result of `detect_drift`, replaces the verdicts on run time.
    """
    per_job_keys = (*MEASURE_BY_DRIFT_KEY, "levels", "incidents", "forecasts", "comparison")
    document = build_json_document(audit, *per_job_keys)
    document["comparison"] = convert_to_json_rows(comparison)
    document["compared"] = export_comparison_summary(audit, comparison)
    for key, measure in MEASURE_BY_DRIFT_KEY.items():
        document[key] = convert_to_json_rows(export_drift(audit, measure, rank))
    if table is not None:
        document["drift"] = convert_to_json_rows(table)
    if job:
        for key in per_job_keys:
            document[key] = [row for row in document[key] if job.id in _list_row_job_ids(row)]
    return document


def _list_row_job_ids(row: Row) -> list[object]:
    return [row.get("job_id"), row.get("subject"), *row.get("job_ids", [])]


@app.command()
def retire(
    source: SourceArgument = None,
    record: RecordOption = False,
    as_of: AsOfOption = None,
    config: ConfigOption = None,
    state: StateOption = None,
    json: JsonOption = False,
) -> None:
    """The retirement matrix for the disabled jobs."""
    audit = Audit.open(source, as_of, config, state)
    if record:
        audit = audit.record(cycle=False)
    if json:
        _print_json_sections(audit, "retirement", "clutter")
    else:
        _print_with_header(
            audit,
            retirement_messages.render_retirement_decisions(
                audit.agenda.retirement, is_recorded=record
            ),
        )


@app.command()
def collect(
    source: RequiredSourceArgument,
    as_of: AsOfOption = None,
    config: ConfigOption = None,
    state: StateOption = None,
    json: JsonOption = False,
) -> None:
    """Add the current runs to cronloop's own history, which outlives the scheduler's pruning."""
    history_path, added_count, total_count = storage_loader.collect_runs(
        _reject_empty_source(source), config, state
    )
    if json:
        result = {"history": str(history_path), "added": added_count, "records": total_count}
        _print_json_sections(Audit.open(source, as_of, config, state), "source", collect=result)
    else:
        message = (
            f"Added {pluralize(added_count, 'record')} to {history_path}, which now holds "
            f"{total_count:,}."
        )
        print_blocks([Paragraph(message)])


@app.command()
def lab(
    source: SourceArgument = None,
    as_of: AsOfOption = None,
    config: ConfigOption = None,
    state: StateOption = None,
) -> None:
    """Open copies of the notebooks in JupyterLab, on this source."""
    audit = Audit.open(source, as_of, config, state)
    _print_with_header(audit)
    if edited_notebooks := refresh_notebook_copies(WORKING_COPY_DIRECTORY):
        message = (
            f"Kept as you edited them, in {WORKING_COPY_DIRECTORY}: {', '.join(edited_notebooks)}."
        )
        print_blocks([Paragraph(f"{message} Delete one to restore the original.")])
    run_jupyter_lab(audit.paths, WORKING_COPY_DIRECTORY)


def _reject_empty_source(source: str) -> str:
    """Reject an empty `source`, so that a hook with an unset variable never audits the example."""
    if not source:
        raise InputError(
            "SOURCE is empty. Give the scheduler's directory, or aug2 for the example."
        )
    return source


def _apply_previous_report_advice(audit: Audit) -> Audit:
    """Apply the last report's recommendations, so that a command agrees with the next report."""
    previous_audit_path = report_directory.find_previous_audit(audit.context)
    return (
        audit.with_previous_audit(
            read_previous_audit(previous_audit_path).with_normalized_job_ids(audit.mesh.scheduler)
        )
        if previous_audit_path
        else audit
    )


def _print_with_header(audit: Audit, *sections: Iterable[Block]) -> None:
    print_blocks(list(chain(budget_messages.render_audit_header(audit.context), *sections)))


def _print_json_sections(audit: Audit, *keys: str, **extra_sections: object) -> None:
    """Print the JSON document with the audit's `keys`, followed by `extra_sections`."""
    _print_json(build_json_document(audit, *keys) | extra_sections)


def _print_json(document: Row) -> None:
    sys.stdout.buffer.write(encode_json(document))


def _parse_fail_conditions(fail_on: list[str] | None, *extra_conditions: str) -> set[str]:
    fail_conditions = (
        {condition.strip() for condition in ",".join(fail_on).split(",")} if fail_on else set()
    )
    valid_conditions = ["amber", "red", "broken", *extra_conditions]
    if invalid_conditions := fail_conditions.difference(valid_conditions):
        raise InputError(
            f"--fail-on {min(invalid_conditions)}: use "
            f"{', '.join(valid_conditions[:-1])} or {valid_conditions[-1]}."
        )
    return fail_conditions


def _exit_on_fail_conditions(fail_conditions: set[str], audit: Audit) -> None:
    zones = {budget_status.zone for budget_status in audit.status.values()}
    is_met_by_condition = {
        "amber": zones != {Zone.GREEN},
        "red": Zone.RED in zones or Zone.UNKNOWN in zones,
        "broken": "broken" in fail_conditions and audit.health.broken_findings,
    }
    if any(is_met_by_condition.get(condition) for condition in fail_conditions):
        raise typer.Exit(EXIT_CHECK_FAILED)


def main() -> None:
    gc.set_threshold(100_000)  # at the default, collections take 10% of the run and free nothing
    atexit.register(gc.freeze)  # skip the collection at exit too
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A job name may contain characters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="cronloop")
    except OSError as error:
        filename = error.filename or "The output"
        remedy = (
            "Free disk space"
            if error.errno in _NO_SPACE_ERRNOS
            else "Check the path and its permissions"
        )
        _exit_with_error(f"{filename}: {error.strerror}. {remedy}.", EXIT_BAD_INPUT)
    except InputError as error:
        _exit_with_error(re.sub(r"`(\w+)=`", _format_as_cli_option, str(error)), EXIT_BAD_INPUT)
    except NotebookError as error:
        _exit_with_error(str(error), EXIT_NOTEBOOK_FAILED)


def _format_as_cli_option(match: re.Match[str]) -> str:
    """Convert a matched Python keyword, such as `run_time=`, to its option, `--run-time`."""
    return "--" + match[1].replace("_", "-")


def _exit_with_error(message: str, exit_code: int) -> NoReturn:
    print(f"cronloop: {escape_control_characters(message)}", file=sys.stderr)
    sys.exit(exit_code)
