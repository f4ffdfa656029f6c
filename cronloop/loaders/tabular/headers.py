"""Column roles, and the header aliases of each role."""

import re
from collections.abc import Iterable
from functools import cache
from itertools import product

from cronloop.model import SECONDS_PER_UNIT, CsvLayout

DURATION_HEADERS = "duration runtime elapsed elapsedtime executiontime runduration took"


def _combine_header_parts(*parts: Iterable[str]) -> str:
    """Return every concatenation of one word from each of `parts`, separated by spaces."""
    return " ".join(map("".join, product(*parts)))


def _build_timestamp_headers(events: str) -> str:
    """Return aliases for headers such as `time_started`, `started_on`, `date-started.unixtime`."""
    suffixes = ["", "date", "time", "at", "on", "timestamp", "unixtime"]
    return _combine_header_parts(["", "date", "time"], events.split(), suffixes)


_END_EVENT_NAMES = "end ended finish finished completed completion stop stopped"
_FULL_UNIT_NAMES = " ".join(unit for unit in SECONDS_PER_UNIT if len(unit) > 4)
_TOKEN_HEADERS_BY_ROLE = {
    "tokens": "tokens totaltokens tokensused",
    "input": "inputtokens prompttokens tokensin",
    "output": "outputtokens completiontokens tokensout",
    "cached": (
        "cachedtokens cachedinputtokens inputcachedtokens cachereadtokens cachereadinputtokens"
    ),
    "cache_write": "cachewritetokens cachecreationtokens cachecreationinputtokens",
    "reasoning": "reasoningtokens thinkingtokens thoughtstokens",
}

# Normalized headers (see `normalize_label`), the most likely first.
HEADERS_BY_ROLE = {
    "job": (
        "job jobid dagid jobname flowname deploymentname task taskname taskid "
        "workflow workflowname pipeline dag flowid name script unit command cmd commandline"
    ),
    "start": (
        "start starttime startedat runstartedat startdate started startat runat begin "
        f"starttimestamp {_build_timestamp_headers('start started begin')} "
        "timestamp datetime createdat date rundate day time"
    ),
    "end": (
        "end endtime endedat enddate ended endat finishedat finished finish finishtime "
        "completedat stop stoptime "
        f"{_build_timestamp_headers(_END_EVENT_NAMES)} updatedat"
    ),
    "duration": (
        f"{_combine_header_parts(DURATION_HEADERS.split(), SECONDS_PER_UNIT)} "
        f"{_FULL_UNIT_NAMES} ms secs {DURATION_HEADERS}"
    ),
    "status": (
        "status state statename statetype result outcome conclusion "
        "exitcode exitstatus exit returncode rc success succeeded ok"
    ),
    "due": "due dueat queueddttm queuedwhen runafter queuedat expectedstarttime scheduledat",
    "namespace": "namespace",
    "category": "category kind payloadkind jobtype type",
    "schedule": "schedule cron cronexpression scheduleinterval interval",
    "enabled": "enabled isenabled active isactive",
    **{
        role: _combine_header_parts(["", "usage"], headers.split())
        for role, headers in _TOKEN_HEADERS_BY_ROLE.items()
    },
    "cost": _combine_header_parts(
        ["", "total", "actual", "estimated"], ["cost"], ["", "usd", "eur", "gbp"]
    ),
    # Distinguishes concurrent instances of a job.
    "instance": "mapindex shard host hostname node worker machine server instance runner pod",
    "run": (
        "runid executionid buildid invocationid jobrunid taskrunid flowrunid run execution pid id"
    ),
    "model": "model modelname",
    "provider": "provider modelprovider",
    "error": "error errormessage returnmessage",
    "reply": "reply response summary",
    "trigger": (
        "trigger triggertype triggeredby runtype executiontype event "
        "externaltrigger scheduled autoscheduled"
    ),
}


def normalize_label(label: object) -> str:
    """Return a header or cell value case-folded, without spaces or punctuation."""
    return re.sub(r"[\W_]+", "", str(label).casefold())


def list_role_headers(role: str, layout: CsvLayout) -> list[str]:
    """Return the header that `layout` maps to `role`, or else all the aliases of `role`."""
    configured_headers = [
        normalize_label(header) for key, header in layout.columns.items() if key == role
    ]
    return configured_headers or _list_header_aliases(role)


@cache
def _list_header_aliases(role: str) -> list[str]:
    return _combine_header_parts(HEADERS_BY_ROLE.get(role, "").split(), ["", "utc"]).split()


def count_header_roles(header: Iterable[str], layout: CsvLayout) -> int:
    """Return the number of roles that the cells of a candidate `header` match."""
    names = set(map(normalize_label, header))
    return sum(not names.isdisjoint(list_role_headers(role, layout)) for role in HEADERS_BY_ROLE)
