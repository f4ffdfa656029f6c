import re
from types import SimpleNamespace

import jedi
import numpy as np
import pandas as pd
import pytest

from cronloop import Audit, InputError
from cronloop.model import Column, TableSpec
from cronloop.notebook import by_name
from cronloop.tables.audit_tables import TABLE_NAMES
from cronloop.tables.columns import convert_to_json_rows
from tests.helpers.audits import build_test_audit
from tests.helpers.jobs import build_hourly_job
from tests.helpers.times import DAY, END_TIME, generate_start_times


@pytest.fixture(scope="module")
def audit():
    return Audit.open()


def test_drift_table_joins_to_jobs_table(audit):
    joined = audit.tables.drift.join(audit.tables.jobs[["category", "occupancy"]])
    assert (joined.index.name, len(joined), joined.occupancy.notna().all()) == ("job_id", 83, True)
    assert (joined.onset.count(), str(joined.onset.dt.tz)) == (12, "UTC")


@pytest.mark.parametrize("table_name", TABLE_NAMES)
def test_table_is_flat_and_keeps_columns_when_empty(audit, table_name):
    full_table, empty_table = (
        getattr(audit.tables, table_name),
        getattr(build_test_audit().tables, table_name),
    )
    assert list(empty_table) == list(full_table)
    assert not full_table.map(lambda cell: isinstance(cell, list | tuple | dict)).to_numpy().any()


@pytest.mark.parametrize("table_name", TABLE_NAMES)
def test_table_docstring_lists_columns(audit, table_name):
    table = getattr(audit.tables, table_name)
    docstring = getattr(type(audit.tables), re.sub("token_|cost_", "", table_name)).__doc__
    assert {*table, *table.index.names} - {None} <= set(re.findall(r"\w+", docstring))


def test_run_and_bill_docstrings_list_columns_with_dtypes(audit):
    documented_tables = [
        (type(audit.mesh).jobs, audit.mesh.jobs),
        (type(audit.mesh).runs, audit.mesh.runs),
        (type(audit).runs, audit.runs().drop(columns="message")),
        (type(audit).bill, audit.bill(by="model")),
    ]
    for member, table in documented_tables:
        assert all(f"{name} : {dtype}\n" in member.__doc__ for name, dtype in table.dtypes.items())


def test_notebook_completes_table_names_and_shows_zones(audit):
    completions = jedi.Interpreter("audit.tables.", [{"audit": audit}]).complete()
    assert {
        completion.name for completion in completions if not completion.name.startswith("_")
    } == set(TABLE_NAMES)
    assert "<td>exec</td><td>amber</td><td>298.7</td>" in audit._repr_html_()


def test_mutating_table_does_not_affect_audit(audit):
    del audit.tables.jobs["occupancy"]
    assert "occupancy" in audit.tables.jobs


def test_reprs_are_short(audit):
    results = [
        audit,
        audit.mesh,
        audit.policy,
        audit.tables,
        audit.cycle,
        audit.status,
        audit.check(job="sensor-poll"),
    ]
    items = [audit.drift[0], audit.loads[0], audit.retirement[0], audit.agenda.actions[0]]
    assert max(len(repr(value)) for value in results + items) < 300


def test_dropping_slow_week_removes_drift():
    start_times = generate_start_times(40)
    audit = build_test_audit(
        (build_hourly_job(), start_times, np.where(start_times > END_TIME - 7 * DAY, 300, 10))
    )
    runs = audit.mesh.runs
    filtered_audit = Audit(
        audit.mesh.with_runs(
            runs[runs.start <= pd.Timestamp(END_TIME - 7 * DAY, unit="s", tz="UTC")]
        )
    )
    assert [
        (each_audit.status["exec"].occupancy, each_audit.drift[0].verdict)
        for each_audit in (audit, filtered_audit)
    ] == [
        (300, "slower"),
        (10, "steady"),
    ]


def test_with_runs_accepts_unchanged_or_edited_runs(audit):
    runs = audit.mesh.runs
    shuffled_audit = Audit(audit.mesh.with_runs(runs.sample(frac=1, random_state=0)))
    # these tables need the workspace
    for table_name in set(TABLE_NAMES) - {"retirement", "actions", "findings"}:
        pd.testing.assert_frame_equal(
            getattr(shuffled_audit.tables, table_name), getattr(audit.tables, table_name)
        )
    doubled_audit = Audit(audit.mesh.with_runs(runs.assign(seconds=2 * runs.seconds)))
    assert doubled_audit.status["exec"].occupancy == pytest.approx(2 * 298.7, abs=0.01)
    with pytest.raises(InputError, match="'nobody' is not a job_id"):
        audit.mesh.with_runs(runs.assign(job_id="nobody"))


def test_what_if_html_is_labelled(audit):
    html_outputs = [
        each_audit._repr_html_() for each_audit in (audit, audit.what_if(repair="hum-drift-watch"))
    ]
    assert ["This is a what-if" in html for html in html_outputs] == [False, True]


def test_records_includes_column_with_shared_prefix():
    spec = TableSpec(
        Column("after", "float64", "", json_getter=lambda item: {"mean": item.after}),
        Column("after_low", "float64", "", in_json=False),
        Column("after_runs", "int64", ""),
    )
    items = [SimpleNamespace(after=1, after_low=0.5, after_runs=3)]
    assert convert_to_json_rows(spec.build_frame(items, for_json=True)) == [
        {"after": {"mean": 1}, "after_runs": 3}
    ]
    assert list(spec.build_frame(items)) == ["after", "after_low", "after_runs"]


def test_attribute_path_through_none_is_missing_value():
    spec = TableSpec(Column("job_id", "str", "", "job.id"))
    items = [SimpleNamespace(job=None), SimpleNamespace(job=SimpleNamespace(id="a"))]
    assert convert_to_json_rows(spec.build_frame(items)) == [{"job_id": None}, {"job_id": "a"}]


def test_by_name_keeps_order_of_rows_without_job(audit):
    named_actions = by_name(audit.tables.actions, audit)
    assert list(named_actions.index.isna()) == list(audit.tables.actions.job_id.isna())
