"""Adapters for the exports whose roles cannot be read from one column each."""

import re
from collections.abc import Callable, Mapping
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from cronloop.loaders.fields import coerce_dict, list_json_children
from cronloop.loaders.tabular.cells import Column, parse_text_column

type ColumnGetter = Callable[[str], Column]  # by normalized header; an absent column is empty

_KUBERNETES_DUE_TIME_ANNOTATION = "batch.kubernetes.io/cronjob-scheduled-timestamp"
_KUBERNETES_TRIGGER_ANNOTATION = "cronjob.kubernetes.io/instantiate"


class Adapter(NamedTuple):
    """One tool's export. Roles that `derive_columns` omits are found by their headers."""

    required_headers: set[str]  # normalized; they identify the export
    derive_columns: Callable[[ColumnGetter], Mapping[str, Column]]  # by role
    keeps_all_runs: bool = True  # if not, a gap between runs does not show that any was missed


def _to_text(column: Column) -> Column:
    return parse_text_column(column, "NFC").astype(str)


def _derive_airflow_columns(get_column: ColumnGetter) -> dict[str, Column]:
    """A job is a DAG or one of its tasks. A run id starts with the run's type and `__`."""
    dag, task, run_type, run_id = (
        _to_text(get_column(header)) for header in ("dagid", "taskid", "runtype", "runid")
    )
    columns = {"job": (dag + "." + task).where(task != "", dag)}
    if (run_type == "").all() and run_id.str.contains("__").any():
        columns["trigger"] = run_id.str.partition("__")[0]
    return columns


def _derive_github_columns(get_column: ColumnGetter) -> dict[str, Column]:
    """A job is a workflow. `run-name:` varies its `name`, and then its file names it."""
    name, workflow_id, path = (
        _to_text(get_column(header)) for header in ("name", "workflowid", "path")
    )
    is_workflow_name = (name.groupby(workflow_id).transform("nunique") == 1) & (
        workflow_id.groupby(name).transform("nunique") == 1
    )
    file_stem = path.map(lambda text: PurePosixPath(text).stem)
    return {"job": name.where(is_workflow_name, file_stem.where(path != "", workflow_id))}


def _derive_prefect_columns(get_column: ColumnGetter) -> dict[str, Column]:
    """`total_run_time` excludes paused time. A state's name may be custom, but not its type."""
    state_type, state_name, run_time = (
        _to_text(get_column(header)) for header in ("statetype", "statename", "totalruntime")
    )
    columns = {"status": state_type.mask(state_name == "TimedOut", "timeout")}
    if (run_time != "").any():
        # SQLite stores an interval as a time after the epoch.
        run_time = run_time.str.replace(
            r"^1970-01-(\d\d)", lambda match: f"{int(match[1]) - 1}d", regex=True
        )
        columns["duration"] = run_time.rename("duration_s")
    return columns


def _derive_kubernetes_columns(get_column: ColumnGetter) -> dict[str, Column]:
    """A CronJob defines a job, and each Job that it owns is a run. Any other Job is manual."""

    def get_field(objects: Column, key: str) -> Column:
        return objects.map(lambda item: coerce_dict(item).get(key))

    def find_item(header: str, key: str, pattern: str) -> Column:
        """Return, of each list in a column, the first item whose `key` matches `pattern`."""

        def is_match(item: Any) -> bool:
            fields = coerce_dict(item)
            return (
                bool(re.fullmatch(pattern, str(fields.get(key))))
                and fields.get("status") != "False"
            )

        return get_column(header).map(
            lambda items: next(filter(is_match, list_json_children(items)), None)
        )

    schedule = _to_text(get_column("specschedule")).str.replace("?", "*")
    is_cron_job = schedule != ""
    annotations = get_column("metadataannotations")
    owner_name = get_field(find_item("metadataownerreferences", "kind", "CronJob"), "name")
    condition = find_item("statusconditions", "type", "Complete|Failed")
    reason = get_field(condition, "reason")
    status = (
        get_field(condition, "type").fillna("running").mask(reason == "DeadlineExceeded", "timeout")
    )
    trigger = get_field(annotations, _KUBERNETES_TRIGGER_ANNOTATION)
    return {
        "job": owner_name.fillna(get_column("metadataname")),
        "namespace": get_column("metadatanamespace"),
        "schedule": schedule,
        "timezone": get_column("spectimezone"),
        "enabled": get_column("specsuspend").ne(True).astype(str).where(is_cron_job, ""),
        "start": get_column("statusstarttime"),
        "end": get_column("statuscompletiontime")
        .astype(object)
        .fillna(get_field(condition, "lastTransitionTime")),
        "due": get_field(annotations, _KUBERNETES_DUE_TIME_ANNOTATION),
        "status": status.mask(is_cron_job, ""),
        "error": reason,
        "trigger": trigger.mask(owner_name.isna() & ~is_cron_job, "manual"),
    }


# The first adapter whose headers are all present applies.
ADAPTERS = {
    "Kubernetes": Adapter({"metadataname"}, _derive_kubernetes_columns, keeps_all_runs=False),
    "GitHub": Adapter({"workflowid", "name", "conclusion"}, _derive_github_columns),
    "Airflow": Adapter({"dagid"}, _derive_airflow_columns),
    "Prefect": Adapter({"statetype"}, _derive_prefect_columns),
}
