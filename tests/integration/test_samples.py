"""Real installations, checked against values from a separate script. Skipped if they are absent."""

from functools import cache

import pytest

from cronloop import Audit
from cronloop.export import build_json_document
from cronloop.model.units import to_datetime

open_cached_audit = cache(Audit.open)


def get_job_ids_with_verdict(audit, verdict):
    return {drift.job.id for drift in audit.drift if drift.verdict == verdict}


def get_finding_keys(audit):
    return {(finding.job_id, finding.kind) for finding in audit.findings}


@pytest.mark.parametrize(
    ("sample_name", "job_count", "disabled_count", "record_count", "as_of", "measured_load"),
    [
        ("home23", 17, 4, 19_568, "2026-08-02T03:58", 452.5),
        ("openclaw-drifting", 40, 27, 1701, "2026-05-05T18:00", 184.5),
        ("openclaw-failing", 11, 0, 4056, "2026-05-17T12:00", 76.5),
        ("openclaw-migrated", 6, 2, 1848, "2026-06-04T20:04", 81.3),
        ("openclaw-stale", 21, 13, 4084, "2026-02-20T03:02", 123.6),
        ("openclaw-overloaded", 4, 1, 5892, "2026-05-09T22:17", None),
        ("hermes", 13, 0, 1000, "2026-08-07T19:00", 205.0),
    ],
)
def test_sample_counts_and_measured_load_match_reference(
    samples, sample_name, job_count, disabled_count, record_count, as_of, measured_load
):
    fields = build_json_document(open_cached_audit(samples / sample_name), "status")
    source = fields["source"]
    assert (
        source["jobs"],
        source["disabled"],
        source["records"],
        source["as_of"].isoformat()[:16],
    ) == (
        job_count,
        disabled_count,
        record_count,
        as_of,
    )
    assert measured_load is None or fields["status"]["mesh"]["measured"] == pytest.approx(
        measured_load, rel=0.01
    )


def test_home23_audit_matches_reference(samples):
    audit = open_cached_audit(samples / "home23")
    assert (audit.status["exec"].occupancy, audit.status["agentTurn"].occupancy) == pytest.approx(
        (303, 192), rel=0.02
    )
    onsets = {
        drift.job.id: f"{to_datetime(drift.change_point.onset):%m-%d}"
        for drift in audit.drift
        if drift.drifting
    }
    assert onsets == {"disk-watch": "07-29", "photo-sync": "07-12"}
    assert ("mirror-pull", "timing-out") in get_finding_keys(audit)
    assert audit.what_if(repair=["disk-watch", "mirror-pull"]).status[
        "exec"
    ].occupancy == pytest.approx(238, abs=2)
    history = audit.tables.history["exec"]
    assert [f"{(history >= threshold).idxmax():%m-%d}" for threshold in (255, 300)] == [
        "07-30",
        "08-01",
    ]
    assert {decision.job.id: decision.outcome for decision in audit.retirement} == {
        "old-ping": "retire",
        "tide-table": "keep-disabled",
        "price-crawl": "keep-disabled-investigate",
        "market-digest": "revive-candidate",
    }


def test_drifting_sample_matches_its_migrated_database(samples):
    file_audit, database_audit = (
        open_cached_audit(samples / "openclaw-drifting"),
        open_cached_audit(samples / "openclaw-2026-07"),
    )
    assert get_job_ids_with_verdict(file_audit, "slower") >= {
        "job-16",
        "job-17",
        "job-19",
        "job-20",
    }
    assert "UTC+08:00" in " ".join(file_audit.mesh.notes)
    for key in ("status", "jobs", "findings", "drift", "retirement"):
        assert (
            build_json_document(file_audit, key)[key]
            == build_json_document(database_audit, key)[key]
        )


def test_failing_sample_has_expected_findings(samples):
    expected = {
        ("job-06", "always-skipped"),
        ("job-09", "never-succeeds"),
        ("job-10", "never-succeeds"),
        ("job-11", "backed-off"),
        (None, "incident"),
    }
    assert get_finding_keys(open_cached_audit(samples / "openclaw-failing")) >= expected


def test_migrated_sample_has_speedup_and_model_switch(samples):
    audit = open_cached_audit(samples / "openclaw-migrated")
    assert "job-04" in get_job_ids_with_verdict(audit, "faster")
    assert audit.drifts.get_job_drifts(audit.mesh.find("job-10"))[0].causes[0].kind == "model"


def test_stale_overloaded_and_short_samples_match_reference(samples):
    stale, overloaded, hermes = (
        open_cached_audit(samples / name)
        for name in ("openclaw-stale", "openclaw-overloaded", "hermes")
    )
    assert (stale.status["mesh"].occupancy > 0, "11 days" in " ".join(stale.mesh.notes)) == (
        True,
        True,
    )
    assert (overloaded.status["mesh"].zone, (None, "outage") in get_finding_keys(overloaded)) == (
        "red",
        True,
    )
    first_action = overloaded.agenda.actions[0]
    assert (
        first_action.kind,
        first_action.job.id,
        round(first_action.occupancies_after["mesh"]),
    ) == ("disable", "job-04", 73)
    assert len(get_job_ids_with_verdict(hermes, "too-little-data")) == 13


def test_current_sample_run_totals_match_reference(samples):
    runs = open_cached_audit(samples / "openclaw-current").mesh.runs
    ok_runs = runs[runs.status == "ok"]
    assert (len(runs), len(ok_runs), ok_runs.seconds.sum()) == (
        68,
        62,
        pytest.approx(91.4, abs=0.05),
    )


@pytest.mark.parametrize("sample_name", ["debian-cron", "debian-cron-traditional"])
def test_debian_cron_top_occupancies_match_reference(samples, sample_name):
    jobs = open_cached_audit(samples / sample_name).tables.jobs.query("enabled and basis == 'runs'")
    assert list(jobs.occupancy.nlargest(5)) == pytest.approx([4500, 210, 180, 120, 40], rel=0.01)


def test_queued_sample_incident_matches_reference(samples):
    (row,) = open_cached_audit(samples / "openclaw-queued").tables.incidents.itertuples()
    assert (f"{row.start:%m-%d}", f"{row.end:%m-%d}", row.failed, row.runs) == (
        "04-21",
        "04-24",
        80,
        128,
    )
