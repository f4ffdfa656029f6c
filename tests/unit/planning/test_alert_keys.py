"""Conversion of alert keys to and from the strings of the recorded check."""

import pytest

from cronloop.planning.alert_keys import AlertKey, AlertKind, decode_alerts, encode_alerts


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("job a", AlertKey(AlertKind.JOB, "a")),
        ("job red", AlertKey(AlertKind.JOB, "red")),
        ("job of the day", AlertKey(AlertKind.JOB, "of the day")),
        ("job {subject}\n.*", AlertKey(AlertKind.JOB, "{subject}\n.*")),
        ("recovering end of day", AlertKey(AlertKind.RECOVERING, "end of day")),
        ("auth of end of day", AlertKey(AlertKind.FAILURE_REASON, "end of day", "auth")),
        ("other of red", AlertKey(AlertKind.FAILURE_REASON, "red", "other")),
        ("None of None", AlertKey(AlertKind.FAILURE_REASON, "None", "None")),
        ("incident", AlertKey(AlertKind.INCIDENT)),
        ("agentTurn amber", AlertKey(AlertKind.ZONE, "agentTurn", "amber")),
        ("tokens red", AlertKey(AlertKind.ZONE, "tokens", "red")),
        ("seconds red", AlertKey(AlertKind.DRIFT, "red", "seconds")),
        ("tokens of the day", AlertKey(AlertKind.DRIFT, "of the day", "tokens")),
        ("stopped", AlertKey(AlertKind.MESH_FINDING, "stopped")),
        ("an unrecognized key", AlertKey(AlertKind.MESH_FINDING, "an unrecognized key")),
    ],
)
def test_alert_key_round_trips_through_stored_string(text, key):
    assert encode_alerts({key: "message"}) == {text: "message"}
    assert decode_alerts({text: "message"}) == {key: "message"}
