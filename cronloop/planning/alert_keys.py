"""The identity of an alert, and its string form in the recorded check."""

import re
from enum import Enum
from typing import NamedTuple

from cronloop.control import Zone
from cronloop.model import BUDGET_MEASURES, SPENDING_MEASURES, TIME_BUDGETS


class AlertKind(Enum):
    """A kind of alert key: its stored template, and the patterns of its detail and subject.

    A stored key has the first kind that matches it. To add a kind, add a member above
    `MESH_FINDING` whose template starts with a word of its own, and yield its alerts in
    `collect_alerts`.
    """

    JOB = ("job {subject}",)  # the job with this id is broken or recovering
    RECOVERING = ("recovering {subject}",)
    INCIDENT = ("incident",)
    ZONE = "{subject} {detail}", "|".join(Zone), "|".join(TIME_BUDGETS + SPENDING_MEASURES)
    DRIFT = "{detail} {subject}", "|".join(BUDGET_MEASURES)
    FAILURE_REASON = "{detail} of {subject}", r"\w+"
    MESH_FINDING = ("{subject}",)  # a kind of finding; also preserves any unrecognized key

    def __init__(
        self, template: str, detail_pattern: str = "", subject_pattern: str = ".*"
    ) -> None:
        self.template = template
        self.pattern = template.format(
            subject=f"(?P<subject>{subject_pattern})", detail=f"(?P<detail>{detail_pattern})"
        )


class AlertKey(NamedTuple):
    """What identifies an alert from one check to the next."""

    kind: AlertKind
    subject: str = ""  # a job id, a budget or a kind of finding
    detail: str = ""  # a zone, a measure or a failure reason


# The message of each alert. An alert with an empty message is stored but not shown.
type Alerts = dict[AlertKey, str]


def encode_alerts(alerts: Alerts) -> dict[str, str]:
    """Return `alerts` with the string keys of the recorded check."""
    return {key.kind.template.format(**key._asdict()): message for key, message in alerts.items()}


def decode_alerts(stored_alerts: dict[str, str]) -> Alerts:
    """Return `stored_alerts` with typed keys. `encode_alerts` restores them exactly."""
    return {_parse_alert_key(text): message for text, message in stored_alerts.items()}


def _parse_alert_key(text: str) -> AlertKey:
    return next(
        AlertKey(kind, **match.groupdict())
        for kind in AlertKind
        if (match := re.fullmatch(kind.pattern, text, re.DOTALL))
    )
