"""Splitting of a command line into simple commands, as a shell would split it."""

import re
import shlex
from contextlib import suppress
from pathlib import PurePosixPath

SHELL_KEYWORDS = {"if", "then", "else", "elif", "while", "until", "do", "!", "{"}
# shlex cannot parse substitutions. Unnested ones are masked; parsing stops at any other.
_UNNESTED_TEXT_PATTERN = r"""[^()`'"]*"""
_SUBSTITUTION_PATTERN = re.compile(
    rf"\$\(\({_UNNESTED_TEXT_PATTERN}\)\)|\$\({_UNNESTED_TEXT_PATTERN}\)|`{_UNNESTED_TEXT_PATTERN}`|\$\{{[\w:-]*\}}"
)
_DOUBLE_BRACKETS_PATTERN = re.compile(r"""\[\[ [^]'"]* \]\]""")
_UNSUPPORTED_SYNTAX_PATTERN = re.compile(r"""[$<>=(]\(|\$[{']|`|\[\[|\\"|\bcase\s""")
_QUOTE_MARKER = "\0"  # marks a quoted word, so that a quoted ";" is not parsed as an operator
GUARD_COMMANDS = {"test", "[", "grep", "egrep", "pgrep", "pidof", "which", "command", "mountpoint"}


def split_simple_commands(command: str) -> list[tuple[list[str], str]]:
    """Return the argv of each simple command in `command`, with the operator that follows it."""
    simple_commands = []
    argv: list[str] = []
    tokens = iter(_tokenize_command(command))
    for token in tokens:
        is_operator = not token.strip("();|&<>")
        if is_operator and set(token) & set("<>"):
            next(tokens, None)  # skip the redirection target
        elif is_operator:
            if argv:
                simple_commands.append((argv, token.strip("()")))
            argv = []
        elif argv or not (token in SHELL_KEYWORDS or token.isdigit() or "=" in token):
            argv.append(token.replace(_QUOTE_MARKER, ""))
    if argv:
        simple_commands.append((argv, ""))
    return simple_commands


def _tokenize_command(command: str) -> list[str]:
    """Return the words and operators before any comment. `$_` replaces unparsable text."""
    masked = _DOUBLE_BRACKETS_PATTERN.sub("test", _SUBSTITUTION_PATTERN.sub("$_", command))
    parsable, *unparsed = _UNSUPPORTED_SYNTAX_PATTERN.split(masked, maxsplit=1)
    if unparsed:
        parsable += "$_"
    marked = re.sub(r"""\\.|['"]""", lambda quote: _QUOTE_MARKER + quote[0], parsable)

    lexer = shlex.shlex(marked, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    tokens: list[str] = []
    with suppress(ValueError):  # unterminated quote
        for token in lexer:
            if token.startswith("#"):
                return tokens
            tokens.append(token)
    return [*tokens, "&"] if unparsed else tokens  # the unparsed text may contain more commands


def find_guard_operators(command: str) -> set[str]:
    """Return the operators that follow the guards (such as `test` or `grep`) in `command`.

    Before `&&`, a false guard ends the command immediately with exit status 1. With no operator
    (""), as in `| grep ERROR`, the command's exit status is that of the guard.
    """
    return {
        operator
        for argv, operator in split_simple_commands(command)
        if PurePosixPath(argv[0]).name in GUARD_COMMANDS
    }
