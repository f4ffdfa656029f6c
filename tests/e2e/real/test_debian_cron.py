"""Runs Debian's cron in a mount namespace with a private /etc, spool, /run and /dev/log."""

import shutil
import socket
import subprocess
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest

from cronloop import Audit
from tests.helpers.cli import run_cli
from tests.helpers.files import write_file
from tests.helpers.real_schedulers import require_program

pytestmark = require_program("cron")
CRONTAB = """PASSWORD=SECRET
* * * * * sleep\t4 # a comment on the café, SECRET
* * * * * /bin/sh -c 'sleep 2; exit 3' --token=SECRET \\%s%SECRET
# 5 4 * * * /usr/bin/true
"""
NAMESPACE_SCRIPT = """
for directory in etc var/spool run dev; do mount --bind "$1/$directory" /$directory || exit; done
exec "$2" -f -L 15
"""


def test_audit_reads_filesystem_after_two_minutes_of_cron(home):
    if "deny" in Path("/proc/self/setgroups").read_text():
        pytest.skip("cron starts jobs only for the real root")
    root = home / "root"
    for directory in ("dev", "run", "var/log", "etc/cron.d"):
        (root / directory).mkdir(parents=True)
    write_file(root / "dev" / "null", "")
    write_file(root / "etc" / "passwd", "root:x:0:0::/:/bin/sh\n")
    write_file(root / "etc" / "group", "root:x:0:\n")
    write_file(
        root / "etc" / "pam.d" / "cron",
        "".join(
            f"{pam_type} required pam_permit.so\n" for pam_type in ("auth", "account", "session")
        ),
    )
    write_file(root / "var/spool/cron/crontabs/root", CRONTAB).chmod(0o600)
    lines = []
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as syslog:
        syslog.bind("root/dev/log")  # relative, since a socket path has at most 107 bytes
        syslog.settimeout(90)
        cron_process = subprocess.Popen(
            ["unshare", "--mount", "sh", "-c", NAMESPACE_SCRIPT, "sh", root, shutil.which("cron")]
        )
        try:
            while sum(") END (" in line for line in lines) < 4:
                # Strip the priority and the timestamp.
                message = syslog.recv(4096).decode().partition(">")[2][16:]
                lines.append(
                    f"{datetime.fromtimestamp(time.time(), UTC).isoformat()} host {message}\n"
                )
        finally:
            cron_process.kill()
    write_file(root / "var/log/syslog", "".join(lines))

    audit = Audit.open(root)
    assert list(audit.tables.jobs.query("enabled").occupancy) == pytest.approx([240, 120], rel=0.05)
    assert len(audit.mesh.jobs_by_id) == 3  # the tab and the accent created no extra job
    assert list(audit.mesh.runs.status) == ["ok", "ok", "error", "error"]
    assert (audit.status["exec"].zone, len(audit.retirement)) == ("green", 1)
    assert (
        "SECRET"
        not in run_cli("plan", root, "--json").stdout + run_cli("status", root, "--json").stdout
    )
