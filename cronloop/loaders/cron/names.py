"""Job names derived from shell commands.

A name never includes an argument, because arguments may be secrets.
"""

import getopt
import re
from pathlib import PurePosixPath

from cronloop.loaders.cron.shell import GUARD_COMMANDS, SHELL_KEYWORDS, split_simple_commands
from cronloop.model import InputError

FALLBACK_JOB_NAME = "job"
SCRIPT_SUFFIXES = (".py", ".sh", ".bash", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".php")
# Setup commands name a job only if it has no other commands.
_SETUP_COMMANDS = {
    "cd",
    ".",
    "source",
    "export",
    "set",
    "umask",
    "ulimit",
    "mkdir",
    "echo",
    "printf",
    "cat",
    "date",
    "true",
    ":",
    "exit",
    "for",
    "fi",
    "done",
    "}",
    "sleep",
    *GUARD_COMMANDS,
}


_SHELLS = {"sh", "bash", "dash", "zsh", "ksh"}
# The options of wrapper programs, in getopt format. The word after an unlisted option may
# be that option's value, so the job is then named after the wrapper.
_WRAPPER_SHORT_OPTIONS = {
    **dict.fromkeys(["nohup", "exec", "chronic", "cronic", "run-one", "setsid"], ""),
    **dict.fromkeys(_SHELLS, "celuxo:"),
    **dict.fromkeys(["su", "runuser"], "lmpc:s:u:"),
    "nice": "n:0123456789",
    "ionice": "tc:n:",
    "flock": "nxsoeuFw:E:",
    "timeout": "vk:s:",
    "sudo": "EHinu:g:",
    "env": "iu:C:",
    "time": "pvf:o:",
    "systemd-cat": "t:p:",
    "python": "uBOEIsc:m:W:X:",
    "perl": "wTe:I:",
    "php": "qnfc:d:r:",
    "ruby": "we:",
    "node": "e:",
    "run-parts": "v",
}
_WRAPPER_LONG_OPTIONS = [
    "nonblock",
    "verbose",
    "report",
    "foreground",
    "login",
    "wait=",
    "timeout=",
    "user=",
]
# Programs that take a script, and the option that passes inline code instead.
_INLINE_CODE_OPTIONS = {
    "python": "-c",
    "perl": "-e",
    "php": "-r",
    "ruby": "-e",
    "node": "-e",
    "run-parts": "",
}
# In `PW=ab;x9z /opt/a.sh`, the end of the unquoted password is in the program's position.
_UNQUOTED_VALUE_PATTERN = re.compile(
    r"^((?:\w+=\w+ +)*\w+=[\w:/.-]+)(?:[ ;&|]\w+)+ +(?=/\S*(?:bin/|\.(?:sh|py|pl|php)\b))"
)
_SECRET_ASSIGNMENT_PATTERN = r"""(?i:pass|pw|secret|token|key|auth)\w{0,40}=(?!["'$`/])"""
_WORD_CHARACTER_PATTERN = r"""[^\s;&|()<>'"]"""
_CREDENTIAL_PROGRAM_PATTERN = re.compile(
    r"pg_[a-z]+|psql|vacuumdb|mysql[a-z]*|mariadb[a-z-]*|mongo[a-z]+|redis-cli"
    r"|restic|borg(matic)?|duplicity|rclone|rsync|aws|curl|wget|sshpass|docker|git"
)
_WEB_SCRIPT_PATTERN = re.compile(r"[\w.-]+\.(php|cgi|aspx?|jsp|py|pl)(?=/)")
_API_KEY_PATTERN = re.compile(r"(?=.*\d)[A-Za-z0-9]{16,}|[0-9a-f-]{32,}")
_MAX_WRAPPER_DEPTH = 50


def derive_job_name(command: str) -> str:
    """Return the main program of `command`, or an interpreter's script, or "job" if uncertain."""
    name = _find_main_program(_UNQUOTED_VALUE_PATTERN.sub(r"\1 ", command), wrapper_depth=0)
    is_valid_name = re.fullmatch(r"\w[\w.+-]*", name) and not _API_KEY_PATTERN.fullmatch(name)
    return (
        name[:40]
        if is_valid_name and not _is_possible_password_fragment(name, command)
        else FALLBACK_JOB_NAME
    )


def _find_main_program(command: str, wrapper_depth: int) -> str:
    names = [
        _derive_simple_command_name(argv, wrapper_depth)
        for argv, _ in split_simple_commands(command)
    ]
    main_names = [name for name in names if name not in _SETUP_COMMANDS]
    candidates = main_names or [name for name in names if name != "cd"]
    return candidates[0] if candidates else FALLBACK_JOB_NAME


def _is_possible_password_fragment(name: str, command: str) -> bool:
    """Return whether `name` may be the end of an unquoted password in `command`.

    An unquoted password ends at a space or an operator, and its remainder parses as a program. A
    word that follows a password, or that an operator joins to another word, is therefore accepted
    only if it is clearly a program.
    """
    name_pattern = re.escape(name)
    if is_script_or_known_program(name):
        fragment_match = re.search(
            rf"{_SECRET_ASSIGNMENT_PATTERN}{_WORD_CHARACTER_PATTERN}+[;&|]{name_pattern}", command
        )
        return name.endswith(SCRIPT_SUFFIXES) and bool(fragment_match)
    for match in re.finditer(
        rf"(?<!{_WORD_CHARACTER_PATTERN})(?P<directory>{_WORD_CHARACTER_PATTERN}*/)?{name_pattern}",
        command,
    ):
        prefix = command[: match.start()]
        has_directory = re.fullmatch(r"\./|[~.$/].*\w/", match["directory"] or "")
        is_path = has_directory and not prefix.rstrip().endswith("=")
        follows_operator = re.search(rf"{_WORD_CHARACTER_PATTERN}[;&|()<>]+$", prefix[-50:])
        if not is_path and (follows_operator or re.search(_SECRET_ASSIGNMENT_PATTERN, prefix)):
            return True
    return False


def is_script_or_known_program(name: str) -> bool:
    """Return whether `name` is a script or a well-known program."""
    return name.endswith(SCRIPT_SUFFIXES) or bool(_CREDENTIAL_PROGRAM_PATTERN.fullmatch(name))


def has_program_prefix(text: str) -> bool:
    """Return whether the first word of `text` clearly starts a command."""
    first_word = text.partition(" ")[0]
    is_known = (
        _get_unversioned_name(first_word) in _WRAPPER_SHORT_OPTIONS
        or first_word in _SETUP_COMMANDS | SHELL_KEYWORDS
    )
    return is_known or bool(re.match(r"[~.]?/|\$\w|\w+=|[({]", first_word))


def _get_unversioned_name(program_path: str) -> str:
    """Return the program name without directory or version: "python" for /usr/bin/python3.11."""
    return PurePosixPath(program_path).name.rstrip("0123456789.")


def _derive_simple_command_name(argv: list[str], wrapper_depth: int) -> str:
    """Return the name of one simple command that is nested in `wrapper_depth` wrappers."""
    if wrapper_depth > _MAX_WRAPPER_DEPTH:
        raise InputError(
            f"a command has more than the limit of {_MAX_WRAPPER_DEPTH} wrappers, such as nice. "
            "Shorten it."
        )
    program_name = _extract_safe_basename(argv[0])
    unversioned_name = _get_unversioned_name(argv[0])
    if unversioned_name not in _WRAPPER_SHORT_OPTIONS:
        return program_name
    switches_user = unversioned_name in ("su", "runuser")
    parse_options = getopt.gnu_getopt if switches_user else getopt.getopt
    try:
        option_pairs, operands = parse_options(
            argv[1:], _WRAPPER_SHORT_OPTIONS[unversioned_name], _WRAPPER_LONG_OPTIONS
        )
    except getopt.GetoptError:
        return program_name
    options = dict(option_pairs)

    if unversioned_name in _INLINE_CODE_OPTIONS:
        inline_code = options.get(_INLINE_CODE_OPTIONS[unversioned_name])
        if inline_code is not None:
            return "sleep" if "sleep" in inline_code else program_name
        script = options.get("-m") or next(iter(operands), "-")
        return program_name if script == "-" else _extract_safe_basename(script)
    if unversioned_name in _SHELLS and operands:
        inner_name = (
            _find_main_program(operands[0], wrapper_depth + 1)
            if "-c" in options
            else _extract_safe_basename(operands[0])
        )
        return program_name if inner_name == FALLBACK_JOB_NAME else inner_name
    if switches_user and "-u" not in options:
        return (
            _find_main_program(options["-c"], wrapper_depth + 1)
            if "-c" in options
            else program_name
        )

    # The remaining wrappers run the command that follows their arguments.
    if unversioned_name in ("flock", "timeout"):
        operands = operands[1:]  # skip the lock file or the duration
    if unversioned_name == "flock" and len(operands) > 1 and operands[0] in ("-c", "--command"):
        return _find_main_program(operands[1], wrapper_depth + 1)
    while operands and "=" in operands[0]:
        operands = operands[1:]
    return (
        _derive_simple_command_name(operands, wrapper_depth + 1)
        if operands and not operands[0].startswith("-")
        else program_name
    )


def _extract_safe_basename(word: str) -> str:
    """Return the basename of `word`. A URL may end in a key, so at most its script is returned."""
    if word in _SETUP_COMMANDS:
        return word
    if re.search(r"[:?\s]", word):
        return FALLBACK_JOB_NAME
    if script_match := _WEB_SCRIPT_PATTERN.search(word.rpartition("//")[2]):
        return script_match[0]
    starts_with_host = re.match(r"//|localhost/|\w[\w-]*\.[\w.-]+/", word)
    name = PurePosixPath(word).name
    starts_with_variable = word.startswith("$") and not re.match(r"\$HOME/|.*bin/", word)
    is_possible_url = starts_with_variable and not is_script_or_known_program(name)
    return FALLBACK_JOB_NAME if starts_with_host or is_possible_url else name
