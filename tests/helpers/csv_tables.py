"""Builders of CSV run tables, and of their audits."""

from cronloop import Audit
from tests.helpers.files import write_file
from tests.helpers.times import format_iso_time, generate_start_times

INDEXED_HOURLY_STARTS = list(enumerate(generate_start_times(3)))


def list_starts_and_durations(mesh):
    return [
        (str(start), seconds)
        for start, seconds in zip(mesh.runs.start, mesh.runs.seconds, strict=True)
    ]


def open_csv_audit(tmp_path, text, config=""):
    return Audit.open(
        write_file(tmp_path / "runs.csv", text), config=write_file(tmp_path / "c.toml", config)
    )


def build_hourly_csv(header, row_template):
    """Return CSV text for three days of hourly runs of 45 s."""
    lines = [
        row_template.format(
            n=index,
            start=format_iso_time(start),
            end=format_iso_time(start + 45),
            day=format_iso_time(start)[:10],
            clock=format_iso_time(start)[11:19],
        )
        for index, start in INDEXED_HOURLY_STARTS
    ]
    return "\n".join(filter(None, [header, *lines]))
