import pytest
from IPython.utils.capture import capture_output

from cronloop import Audit, InputError
from cronloop.notebook import tell
from cronloop.notebook.output import RENDERER_BY_TOPIC
from tests.helpers.audits import build_test_audit
from tests.helpers.cli import run_cli
from tests.helpers.files import PROJECT_ROOT


@pytest.fixture(scope="module")
def audit():
    return Audit.open()


def capture_topic_output(audit, topic, mime_type="text/html"):
    with capture_output() as captured:
        tell(audit, topic)
    return " ".join(output.data[mime_type] for output in captured.outputs)


@pytest.mark.usefixtures("shell")
@pytest.mark.parametrize("topic", RENDERER_BY_TOPIC)
def test_topic_is_documented_and_renders_without_tables(audit, topic):
    assert "<table" not in capture_topic_output(audit, topic) + capture_topic_output(
        build_test_audit(), topic
    )
    assert f"`{topic}`" in (PROJECT_ROOT / "docs" / "notebooks.md").read_text()
    assert topic in tell.__doc__


@pytest.mark.usefixtures("shell")
def test_tell_matches_cli_output(audit):
    output_text = capture_topic_output(audit, "drift", "text/plain")
    (line,) = (line for line in run_cli("drift").stdout.splitlines() if line.startswith("Slower:"))
    assert line in output_text.splitlines()
    assert line.startswith("Slower: hum-drift-watch, pi-card-flip-scanner")


def test_unknown_topic_error_lists_valid_topics(audit):
    with pytest.raises(InputError, match="The topics are quarter, plan, budgets"):
        tell(audit, "load")
