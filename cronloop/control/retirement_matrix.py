"""The retirement matrix."""

from enum import StrEnum


class RetirementOutcome(StrEnum):
    """The retirement decision for a disabled job."""

    RETIRE = "retire"
    KEEP = "keep-disabled"
    INVESTIGATE = "keep-disabled-investigate"
    REVIVE = "revive-candidate"


def classify_retirement(
    contribution: float | None, noise_floor: float, consumed: bool | None
) -> RetirementOutcome:
    """Return the matrix cell for a disabled job. A job with an unknown input is never retired.

    Parameters
    ----------
    contribution : float or None
        The job's load if it were enabled, in its budget's unit. None if unknown.
    noise_floor : float
        The budget's noise floor, in the same unit.
    consumed : bool or None
        Whether anything uses the job's output. None if unknown.

    Returns
    -------
    RetirementOutcome
    """
    if contribution is None or consumed is None:
        return RetirementOutcome.INVESTIGATE
    if contribution < noise_floor:
        return RetirementOutcome.KEEP if consumed else RetirementOutcome.RETIRE
    return RetirementOutcome.REVIVE if consumed else RetirementOutcome.INVESTIGATE
