"""Inference of a job's effective timeout, and of whether its runs reach it."""

import math

import numpy as np

from cronloop.model.job import Job
from cronloop.model.run_array import BoolArray, FloatArray, RunArray

TIMEOUT_CHECK_RUN_COUNT = 10  # the latest runs that are checked for timeouts
_RECENT_OK_RUN_COUNT = 5  # these ok runs must stay within a timeout for it to be effective
# A timeout must be among this many latest runs to override a higher setting.
_RECENT_TIMEOUT_RUN_COUNT = 5
_RAISED_TIMEOUT_RATIO = 1.2  # a timeout this far above the last timed-out run was raised since


def is_at_timeout(seconds: FloatArray | float, timeout: float) -> BoolArray:
    """Return whether `seconds` matches `timeout`, allowing for late termination (3.9 s for 3)."""
    return np.asarray(np.abs(seconds - timeout) <= 0.07 * timeout + 1)


def infer_effective_timeout(job: Job, runs: RunArray, now: float) -> float | None:
    """Infer the timeout that currently applies to a job.

    Parameters
    ----------
    job : Job
        Gives the configured timeout and the scheduler's default.
    runs : RunArray
        The job's runs, oldest first.
    now : float
        The current time, in Unix seconds.

    Returns
    -------
    float or None
        The configured timeout in seconds, unless the latest timed-out runs agree on another value.
        None if neither is known, or if the latest ok runs exceed it.
    """
    max_ok_seconds = runs.ok_runs.seconds[-_RECENT_OK_RUN_COUNT:].max(initial=0)
    for timeout in (_infer_timeout_from_runs(job, runs, now), job.timeouts.configured):
        if timeout and (max_ok_seconds < timeout or is_at_timeout(max_ok_seconds, timeout)):
            return timeout
    return None


def _infer_timeout_from_runs(job: Job, runs: RunArray, now: float) -> float | None:
    latest_timeouts = runs.timed_out_runs.timed_runs[-2:]
    if len(latest_timeouts) < 2 or job.timeouts.default == math.inf:
        return None
    inferred_timeout = float(latest_timeouts.counted.min())
    if not is_at_timeout(latest_timeouts.counted, inferred_timeout).all():
        return None
    if job.timeouts.configured:
        # Few schedulers record the time of an edit, so timeouts that have stopped are assumed to
        # predate one.
        was_edited = latest_timeouts.start[-1] < (job.edited_at or 0) <= now
        has_stopped = not len(runs[-_RECENT_TIMEOUT_RUN_COUNT:].timed_out_runs)
        if was_edited or has_stopped or is_at_timeout(inferred_timeout, job.timeouts.configured):
            return None
    is_default = job.timeouts.default and is_at_timeout(inferred_timeout, job.timeouts.default)
    return job.timeouts.default if is_default else float(f"{inferred_timeout:.2g}")


def is_timeout_raised(job: Job, runs: RunArray) -> bool:
    """Return whether the effective timeout is well above the last timed-out duration in `runs`."""
    last_timeout = runs.timed_out_runs.seconds[-1:]
    return bool(((job.timeouts.effective or 0) > _RAISED_TIMEOUT_RATIO * last_timeout + 1).any())


def is_awaiting_run_after_timeout_raise(job: Job, runs: RunArray) -> bool:
    """Return whether the last of `runs` timed out, and the timeout has been raised since."""
    return job.enabled and is_timeout_raised(job, runs[-1:])


def has_repeated_timeouts(timeout: float, runs: RunArray) -> bool:
    """Return whether at least two of the latest `runs` were terminated at `timeout`."""
    latest_runs = runs[-TIMEOUT_CHECK_RUN_COUNT:]
    return int(is_at_timeout(latest_runs.timed_out_runs.counted, timeout).sum()) >= 2


def find_near_timeout_durations(timeout: float, runs: RunArray, min_fraction: float) -> FloatArray:
    """Return the durations of the ok `runs` that reach `min_fraction` of `timeout`.

    The result is empty if any ok run exceeds `timeout`.
    """
    seconds = runs.ok_runs.seconds
    is_within_timeout = bool(seconds.max(initial=0) <= timeout)
    return seconds.compress(is_within_timeout & (seconds >= min_fraction * timeout))


def is_timeout_too_short(runs: RunArray) -> bool:
    """Return whether the last timed-out run was merely slow, and not hung.

    A run counts as hung if the latest ok runs all take under half as long.
    """
    last_timeout = runs.timed_out_runs.counted[-1:]
    ok_seconds = runs.ok_runs.seconds[-TIMEOUT_CHECK_RUN_COUNT:]
    return len(last_timeout) > 0 and not (
        len(ok_seconds) and ok_seconds.max() < last_timeout[0] / 2
    )
