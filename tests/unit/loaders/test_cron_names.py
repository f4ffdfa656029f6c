"""Cron job names identify the program and contain no secrets."""

import contextlib
import sqlite3

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cronloop import Audit
from cronloop.loaders.cron.names import derive_job_name
from tests.helpers.cli import run_cli
from tests.helpers.cron_logs import generate_debian_events, write_cron_source
from tests.helpers.files import write_file
from tests.helpers.times import END_TIME, generate_start_times

EXPECTED_NAME_BY_COMMAND = {
    "PGPASSWORD=x pg_dump db > /b.sql": "pg_dump",
    "cd /srv && nice -n 5 python3.11 -u etl.py --key k": "etl.py",
    "flock -w 5 /run/l timeout -k 5 1h ionice -c 3 /usr/bin/restic backup": "restic",
    "test -x /usr/sbin/anacron || { cd / && run-parts --report /etc/cron.daily; }": "cron.daily",
    (
        "[ -x /usr/lib/php/clean ] && if [ ! -d /run/systemd/system ]; then /usr/lib/php/clean; fi"
    ): "clean",
    "test -x /usr/bin/certbot && perl -e 'sleep int(rand(43200))' && certbot -q renew": "certbot",
    "sleep $((RANDOM % 60)); sudo -u www-data /usr/bin/php8.2 -f /var/www/cron.php": "cron.php",
    "PASS='two words' bash -lc 'cd /app && mysql -px'": "mysql",
    "su - postgres -c 'vacuumdb -a'": "vacuumdb",
    "command -v debian-sa1 > /dev/null && debian-sa1 1 1": "debian-sa1",
    "python3 -m tools.sync 2>&1 | logger": "tools.sync",
    "$HOME/bin/tidy.sh # weekly": "tidy.sh",
    "curl -s 'https://u:p@host/x' | sh": "curl",
    "sudo --prompt word prog": "sudo",
    "echo ';' word": "echo",
    "A=(one two) prog": "job",
    "PW=ab;x9z /opt/a.sh": "a.sh",
    "sleep 4": "sleep",
    "PGPASSWORD='a;b' backup-db": "backup-db",
    "MYSQL_PWD=ab /usr/local/bin/dump-all": "dump-all",
    "cd /srv;./sync": "sync",
    "php /var/www/index.php/cron/run/k3y": "index.php",
    "example.org/hook/k3y": "job",
    "$URL/k3y": "job",
    "${HC}/k3y": "job",
    "$APP/bin/sync": "sync",
    "AWS_SECRET_ACCESS_KEY= /K7/k3y aws s3 sync a b": "job",
    "URL=https://x.org/ k3y /opt/p.sh": "p.sh",
    "PASS=ab;k3y.sh /opt/b.sh": "job",
}


@pytest.mark.parametrize("command", EXPECTED_NAME_BY_COMMAND)
def test_job_name_is_main_program(command):
    assert derive_job_name(command) == EXPECTED_NAME_BY_COMMAND[command]


@pytest.mark.parametrize("prefix", ["", "export ", "env ", "cd /srv && ", "sh -c '"])
@pytest.mark.parametrize(
    "suffix", [" /usr/bin/mysqldump db", " pg_dump db", "; restic backup /", " | /opt/a.sh"]
)
@pytest.mark.parametrize(
    "password",
    ["p@ss&SECRET", "a;SECRET", "a|b;SECRET", "a SECRET", "a& SECRET", "a)SECRET", "a;/SECRET"],
)
def test_job_name_excludes_unquoted_password(prefix, password, suffix):
    command = f"{prefix}DB_PASSWORD={password}{suffix}" + "'" * prefix.endswith("'")
    assert "SECRET" not in derive_job_name(command) + derive_job_name("echo pa&SECRET" + suffix)


def test_excessive_wrapper_depth_is_input_error(tmp_path):
    result = run_cli(
        "status", write_file(tmp_path / "crontab", "0 * * * * " + "nice " * 3000 + "/opt/a.sh\n")
    )
    assert (
        result.exit_code,
        "line 1: a command has more than the limit of 50 wrappers" in result.stderr,
    ) == (2, True)


SECRET_ARGUMENTS = st.sampled_from(
    [
        *(
            "SECRET",
            "'a;SECRET b'",
            '"x && SECRET y"',
            r"a\ SECRET",
            r"\; SECRET",
            "'|' SECRET",
            "/srv/SECRET.sh",
        ),
        *(
            "$(echo SECRET x)",
            '"$(cat "a SECRET b")"',
            "`echo SECRET x`",
            "${X:-a SECRET}",
            "$'a\\' SECRET'",
        ),
        *(
            r'"a\" SECRET b"',
            r'"a\\"',
            "https://h/SECRET.php",
            "'it'\"'\"'s SECRET'",
            "'a`b'",
            '"it\'s SECRET"',
        ),
    ]
)
SINGLE_WORD_SECRETS = SECRET_ARGUMENTS.filter(lambda text: not text.startswith((r"\;", "'|'")))
COMMAND_PREFIXES = [
    "",
    "P={} ",
    "export P={}; ",
    "cd {} && ",
    "echo {} | ",
    "env P={} ",
    "flock -n {} ",
    "sudo -u {} ",
]
COMMAND_PREFIXES += [
    "test -f {} && ",
    "[[ -n x && {} ]] && ",
    "timeout {} ",
    "sudo --prompt {} ",
    "> {} ",
    "for p in {}; do ",
]
PROGRAMS = [
    "/opt/a.sh",
    "curl",
    "nice curl",
    "python3 a.py",
    "sh -c 'mysql'",
    "php -d {} a.php",
    "python3 -c {}",
]
COMMAND_SUFFIXES = ["", " # {}", " > {}", " --password={}", "%{}", "\t{}"]


@st.composite
def draw_secret_command(draw):
    parts = [
        *draw(st.lists(st.sampled_from(COMMAND_PREFIXES), max_size=2)),
        draw(st.sampled_from(PROGRAMS)),
    ]
    command_start = "".join(part.replace("{}", draw(SINGLE_WORD_SECRETS)) for part in parts)
    arguments = draw(SECRET_ARGUMENTS)
    suffix = draw(st.sampled_from(COMMAND_SUFFIXES)).replace("{}", draw(SECRET_ARGUMENTS))
    return f"{command_start} {arguments}{suffix}"


@settings(max_examples=1500)
@given(draw_secret_command())
def test_job_name_excludes_secret_arguments(command):
    assert "SECRET" not in derive_job_name(command)


@settings(max_examples=12)
@given(st.lists(draw_secret_command(), min_size=6, max_size=6, unique=True))
def test_cli_output_and_state_exclude_secrets(tmp_path_factory, secret_commands):
    """Two commands are enabled, two are commented out, and two appear only in the log."""
    lines = [f"0 * * * * {command}" for command in secret_commands[:2]] + [
        f"#0 3 * * * {command}" for command in secret_commands[2:4]
    ]
    logged_commands = [
        command.split("%")[0].replace("\t", "^I").replace("\\\\", "\\")
        for command in secret_commands
    ]
    events = [
        line
        for index, command in enumerate(logged_commands)
        for line in generate_debian_events(
            generate_start_times(1) + index, 200, command, exit_status=3
        )
    ]
    source = write_cron_source(
        tmp_path_factory.mktemp("cron"),
        events,
        "\n".join([*lines, "# @daily SECRET is the key", ""]),
    )
    for arguments in (
        ["status"],
        ["plan"],
        ["tune", "--record"],
        ["drift"],
        ["retire", "--record"],
        ["collect"],
    ):
        for result in (run_cli(*arguments, source), run_cli(*arguments, source, "--json")):
            assert (result.exit_code, "SECRET" in result.stdout + result.stderr) == (0, False)
    files_with_secret = [
        path.name
        for path in (source / "workspace/cron").iterdir()
        if b"SECRET" in path.read_bytes()
    ]
    assert files_with_secret in ([], ["cronloop-retired.json"])


def test_job_name_excludes_arguments_when_user_field_is_missing(tmp_path):
    write_file(
        tmp_path / "etc/cron.d/mine",
        "0 * * * * /opt/a.sh SECRET\n0 * * * * curl SECRET\n0 * * * * ada /opt/b.sh\n",
    )
    assert list(Audit.open(tmp_path).mesh.jobs.name) == ["a.sh", "curl", "b.sh"]


def test_prose_comment_is_not_parsed_as_job(tmp_path):
    prose = [
        "@daily is the default for /etc",
        "1 2 3 4 5 Schritte bis zum Ende",
        "* * * * * user-name command",
    ]
    jobs = [
        "0 3 * * * /opt/old.sh",
        "@daily rsync -a /srv /backup",
        "5 4 * * * cd /srv && ./tidy.sh",
    ]
    write_file(tmp_path / "crontab", "".join(f"# {line}\n" for line in prose + jobs))
    assert list(Audit.open(tmp_path).mesh.jobs.name) == ["old.sh", "rsync", "tidy.sh"]


def test_history_format_2_loads_with_new_ids_and_collect_removes_old_ids(tmp_path):
    """The first id's digest includes the ^I that cron logs for a tab. The second job is deleted."""
    command = 'P="x;SECRET" /opt/a.sh\t-q'
    source = write_cron_source(
        tmp_path,
        generate_debian_events(generate_start_times(1), 40, command.replace("\t", "^I")),
        f"0 * * * * {command}\n",
    )
    history_path = write_file(source / "workspace/cron/cronloop-history.sqlite", "")
    with contextlib.closing(sqlite3.connect(history_path)) as database, database:
        database.executescript("""
            PRAGMA user_version = 2;
            CREATE TABLE source (scheduler);
            CREATE TABLE jobs (job_id, name, category, time_limit, timed);
            CREATE TABLE runs (job_id, start_ms, seconds, outcome, model, tokens, reason,
                fresh_tokens, token_basis);
            INSERT INTO source VALUES ('cron');
        """)
        for job_id, start_times in {
            "SECRET-bfa422": generate_start_times(3),
            "SECRET.php-0a1b2c": [END_TIME - 30 * 86_400],
        }.items():
            database.execute("INSERT INTO jobs VALUES (?, 'SECRET', 'exec', NULL, 1)", [job_id])
            rows = [(job_id, round(start * 1000)) for start in start_times]
            database.executemany(
                "INSERT INTO runs VALUES (?, ?, 40, 'ok', NULL, NULL, NULL, NULL, 'whole')", rows
            )
    for _ in ("as it is", "migrated"):
        counts = Audit.open(source).mesh.runs.job_id.value_counts()
        assert counts.to_dict() == {"a.sh-b1bbe1": 72, "job-0a1b2c": 1}
        assert run_cli("collect", source).exit_code == 0
    assert b"SECRET" not in history_path.read_bytes()


def test_history_format_3_keeps_deleted_job_name_only_for_known_program(tmp_path):
    source = write_cron_source(
        tmp_path,
        generate_debian_events(generate_start_times(1), 40, "/opt/a.sh"),
        "0 * * * * /opt/a.sh\n",
    )
    history_path = write_file(source / "workspace/cron/cronloop-history.sqlite", "")
    with contextlib.closing(sqlite3.connect(history_path)) as database, database:
        database.executescript("""
            PRAGMA user_version = 3;
            CREATE TABLE source (scheduler);
            CREATE TABLE jobs (job_id, name, category, time_limit, timed);
            CREATE TABLE runs (job_id, start_ms, seconds, outcome, model, tokens, reason,
                fresh_tokens, token_basis, scheduled);
            INSERT INTO source VALUES ('cron');
        """)
        for name, digest in [("SECRET", "0a1b2c"), ("old.sh", "3d4e5f")]:
            database.execute(
                "INSERT INTO jobs VALUES (?, ?, 'exec', NULL, 1)", [f"{name}-{digest}", name]
            )
            run = [f"{name}-{digest}", round((END_TIME - 30 * 86_400) * 1000)]
            database.execute(
                "INSERT INTO runs VALUES (?, ?, 40, 'ok', NULL, NULL, NULL, NULL, 'whole', 1)", run
            )
    for _ in ("as it is", "migrated"):
        job_ids = list(Audit.open(source).mesh.runs.job_id)
        assert (len(job_ids), job_ids.count("job-0a1b2c"), job_ids.count("old.sh-3d4e5f")) == (
            26,
            1,
            1,
        )
        assert run_cli("collect", source).exit_code == 0
    assert b"SECRET" not in history_path.read_bytes()
