"""The settings of the config file. Other thresholds are defined next to their rules."""

import datetime
import re
from functools import cache, reduce
from operator import getitem
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from cronloop.model.errors import InputError
from cronloop.model.measure import SPENDING_MEASURES
from cronloop.model.units import DAY, HOUR, get_timezone

PositiveFloat = Annotated[float, Meta(gt=0, le=1e9)]
Money = Annotated[float, Meta(ge=0, le=1e9)]
UnitFraction = Annotated[float, Meta(ge=0, le=1)]
NonNegativeInt = Annotated[int, Meta(ge=0, le=100_000)]
PositiveInt = Annotated[int, Meta(ge=1, le=100_000)]
DayCount = Annotated[int, Meta(ge=1, le=1000)]

TIME_BUDGETS = ("exec", "agentTurn", "mesh")
DEFAULT_AGENT_CEILINGS = {"exec": 300, "agentTurn": 600, "mesh": 900}  # s/hr
ColumnRole = Literal[
    "job",
    "start",
    "end",
    "duration",
    "status",
    "category",
    "schedule",
    "enabled",
    "tokens",
    "input",
    "output",
    "cached",
    "cache_write",
    "reasoning",
    "cost",
    "model",
    "provider",
    "reply",
    "trigger",
    "namespace",
    "due",
]
_get_struct_fields = cache(msgspec.structs.fields)
_TYPE_ERROR_REGEX = r"Expected `(\w+)[^`]*`([^`]*?)(?:, got `\w+`)?(?: - at `([\w.]+)`)?"
_TYPE_DESCRIPTIONS = {
    "float": "a number",
    "int": "an integer",
    "str": "text",
    "array": "a list",
    "object": "a table",
}
_CEILINGS_HINT = 'Name the budget: {"exec": 400} in Python, or exec = 400 under [ceilings]'


def _convert_to_builtins(value: Any) -> Any:
    """Convert `value` to built-in types, including NumPy scalars and arrays."""
    return msgspec.to_builtins(value, enc_hook=_encode_as_list_or_string)


def _encode_as_list_or_string(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def validate_setting(value: Any, expected_type: Any, origin: str) -> Any:
    """Convert `value` to `expected_type`, or raise an `InputError` that names `origin`."""
    builtin_value = _convert_to_builtins(value)
    try:
        return msgspec.convert(builtin_value, expected_type, strict=False)
    except msgspec.ValidationError as error:
        cause = str(error).replace("Object contains unknown field", "unknown key")
        cause = cause.replace("$.", "")
        if match := re.fullmatch(_TYPE_ERROR_REGEX, cause):
            type_name, bounds, path = match.groups()
            actual = reduce(getitem, path.split(".") if path else [], builtin_value)
            expected_text = _TYPE_DESCRIPTIONS.get(type_name, type_name) + bounds
            cause = f"`{path or origin}` must be {expected_text}, got {actual!r:.60}"
        if "`ceilings`" in cause or origin == "ceilings":
            cause += f". {_CEILINGS_HINT}"
        if "prices" in cause or origin == "prices":
            cause += ". A price is from 0 up: { input = 3, output = 15 } for a million tokens"
        raise InputError(
            f"{origin}: {cause}. docs/configuration.md lists the keys and their values."
        ) from None


class ConfigSection(Struct, frozen=True, forbid_unknown_fields=True):
    """A table of the config file. Its values are validated on every construction."""

    def __post_init__(self) -> None:
        for field in _get_struct_fields(type(self)):
            value = validate_setting(getattr(self, field.name), field.type, field.name)
            msgspec.structs.force_setattr(self, field.name, value)


class Ceilings(ConfigSection, frozen=True):
    """The load at which each budget turns red.

    None selects the machine type's default for a budget in s/hr. `tokens` and `cost` have no
    default, and no zone without a ceiling.
    """

    exec: PositiveFloat | None = None
    agentTurn: PositiveFloat | None = None
    mesh: PositiveFloat | None = None
    tokens: Annotated[float, Meta(gt=0, le=1e15)] | None = None
    cost: PositiveFloat | None = None


class Price(ConfigSection, frozen=True):
    """One model's price per million tokens.

    `cached` is for a cache read, and defaults to `input`. `cache_write` defaults to 1.25 × `input`.
    """

    input: Money
    output: Money
    cached: Money | None = None
    cache_write: Money | None = None


class CsvLayout(ConfigSection, frozen=True):
    """Settings for reading a CSV file, for whatever cannot be inferred from the file."""

    job: str | None = None  # if set, every row belongs to this job
    columns: dict[ColumnRole, str] = {}
    statuses: dict[str, Literal["ok", "error", "timeout", "cancelled", "skipped", "running"]] = {}
    duration_unit: Literal["ms", "s", "min", "h"] | None = None
    day_first: bool | None = None
    decimal: Literal[".", ","] | None = None
    timezone: str | None = None
    encoding: str | None = None
    category: Literal["exec", "agentTurn", "other"] = "exec"


class Event(ConfigSection, frozen=True):
    """A known change, such as a deploy. The jobs in `accept` are evaluated from the next day on."""

    date: datetime.date
    note: str = ""
    accept: tuple[str, ...] = ()


class Budget(Struct, frozen=True):
    """The two thresholds that divide a load into zones."""

    setpoint: float
    ceiling: float


class Policy(ConfigSection, frozen=True):
    """The doctrine's parameters. Every field is a key of the config file.

    A policy is frozen: `replace` gives a changed copy. docs/configuration.md has
    the defaults, and docs/method.md and docs/drift.md have the rules.

    Parameters
    ----------
    machine : {"agent", "server"}, optional
        Which ceilings and rules apply. An audit takes it from its source.
    ceilings : dict
        The s/hr at which `exec`, `agentTurn` and `mesh` are red, and the `tokens` and
        `cost` per day.
    prices : dict
        By model, the price of a million tokens of `input`, `output`, `cached` and `cache_write`.
    setpoint_share : float
        The setpoint, as a fraction of the ceiling.
    window_days, min_runs : int
        The window in days, and the minimum run count, of a mean run time.
    level_hold_days : float
        The days that a new segment must last before occupancy uses it.
    measured_gap : float
        The relative difference between occupancy and measured load that is reported.
    near_timeout : float
        The fraction of its timeout at which a job is reported as near the timeout.
    silent_after_fires : int
        The number of consecutive lost runs that is a finding, whatever the job's history.
    peak_days : int
        The days searched for peaks.
    kp : float
        The proportional gain: the fraction of the error that one cycle removes.
    top_jobs : int
        The number of jobs that share an adjustment.
    max_stretch : float
        The maximum factor by which one cycle multiplies an interval.
    landing_band : float
        Within this fraction of the setpoint, one final step removes the whole error.
    coarse_margin : float
        The maximum undershoot of a cron step, as a fraction of the setpoint.
    give_back_margin : float
        The margin below the setpoint, as a fraction, that allows restoring intervals.
    give_back_cycles : int
        The number of cycles below that margin after which intervals are restored.
    pinned : sequence of str
        Jobs never to stretch or move, by id or name.
    max_shift_minutes : int
        The maximum delay that staggering adds to a job.
    integral_decay : float
        The factor applied to the integral in a green cycle.
    windup_limit : float
        The integral's clamp, in setpoints.
    cooldown_cycles : int
        The cycles between two changes of a job.
    reset_on_sign_change : bool
        Whether the integral becomes 0 when the load crosses the setpoint.
    overshoot_changes, overshoot_cycles : int
        The number of sign changes, within a number of cycles, that raises the overshoot alarm.
    overshoot_cut, kp_floor : float
        The factor that the overshoot alarm applies to Kp, and the minimum resulting Kp.
    recovery_cycles : int
        The cycles without a sign change that restore Kp.
    baseline_days : int
        The days in the moving average's baseline.
    sigmas : float
        The width of the baseline's band, on each side.
    lookback_days : int
        The days that a drift verdict covers.
    false_alarm_rate : float
        The CUSUM's false alarm probability, for each job and audit.
    min_change : float
        A relative change below this value counts as steady.
    min_drift_days : int
        The days with ok runs that `steady` needs.
    forecast_days : int
        The horizon of a forecast.
    events : sequence of dict
        Known changes, each with a `date`, a `note` and the jobs to `accept`.
    noise_floor_share : float
        The noise floor, as a fraction of the category's setpoint.
    retirements_per_quarter : int
        The maximum number of jobs retired in a calendar quarter.
    idle_days : int
        The days that a job must have been disabled before it is retired.
    consumed, unconsumed : sequence of str
        Jobs for which you overrule the search for consumers.
    workspaces : sequence of str
        Additional directories for that search.
    muted : sequence of str
        Jobs to keep out of the plan. Their load still counts.
    names : dict
        Display names, by job id.
    failed_if : sequence of str
        An ok run whose reply contains one of these strings, in any letter case, has failed.
    timezone : str, optional
        The scheduler's time zone, such as "Europe/Berlin".
    csv : dict
        Settings for reading a CSV file, for whatever cannot be inferred from the file.

    Raises
    ------
    InputError
        If a value is of the wrong type, or out of its range.
    """

    # Setpoints
    machine: Literal["agent", "server"] | None = None  # an audit takes it from its source
    ceilings: Ceilings = Ceilings()
    prices: dict[str, Price] = {}
    setpoint_share: Annotated[float, Meta(gt=0, le=1)] = 0.85
    window_days: DayCount = 7
    min_runs: PositiveInt = 5
    level_hold_days: PositiveFloat = 1
    measured_gap: PositiveFloat = 0.2
    near_timeout: UnitFraction = 0.8
    silent_after_fires: PositiveInt = 3
    peak_days: DayCount = 28

    # Proportional tuning
    kp: Annotated[float, Meta(gt=0, le=10)] = 0.5
    top_jobs: PositiveInt = 5
    max_stretch: Annotated[float, Meta(gt=1, le=100)] = 2
    landing_band: UnitFraction = 0.02
    coarse_margin: UnitFraction = 0.05
    give_back_margin: UnitFraction = 0.1
    give_back_cycles: PositiveInt = 3
    pinned: tuple[str, ...] = ()
    max_shift_minutes: Annotated[int, Meta(ge=0, le=720)] = 30

    # Anti-windup guard
    integral_decay: UnitFraction = 0.5
    windup_limit: PositiveFloat = 3
    cooldown_cycles: NonNegativeInt = 2
    reset_on_sign_change: bool = True
    overshoot_changes: PositiveInt = 3
    overshoot_cycles: PositiveInt = 6
    overshoot_cut: UnitFraction = 0.5
    kp_floor: PositiveFloat = 0.1
    recovery_cycles: PositiveInt = 6

    # Drift
    baseline_days: DayCount = 30
    sigmas: PositiveFloat = 2
    lookback_days: DayCount = 92
    false_alarm_rate: Annotated[float, Meta(ge=1e-6, le=0.5)] = 0.01
    min_change: PositiveFloat = 0.1
    min_drift_days: DayCount = 10
    forecast_days: DayCount = 365
    events: tuple[Event, ...] = ()

    # Retirement
    noise_floor_share: UnitFraction = 0.01
    retirements_per_quarter: NonNegativeInt = 5
    idle_days: NonNegativeInt = 30
    consumed: tuple[str, ...] = ()
    unconsumed: tuple[str, ...] = ()
    workspaces: tuple[str, ...] = ()

    # Job annotations
    muted: tuple[str, ...] = ()
    names: dict[str, str] = {}
    failed_if: tuple[Annotated[str, Meta(pattern=r"\S")], ...] = ()

    # Sources
    timezone: str | None = None
    csv: CsvLayout = CsvLayout()

    def __post_init__(self) -> None:
        super().__post_init__()
        for timezone in filter(None, (self.timezone, self.csv.timezone)):
            if not get_timezone(timezone):
                raise InputError(
                    f"config: {timezone!r} is not a time zone. Write one like Europe/Berlin."
                )

    def __repr__(self) -> str:
        default = Policy()
        changed_fields = [
            f"{name}={getattr(self, name)!r}"
            for name in self.__struct_fields__
            if getattr(self, name) != getattr(default, name)
        ]
        return f"Policy({', '.join(changed_fields)})"

    def budget(self, category: str) -> Budget:
        """Return a budget's setpoint and ceiling.

        Parameters
        ----------
        category : str
            One of `budgets`. Any other job category gets the `mesh` budget.

        Returns
        -------
        Budget
            Its `setpoint` and `ceiling`, in s/hr, or in tokens or cost per day.
        """
        name = category if category in (*TIME_BUDGETS, *SPENDING_MEASURES) else "mesh"
        default_ceiling: float | None = DEFAULT_AGENT_CEILINGS.get(name)
        if self.is_server and name in ("exec", "mesh"):  # one job running continuously
            default_ceiling = max(HOUR, self.ceilings.exec or 0, self.ceilings.mesh or 0)
        ceiling = getattr(self.ceilings, name) or default_ceiling
        if not ceiling:
            raise InputError(f"{name} has no ceiling. {_CEILINGS_HINT}.")
        return Budget(round(ceiling * self.setpoint_share, 9), float(ceiling))

    @property
    def budgets(self) -> tuple[str, ...]:
        """The names of the budgets that have a ceiling, in tuning order."""
        return TIME_BUDGETS + self.spending_budgets

    @property
    def spending_budgets(self) -> tuple[str, ...]:
        return tuple(name for name in SPENDING_MEASURES if getattr(self.ceilings, name))

    @property
    def is_server(self) -> bool:
        """Whether the ceilings and rules for a server apply, instead of those for an agent."""
        return self.machine == "server"

    @property
    def window_seconds(self) -> float:
        return self.window_days * DAY

    @property
    def lookback_seconds(self) -> float:
        return self.lookback_days * DAY

    def is_ceiling_enforced(self, budget: str) -> bool:
        """Return whether the ceiling of `budget` is enforced by lengthening intervals.

        On a server, only an explicitly configured ceiling is enforced.
        """
        is_configured = getattr(self.ceilings, budget) or (budget == "exec" and self.ceilings.mesh)
        return not self.is_server or bool(is_configured)

    def get_noise_floor(self, category: str) -> float:
        """Return the load below which a job is negligible in `category` (any budget name)."""
        return self.noise_floor_share * self.budget(category).setpoint

    def replace(self, **changes: Any) -> Policy:
        """Return a copy of this policy with some fields changed.

        Parameters
        ----------
        **changes
            New values, by field. None keeps a field as it is, and a dict
            changes only the keys in it: `replace(ceilings={"exec": 400})`.

        Returns
        -------
        Policy

        Raises
        ------
        InputError
            If a field is unknown, or its value is not allowed.
        """
        settings = _convert_to_builtins(self)
        for key, value in changes.items():
            if isinstance(value, dict) and isinstance(settings.get(key), dict):
                settings[key] |= value
            elif value is not None:
                settings[key] = value
        changed: Policy = validate_setting(settings, Policy, "policy")
        return changed
