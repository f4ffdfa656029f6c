"""Classification of error messages into a fixed list of failure reasons.

A reason is safe to store, whereas the message may contain paths, chat ids and keys.
"""

import re
from functools import lru_cache

# The prefixes with which schedulers report a failed script, command or tool.
_COMMAND_FAILURE_PATTERN = (
    r"(\w*error: )?(cron )?(script|command|trigger) (\w+ )?"
    r"(exited|failed(?! \(timeout\))|killed|terminated|stopped)"
    r"|\W*(🛠|(read|edit|write|exec|bash|browser|apply.?patch|web.?(fetch|search))(:.*)? failed)"
)
_TIMEOUT_PATTERN = (
    r"job execution timed out"
    r"|^(\w*error: )?((script|command) timed out|cron job .* idle for \d)"
    r"|^cron script payload failed \(timeout\)"
    r"|^request timed out before a response was generated"
)
MESSAGE_FAILURE_PATTERN = r"message( \S+|:.*)? failed"  # OpenClaw's tool that sends a message
_LOCATION_PATTERN = (
    r"(\w+://|\b[a-z]:\\)[^\s\"']+"  # URLs and Windows paths
    r"|[\w.~@-]*/[\w.~@/-]+(:\d+)*"  # other paths
    # File names and host names
    r"|[\w.-]+\.(py|[cm]?[jt]s|sh|md|txt|jsonl?|ya?ml|toml|csv|log|db|com|org|net|io|ai)\b(:\d+)*"
    r"|\bline \d+"
    r"|(?<=\w )[\"'`][\w.-]+[\"'`]"  # a quoted identifier, such as a column name
)
# A programming error. Its message quotes the program's identifiers, such as "channel".
_PROGRAMMING_ERROR_PATTERN = (
    r"\b(key|index|attribute|name|assertion|zerodivision|syntax|reference|import|modulenotfound)"
    r"error\b|cannot read propert"
)


def _build_http_status_pattern(status_codes: str) -> str:
    """Return a regex that matches `status_codes` as an HTTP status, not as any number."""
    prefix_pattern = r"^\W*|\(|(http|\bapi|status|code|error|returned|responded with)\W{0,8}"
    count_exclusion_pattern = r"(?![.,]\d| (rows|records|items|lines|files|bytes|ms)\b)"
    return (
        rf"({prefix_pattern})({status_codes})\b{count_exclusion_pattern}"
        rf"|\b({status_codes}) status code"
    )


# The first match wins, so a root cause is listed before the wrapper that reports it.
_REASON_PATTERNS = {
    "timeout": _TIMEOUT_PATTERN + r"|^(command|script|job|task|agent|run)\b.{0,40}timed? ?out",
    "scheduler": (
        r"file lock|\block(ed)?\b.*time|database is locked|plugin"
        r"|gateway (restart|clos|is drain|not)|^interrupted|job interrupted"
        r"|job startup|scheduler|sigterm|shutting down|circuit|^(skip|defer)\w*:"
        r"|before (runner|execution) start"
    ),
    "delivery": (
        rf"deliver|announce|{MESSAGE_FAILURE_PATTERN}"
        r"|(send|sent|post)\w* (\w+ )?(fail|refus|error)|failed to (send|post)"
        r"|recipient|channel|chat[ _]?(id|not found)"
        r"|telegram|discord|slack|whatsapp|feishu|webhook|smtp|bot was blocked"
        r"|outbound|requires target"
    ),
    "quota": (
        r"(?<!disk )quota|rate[ _-]?limit|usage limit|too many requests"
        r"|billing([ _](error|limit|hard|issue|details)|\W*$|[):])"
        r"|\bcredits\b|credit (balance|limit)|(out of|no) credit"
        r"|payment required|insufficient[ _](funds|balance|credit)"
        r"|spending limit|resource[ _]exhausted|cooldown|out of extra usage|限流|余额"
        rf"|{_build_http_status_pattern('402|429')}"
    ),
    "auth": (
        r"api[ _-]?key|unauthori[sz]ed|authenticat|\bauth\b|oauth|credential"
        r"|forbidden|access denied"
        r"|token.{0,20}(expired|invalid|refresh|revoked)"
        r"|(expired|invalid).{0,20}token|log ?in\b|logged in"
        rf"|{_build_http_status_pattern('401|403')}"
    ),
    "definition": (
        r"payload|sessiontarget|requires? .*kind|invalid (cron|schedule|config|job)"
        r"|(empty|missing|no) prompt|script not found|blocked_config"
    ),
    "tool": (
        r"^\W*(read|edit|write|exec|bash|browser|apply.?patch|web.?\w+)\b.*(failed|error)"
        r"|\btool\b"
    ),
    "model": (
        r"modelswitch|support\w* model|(unknown|invalid|no such) model"
        r"|model.{0,60}(not |deprecated|unsupported)|model_not_found"
        r"|context.{0,12}(length|window|overflow)|prompt.{0,8}too (long|large)"
        r"|max\w* tokens"
    ),
    "provider": (
        r"all models failed|\bllm\b|provider|overloaded"
        r"|api[ _]?(error|call|connection)|server[ _]error|upstream"
        r"|bad gateway|gateway time"
        r"|unavailable|connection|network|socket|econn|enotfound|etimedout"
        r"|fetch failed|\b(tls|ssl|dns)\b|certificate|empty response"
        r"|request.{0,12}timed? ?out|broken pipe|\d{3} status code"
        rf"|{_build_http_status_pattern('5[0-9][0-9]')}"
    ),
}
_FALLBACK_REASON_PATTERNS = {
    "timeout": r"timed? ?out|deadline exceeded|inactivity",
    "tool": (
        r"exit(ed)?\b|command (failed|not found)|script (failed|error)|traceback"
        r"|no such file|enoent|eacces|permission denied|no space left|disk quota|killed"
        r"|\w(?<!runtime)(error|exception):"  # Hermes wraps any failure in a RuntimeError
    ),
}
_AGENT_ONLY_REASONS = ("scheduler", "delivery", "definition", "model")
_CANCELLATION_PATTERN = r"(\w*error: )?(cron: )?((job|run|task) (was )?)?cancell?ed\b"
_MAX_MESSAGE_CHARACTERS = 400  # the rest of a message is ignored


@lru_cache(maxsize=4096)
def normalize_error_message(message: str) -> str:
    """Return `message` in lower case, without command output, paths, URLs or quoted names."""
    text = message[:_MAX_MESSAGE_CHARACTERS].strip().lower()
    if re.match(_COMMAND_FAILURE_PATTERN, text):
        return "command failed"
    return re.sub(_LOCATION_PATTERN, "…", text, flags=re.ASCII)


def is_timeout_message(message: str) -> bool:
    return bool(re.search(_TIMEOUT_PATTERN, normalize_error_message(message)))


@lru_cache(maxsize=4096)
def classify_failure(message: str, is_script_message: bool = False) -> str:
    """Return the member of `FAILURE_REASONS` that the error `message` indicates.

    If `is_script_message` is true, `_AGENT_ONLY_REASONS` are excluded: a script has no channel or
    model, so those words mean something else in its messages.
    """
    text = normalize_error_message(message)
    if re.search(_PROGRAMMING_ERROR_PATTERN, text) and not is_timeout_message(message):
        return "tool"
    for reason, pattern in (*_REASON_PATTERNS.items(), *_FALLBACK_REASON_PATTERNS.items()):
        if re.search(pattern, text) and not (is_script_message and reason in _AGENT_ONLY_REASONS):
            return reason
    return "other"


def is_undelivered(error: str | None, delivery_error: str | None) -> bool:
    """Return whether only the delivery failed. A failed run had no output to deliver."""
    return bool(delivery_error) and (not error or classify_failure(error) == "delivery")


def is_cancellation_message(message: str) -> bool:
    return bool(re.match(_CANCELLATION_PATTERN, normalize_error_message(message)))
