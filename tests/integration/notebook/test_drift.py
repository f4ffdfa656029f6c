import pytest

from cronloop import Audit
from cronloop.notebook import evidence
from cronloop.plots import short
from tests.helpers.notebooks import NOTEBOOK_PATHS, run_notebook_cells
from tests.helpers.sources import build_constant_runs, build_job_entry, create_home23_source
from tests.helpers.times import DAY, END_TIME, generate_start_times

DRIFT_NOTEBOOK = NOTEBOOK_PATHS[4]


@pytest.fixture
def backup_source(tmp_path):
    """A source in which the photos job slowed, and the database job was steady and now fails."""
    jobs = [
        build_job_entry("a", name="Backup: photos"),
        build_job_entry("b", name="Backup: database"),
    ]
    earlier_runs = build_constant_runs(10, days=30, end=END_TIME - 3 * DAY)
    failed_runs = build_constant_runs(5, days=3, status="error", error="401 Unauthorized")
    return create_home23_source(
        tmp_path,
        jobs,
        {"a": earlier_runs + build_constant_runs(30, days=3), "b": earlier_runs + failed_runs},
    )


def test_failing_job_figure_is_not_titled_steady(backup_source, monkeypatch):
    figures = []
    monkeypatch.setattr("cronloop.notebook.output.display", figures.append)
    evidence(Audit.open(backup_source))
    titles = {figure.axes[0].get_title("left") for figure in figures}
    assert titles == {"Backup: database (b): failing", "Backup: photos (a): slower +200%"}


def test_drift_lesson_matches_package_and_report_omits_it(shell, backup_source):
    lesson_output, report_output = (
        run_notebook_cells(shell, DRIFT_NOTEBOOK, source=backup_source),
        run_notebook_cells(shell, DRIFT_NOTEBOOK, include_lessons=False, source=backup_source),
    )
    assert ("✓" in lesson_output, "✗" in lesson_output, "On the tail: more" in lesson_output) == (
        True,
        False,
        True,
    )
    assert ("✓" in report_output, "The measured load went from" in report_output) == (False, True)


def test_lesson_band_matches_job_figure(shell, tmp_path):
    """The job's last run is 3 days before the mesh's last run, at which every window ends."""
    runs = [
        (start, 10 + index % 7 + index // 20 * 30, {})
        for index, start in enumerate(generate_start_times(40, DAY, END_TIME - 3 * DAY))
    ]
    source = create_home23_source(
        tmp_path,
        [build_job_entry("a", DAY), build_job_entry("b")],
        {"a": runs, "b": build_constant_runs(1)},
    )
    assert "✗" not in run_notebook_cells(shell, DRIFT_NOTEBOOK, source=source, job="a")
    (band,) = Audit.open(source).plot("a").axes[0].collections
    band_top = band.get_paths()[0].vertices[:, 1].max()
    assert shell.user_ns["band"].high == pytest.approx(band_top)


def test_short_keeps_both_ends_of_long_names():
    assert short("nightly-backup-of-the-main-database") == "nightly-bac…in-database"
    assert (short("任务" * 9, 9), short("x" * 24), short("")) == ("任务…任务", "x" * 24, "")
