"""The measures of a run: its seconds, its tokens and its cost."""

from enum import StrEnum

from cronloop.model.errors import validate_argument_choice
from cronloop.model.units import DAY, HOUR


class Measure(StrEnum):
    """A quantity that each run uses. It equals its name in options, tables and JSON.

    `Mesh.compute_run_usage` gives its value for each run, and `format_amount` formats a value.

    Attributes
    ----------
    label : str
        The name of the quantity, in a sentence or on an axis.
    unit : str
        The text that follows an amount.
    usage_template : str
        A predicate for runs that used the amount `{}`.
    """

    SECONDS = "seconds", "run time", "s", "ran for {}"
    TOKENS = "tokens", "use of tokens", "tokens", "took {} tokens"
    COST = "cost", "cost", "in cost", "cost {}"
    # For bills and comparisons only. It has no budget and no drift verdict.
    FRESH_TOKENS = "fresh_tokens", "uncached input", "uncached tokens", "took {} uncached tokens"

    label: str
    unit: str
    usage_template: str
    __repr__ = str.__repr__

    def __new__(cls, name: str, *texts: str) -> Measure:
        measure = str.__new__(cls, name)
        measure._value_ = name
        measure.label, measure.unit, measure.usage_template = texts
        return measure

    @property
    def is_spending(self) -> bool:
        """Whether only model calls use it. Time is used by every run, and can reach a timeout."""
        return self is not Measure.SECONDS

    @property
    def runs_column(self) -> str:
        """The column of `Audit.runs` that holds the values."""
        return self if self.is_spending else "counted"

    @property
    def period_seconds(self) -> float:
        """The period over which a load is expressed."""
        return DAY if self.is_spending else HOUR

    @property
    def load_unit(self) -> str:
        return f"{self.unit} a day" if self.is_spending else "s/hr"


SPENDING_MEASURES = (Measure.TOKENS, Measure.COST)  # each is a budget once it has a ceiling
BUDGET_MEASURES = (Measure.SECONDS, *SPENDING_MEASURES)


def parse_measure(name: str, choices: tuple[Measure, ...] = tuple(Measure)) -> Measure:
    """Return the measure among `choices` that a `measure` argument names."""
    validate_argument_choice("measure", name, choices)
    return Measure(name)


def get_budget_measure(budget: str) -> Measure:
    """Return the measure of `budget`, which may also be the name of a measure."""
    return Measure(budget) if budget in SPENDING_MEASURES else Measure.SECONDS
