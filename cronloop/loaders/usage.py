"""Normalization of the token counts that each scheduler logs, to the fields of a run record.

A record's usage has four parts: uncached input, cache reads, cache writes and output. They are
stored as `tokens` (the sum), `fresh_tokens` (uncached input and cache writes), `cache_write_tokens`
and `output_tokens`.
"""

from typing import NamedTuple

import numpy as np

from cronloop.model import BoolArray, FloatArray, TokenBasis


class LoggedUsage[Count = float | None](NamedTuple):
    """The token counts of one run as logged, or an array of each for many runs."""

    input: Count
    output: Count
    total: Count
    cache_read: Count
    cache_write: Count
    reasoning: Count
    # Whether `input` is the whole prompt by the log's convention, if the total does not decide it.
    includes_cache: Count
    basis: Count


NO_USAGE = LoggedUsage[float | None]._make([None] * 6 + [False, TokenBasis.WHOLE])


def normalize_usage(usage: LoggedUsage[FloatArray]) -> tuple[dict[str, FloatArray], BoolArray]:
    """Convert logged token counts to the usage fields of run records.

    Parameters
    ----------
    usage : LoggedUsage of ndarray
        The counts of each run. NaN and negative counts are missing.

    Returns
    -------
    fields : dict of str to ndarray
        By record field. A run of 0 tokens has only missing values, and `cache_write_tokens` is NaN
        if the cache split is not logged.
    is_contradictory : ndarray of bool
        Whether the parts exceed the logged total. `tokens` is then their sum.
    """
    counts: FloatArray = np.array(usage[:6])
    counts[counts < 0] = np.nan
    input_tokens, output, total, cache_read, cache_write, _ = counts
    _, known_output, _, known_read, known_write, reasoning = np.nan_to_num(counts)
    total[total == 0] = np.nan
    cache_tokens = known_read + known_write
    is_whole_prompt = usage.includes_cache > 0

    # The part of the total beyond the input and the output is the cache, the reasoning or both.
    excess = total - input_tokens - known_output
    has_separate_cache = (excess == cache_tokens) | (excess == cache_tokens + reasoning)
    includes_cache = (input_tokens >= cache_tokens) & (
        (excess < cache_tokens) | (~has_separate_cache & (is_whole_prompt | (excess == reasoning)))
    )
    logged_prompt = input_tokens + cache_tokens * ~includes_cache
    prompt = np.where(np.isnan(input_tokens), total - output, logged_prompt)
    remainder = total - prompt - known_output

    # Where the whole prompt is known, the remainder is reasoning. Otherwise it may be cached input.
    has_split = ~np.isnan(cache_read) | ~np.isnan(cache_write)
    has_separate_reasoning = (reasoning > known_output) | (remainder >= reasoning)
    extra_output = np.fmax(
        reasoning * has_separate_reasoning, remainder * (has_split | is_whole_prompt)
    )
    parts_sum = prompt + known_output + extra_output
    tokens = np.fmax(total, parts_sum)
    fields = {
        "tokens": tokens,
        "output_tokens": output + extra_output,
        "fresh_tokens": np.where(
            has_split | (usage.basis == TokenBasis.LAST_CALL), prompt - known_read, np.nan
        ),
        "cache_write_tokens": np.where(has_split, known_write, np.nan),
    }
    fields = {name: np.where(tokens > 0, values, np.nan) for name, values in fields.items()}
    return fields | {"token_basis": usage.basis}, parts_sum > total
