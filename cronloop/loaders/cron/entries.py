"""Crontab parsing that follows Debian's cron and cronie."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace

from cronloop.loaders.cron.names import derive_job_name, has_program_prefix
from cronloop.loaders.cron.search_paths import CronFileTree, CrontabFile
from cronloop.model import (
    CLASSIC_DIALECT,
    FIELD_BOUNDS,
    MACROS,
    WEEKDAY_FIELD,
    CronDialect,
    InputError,
    format_list,
    replace_weekday_and_month_names,
)

REBOOT_MACRO = "@reboot"
_VARIABLE_PATTERN = re.compile(r"""\s*["']?(\w+)["']?\s*=\s*["']?(.*?)["']?\s*""")
_DAY_OR_MONTH_PATTERN = "sun|mon|tue|wed|thu|fri|sat|jan|feb|mar|apr|may|ju[nl]|aug|sep|oct|nov|dec"
_FIELD_PATTERN = rf"(?:[\d*/,~-]|(?:{_DAY_OR_MONTH_PATTERN})[a-z]{{0,6}})+"
_ENTRY_PATTERN = re.compile(
    rf"(?i)(?P<dash>-?)(?P<expr>@\w+|[\d*/,~-]+(?:\s+{_FIELD_PATTERN}){{4}})"
    r"\s+(?P<user_and_command>\S.*)"
)
# This command appears in the comments of Debian's default crontab.
_DEBIAN_EXAMPLE_COMMAND = "tar -zcf /var/backups/home.tgz /home/"
_PROSE_WORD_PATTERN = re.compile(
    r"(?i)(?<!\S)(is|are|was|the|to|of|for|in|not|and|an?|this|it|means)(?!\S)"
)
_OCTAL_ESCAPES_PATTERN = re.compile(r"(?:\\[23][0-7]{2})+")


def _normalize_crontab_term(term: str, field_index: int) -> str:
    """Convert one term of a cron field to standard syntax.

    A weekday range may end on Sunday. `~` selects one value at random, so any value in its range
    gives the same rate.
    """
    if re.match(r"\w+/", term) or re.search(r"[A-Z]{4}", term):
        raise ValueError(f"cron rejects {term}")
    if random_range := re.fullmatch(r"(\d*)~(\d*)(/\d+)?", replace_weekday_and_month_names(term)):
        field_min, field_max = FIELD_BOUNDS[field_index]
        low, high, step = random_range.groups()
        low = low or str(field_min)
        return f"{low}-{high or field_max}{step}" if step else low
    return (
        re.sub(r"(?<=[1-6])-0\b", "-7", replace_weekday_and_month_names(term))
        if field_index == WEEKDAY_FIELD
        else term
    )


CRONTAB_DIALECT = CronDialect(_normalize_crontab_term, CLASSIC_DIALECT.requires_both_day_fields)


@dataclass(frozen=True)
class CrontabEntry:
    """A crontab line that defines a job. `enabled` is False if the line is commented out."""

    crontab: CrontabFile
    line_number: int
    text: str
    enabled: bool
    expression: str
    user: str | None
    command: str  # up to the first unescaped %, which starts its standard input
    normalized_command: str  # for comparison with the commands in the logs
    name: str
    variables: dict[str, str]  # the variables set above this line
    is_logged: bool  # cronie does not log the runs of a line that starts with a dash
    has_newline: bool


def read_crontabs(
    machine: CronFileTree,
    user_commands: Collection[tuple[str, str]],
    is_cronie: bool,
    notes: list[str],
) -> tuple[list[CrontabEntry], bool]:
    """Return the entries of all crontabs, and whether every file and line was read.

    `user_commands` holds each (user, command) pair in the logs. Warnings are appended to `notes`.
    """
    users = machine.read_users() | {user for user, _ in user_commands}
    logged_commands = {command for _, command in user_commands}
    initial_unreadable_count = len(machine.unreadable_paths)
    all_lines_parsed = True
    all_entries = []
    for crontab in machine.list_crontabs():
        path = crontab.path
        try:
            entries, malformed_line_numbers = _parse_crontab(crontab, users, logged_commands)
        except OSError:
            machine.unreadable_paths.append(path)
            continue
        if _has_user_field(entries, users):
            entries, _ = _parse_crontab(replace(crontab, is_system=True), users, logged_commands)

        has_dotted_name = path.parent.name == "cron.d" and "." in path.name
        has_run = any(entry.normalized_command in logged_commands for entry in entries)
        if has_dotted_name and not is_cronie and not has_run:
            notes.append(f"Debian's cron ignores {path}, since its name has a dot.")
            continue
        all_entries += entries
        if malformed_line_numbers:
            all_lines_parsed = False
            notes.append(
                f"Malformed, and ignored: {path} line {format_list(malformed_line_numbers)}."
            )
    return all_entries, all_lines_parsed and len(
        machine.unreadable_paths
    ) == initial_unreadable_count


def _has_user_field(entries: list[CrontabEntry], users: set[str]) -> bool:
    """Return whether a presumed export of a user's crontab is a copy of /etc/crontab."""
    first_tokens = {re.split("[ \t]", entry.command)[0] for entry in entries if not entry.user}
    return "root" in first_tokens or (bool(first_tokens) and first_tokens <= users)


def _parse_crontab(
    crontab: CrontabFile, users: set[str], logged_commands: set[str]
) -> tuple[list[CrontabEntry], list[str]]:
    """Return the entries of `crontab` and the numbers of its malformed lines."""
    lines = crontab.path.read_text(encoding="utf-8-sig", errors="replace").split("\n")
    variables: dict[str, str] = {}
    entries = []
    malformed_line_numbers = []
    for line_number, text in enumerate(lines, 1):
        if variable_match := _VARIABLE_PATTERN.fullmatch(text):
            variables = variables | {variable_match[1]: variable_match[2]}
            continue
        enabled = not text.lstrip().startswith("#")
        body = text.strip().lstrip("# \t")
        entry_match = _ENTRY_PATTERN.fullmatch(body)
        if not entry_match or (
            body.startswith("@") and entry_match["expr"] not in (*MACROS, REBOOT_MACRO)
        ):
            if enabled and body:
                malformed_line_numbers.append(str(line_number))
            continue

        user, command = _split_user_and_command(crontab, entry_match["user_and_command"])
        normalized_command = normalize_command(command)
        if not (enabled or normalized_command in logged_commands or _has_shell_syntax(command)):
            continue
        # If the user field was omitted, the word in the program's position is an argument.
        is_user_name = user and re.fullmatch(r"[a-z_][\w-]*", user) and not has_program_prefix(user)
        has_user = (
            not crontab.is_system or user in users or (is_user_name and has_program_prefix(command))
        )
        try:
            name = derive_job_name(command if has_user else entry_match["user_and_command"])
        except InputError as error:
            raise InputError(f"{crontab.path}: line {line_number}: {error}") from None
        entries.append(
            CrontabEntry(
                crontab=crontab,
                line_number=line_number,
                text=text,
                enabled=enabled,
                expression=" ".join(entry_match["expr"].split()),
                user=user,
                command=command,
                normalized_command=normalized_command,
                name=name,
                variables=variables,
                is_logged=not entry_match["dash"],
                has_newline=line_number < len(lines),
            )
        )
    return entries, malformed_line_numbers


def _split_user_and_command(crontab: CrontabFile, remainder: str) -> tuple[str | None, str]:
    """Split the text after the schedule. The command excludes its stdin and cronie's `-n`."""
    user = crontab.owner
    if crontab.is_system:
        user, _, remainder = re.sub(r"\s+", " ", remainder, count=1).partition(" ")
    command = re.split(r"(?<!\\)%", remainder)[0]
    return user, command.replace(r"\%", "%").removeprefix("-n ").strip()


def _has_shell_syntax(comment: str) -> bool:
    """Return whether `comment` has shell syntax. Prose can also start with five numbers."""
    if re.match(r"[~.]?/\w|\$\w", comment):
        return True
    unquoted = re.sub(r"""".*?"|'.*?'| #.*""", "''", comment)
    has_command_prefix = re.match(r"[a-z[({]|\w+=", comment)
    has_shell_syntax = re.search(r"\s-+\w|[/|>]|&&|\.\w+\b", unquoted)
    first_command = re.split(r"&&|;", unquoted)[0]
    is_prose = _PROSE_WORD_PATTERN.search(first_command) and not comment.startswith("for ")
    return (
        bool(has_command_prefix and has_shell_syntax)
        and not is_prose
        and comment != _DEBIAN_EXAMPLE_COMMAND
    )


def normalize_command(command: str) -> str:
    """Return the canonical form of a `command` from a crontab or a log.

    This reverses the escapes that cron and syslog add: ^I or #011 for a tab, and octal bytes.
    """
    command = _OCTAL_ESCAPES_PATTERN.sub(_decode_octal_escapes, command)
    command = re.sub(r"\^[IM]|#01[15]", " ", command).removeprefix("-n ")
    command = re.sub(r"\\+", r"\\", command)  # Debian logs two backslashes as one
    return normalize_command_whitespace(command)


def _decode_octal_escapes(escapes: re.Match[str]) -> str:
    octals = escapes[0].split("\\")[1:]
    return bytes(int(digits, 8) for digits in octals).decode(errors="replace")


def normalize_command_whitespace(command: str) -> str:
    """Collapse whitespace in `command`, and remove the space after the # of a comment."""
    return re.sub(r" # ?", " #", " ".join(command.split())).removesuffix(" #")


def strip_shell_comment(command: str) -> str:
    return command.split(" #")[0]
