"""An empty or all-missing column has the same dtype as a filled one."""

from operator import attrgetter, methodcaller

import pandas as pd
import pytest

from cronloop import Audit, Mesh
from cronloop.drift import detect
from cronloop.method import cusum, moving_average, retirement_matrix, stretches
from cronloop.model.table_spec import build_string_column
from cronloop.tables.audit_tables import TABLE_NAMES
from cronloop.tables.runs import by_message
from tests.helpers.audits import build_test_audit, open_test_audit
from tests.helpers.files import write_file
from tests.helpers.jobs import build_cron_job, build_hourly_job
from tests.helpers.sources import build_constant_runs, build_job_entry, create_home23_source
from tests.helpers.times import generate_start_times

FRAME_GETTERS = {
    **{f"tables.{name}": attrgetter(f"tables.{name}") for name in TABLE_NAMES},
    "mesh.runs": attrgetter("mesh.runs"),
    "mesh.jobs": attrgetter("mesh.jobs"),
    "runs": methodcaller("runs"),
    "runs in an empty period": methodcaller("runs", period="2020-01"),
    "runs by message": lambda audit: by_message(audit.runs()),
    "bill": methodcaller("bill"),
    "bill in tokens": methodcaller("bill", measure="tokens"),
    **{
        f"bill by {key}": methodcaller("bill", by=key)
        for key in ("model", "message", "day", "week", ["status", "hour"])
    },
    "stretches": lambda audit: stretches(audit.tables.jobs.fillna({"run_time": 1}), "exec"),
    "retirement_matrix": lambda audit: retirement_matrix(
        audit.tables.jobs.assign(consumed=True)
    ).to_frame(),
}


def get_dtypes(frame):
    """Return the index and column dtypes. For a categorical, include its categories' dtype."""
    return [
        (name, f"category[{dtype.categories.dtype}]" if dtype == "category" else str(dtype))
        for name, dtype in frame.reset_index().dtypes.items()
    ]


@pytest.fixture(scope="module")
def example_audit():
    return Audit.open()


@pytest.fixture(scope="module", params=["no jobs", "no runs", "one steady job", "one cron job"])
def sparse_audit(request):
    series = {
        "no jobs": [],
        "no runs": [(build_hourly_job(), [], [])],
        "one steady job": [(build_hourly_job(), generate_start_times(20), 10)],
        "one cron job": [(build_cron_job("job", "0 * * * *"), generate_start_times(20), 10.123)],
    }
    return build_test_audit(*series[request.param])


@pytest.mark.parametrize("name", FRAME_GETTERS)
def test_dtypes_do_not_depend_on_rows(example_audit, sparse_audit, name):
    get_frame = FRAME_GETTERS[name]
    expected = get_dtypes(get_frame(example_audit))
    assert get_dtypes(get_frame(sparse_audit)) == expected
    assert [column for column, dtype in expected if "object" in dtype] == []


@pytest.mark.parametrize(
    "get_frame",
    [moving_average, cusum, lambda series: detect(series).levels],
    ids=["moving_average", "cusum", "levels"],
)
@pytest.mark.parametrize("run_count", [0, 1])
@pytest.mark.parametrize("timezone", [None, "UTC"])
def test_dtypes_do_not_depend_on_series_length(get_frame, run_count, timezone):
    index = pd.date_range("2026-07-01", periods=60, tz=timezone)
    series = pd.Series([9.0, 11.0] * 20 + [20.0] * 20, index)
    assert get_dtypes(get_frame(series.head(run_count))) == get_dtypes(get_frame(series))


def test_string_column_replaces_lone_surrogates():
    assert build_string_column(["notes/caf\udce9.md"]).tolist() == ["notes/caf?.md"]


def test_non_utf8_log_name_is_read(tmp_path):
    audit = open_test_audit(
        create_home23_source(
            tmp_path,
            [build_job_entry("a")],
            {"a": build_constant_runs(3), "caf\udce9": build_constant_runs(3)},
        )
    )
    assert set(audit.runs().job_id) == set(audit.tables.drift.index) == {"a", "caf?"}


def test_non_utf8_csv_name_is_read(tmp_path):
    path = write_file(tmp_path / "caf\udce9.csv", "start,duration_s\n2026-07-01T00:00:00Z,3\n")
    assert Audit.open(path).runs().job_id.tolist() == ["caf?"]


@pytest.mark.parametrize("other_error", ["refused", None, 503])
def test_frame_with_lone_surrogates_is_read(other_error):
    columns = {
        "job": "sync",
        "start": pd.date_range("2026-07-01", periods=2),
        "duration_s": 3,
        "status": "error",
        "error": pd.Series(["truncated \ud83d", other_error], dtype=object),
    }
    assert Audit(Mesh.from_frame(pd.DataFrame(columns))).runs().message[0] == "truncated ?"
