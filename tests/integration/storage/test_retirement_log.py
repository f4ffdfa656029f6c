from tests.helpers.cli import run_cli
from tests.helpers.files import write_file
from tests.helpers.mock_schedulers import apply_home23_commands


def get_log_path(root):
    return root / "workspace" / "cron" / "retirement-log.md"


def run_retire(root, *options):
    """Run `cronloop retire`, and return the decisions that have a command."""
    return [
        decision
        for decision in run_cli("retire", root, "--json", *options).json["retirement"]
        if decision["command"]
    ]


def test_retire_allows_five_per_quarter_longest_idle_first(aug2):
    first_retirements = run_retire(aug2, "--record")
    assert [decision["job_id"] for decision in first_retirements][:2] == [
        "old-uptime-ping",
        "printer-status",
    ]
    apply_home23_commands(aug2, [decision["command"] for decision in first_retirements])
    assert (len(first_retirements), run_retire(aug2, "--as-of", "2026-09-30")) == (5, [])
    assert len(run_retire(aug2, "--as-of", "2026-10-01")) == 5


def test_unapplied_retirements_count_toward_next_quarter_limit(aug2):
    first_retirements = [decision["job_id"] for decision in run_retire(aug2, "--record")]
    assert [
        decision["job_id"] for decision in run_retire(aug2, "--record", "--as-of", "2026-10-01")
    ] == first_retirements


def test_log_is_append_only_and_preserves_manual_edits(aug2):
    run_retire(aug2, "--record")
    edited_content = get_log_path(aug2).read_bytes().replace(
        b"\n", b"\r\n"
    ) + "Asked first: café".encode("latin-1")
    get_log_path(aug2).write_bytes(edited_content)
    run_retire(aug2, "--record", "--as-of", "2026-08-03")
    assert get_log_path(aug2).read_bytes() == edited_content
    apply_home23_commands(aug2, [decision["command"] for decision in run_retire(aug2)])
    run_retire(aug2, "--record", "--as-of", "2026-10-01")
    assert get_log_path(aug2).read_bytes().startswith(edited_content + b"\n")
    assert get_log_path(aug2).read_bytes().count(b"\n## ") == 36 + 5


def test_log_format_1_is_fully_loaded(aug2):
    marker_template = (
        '<!-- cronloop {{"format":1,"job_id":"gone-{}","day":"2026-07-01",'
        '"outcome":"retire","deferred":false}} -->\n'
    )
    write_file(
        get_log_path(aug2),
        "# Retirement log\n" + "".join(marker_template.format(index) for index in range(3)),
    )
    assert len(run_retire(aug2)) == 2
