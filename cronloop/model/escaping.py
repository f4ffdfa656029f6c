"""Escaping of untrusted text for terminals, JSON, Markdown, CSV and shells."""

import html
import re
import shlex

_CONTROL_CHARACTER_PATTERN = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ufffe\uffff]"
)


def escape_control_characters(text: str) -> str:
    """Return `text` as one terminal-safe line, with control characters as escape sequences."""
    return _CONTROL_CHARACTER_PATTERN.sub(
        lambda match: match[0].encode("unicode_escape").decode(), text
    )


def escape_json_control_characters(text: str) -> str:
    """Return the JSON `text` with control characters as JSON Unicode escapes."""
    return _CONTROL_CHARACTER_PATTERN.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def escape_markdown(text: str) -> str:
    """Escape `text` so that Markdown parses no markup, link, table cell or formula in it."""
    text = re.sub(r"([\\`*_\[\]|$~#!@])", r"\\\1", escape_control_characters(text))
    return html.escape(text, quote=False)


def escape_csv_cell(text: str) -> str:
    """Escape `text` so that a spreadsheet does not evaluate it as a formula."""
    text = escape_control_characters(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def join_shell_arguments(*arguments: str) -> str:
    """Quote and join `arguments` into a shell command line that has no control characters."""
    return " ".join(map(_quote_shell_argument, arguments))


def _quote_shell_argument(argument: str) -> str:
    if _CONTROL_CHARACTER_PATTERN.search(argument):
        escaped = _CONTROL_CHARACTER_PATTERN.sub(
            _encode_octal_escapes, argument.replace("\\", "\\\\")
        )
        return f'"$(printf %b {shlex.quote(escaped)})"'
    quoted = shlex.quote(argument)
    return f"'{argument}'" if quoted.startswith("=") else quoted  # zsh expands a leading =


def _encode_octal_escapes(match: re.Match[str]) -> str:
    return "".join(f"\\0{byte:03o}" for byte in match[0].encode())


def truncate_middle(message: str) -> str:
    """Keep the start of a long `message` and its end, where a traceback gives the cause."""
    head_length, tail_length = 2000, 1000
    return (
        message
        if len(message) <= head_length + tail_length
        else f"{message[:head_length]} … {message[-tail_length:]}"
    )
