"""The cost of runs: as logged, or else computed from token counts and configured prices."""

from collections.abc import Mapping, Sequence

import numpy as np

from cronloop.model.policy import Price
from cronloop.model.run_array import BoolArray, FloatArray, RunArray

_DEFAULT_CACHE_WRITE_FACTOR = 1.25  # of the input price, as at Anthropic and OpenAI


def find_price_name(model: str, provider: str, prices: Mapping[str, Price]) -> str | None:
    """Return the key of `prices` that applies to `model` at `provider`, in any letter case.

    That is the longest key that is a suffix of "provider/model". If `provider` is empty, a key may
    also add a provider to `model`, unless several do.
    """
    path = f"/{provider}/{model}".casefold()
    names = [name for name in prices if path.endswith(f"/{name}".casefold())]
    if names or provider:
        return max(names, key=len, default=None)
    names = [name for name in prices if name.casefold().endswith(path[1:])]
    return names[0] if len(names) == 1 else None


def build_price_table(
    models: Sequence[str], providers: Sequence[str], prices: Mapping[str, Price]
) -> FloatArray:
    """Build the table of per-token prices, indexed by model code and provider code.

    Parameters
    ----------
    models, providers : sequence of str
        The names, in code order.
    prices : mapping of str to Price
        The prices per million tokens, by model name.

    Returns
    -------
    ndarray of shape (len(models) + 1, len(providers) + 1, 4)
        The price of one token of uncached input, of a cache read, of a cache write and of output,
        or NaN if there is none. The code -1 (not logged) selects the last entry of an axis.
    """
    table = np.full((len(models) + 1, len(providers) + 1, 4), np.nan)
    for model_code, model in enumerate(models):
        for provider_code, provider in enumerate([*providers, ""]):
            if name := find_price_name(model, provider, prices):
                price = prices[name]
                default_write_price = _DEFAULT_CACHE_WRITE_FACTOR * price.input
                table[model_code, provider_code] = (
                    price.input,
                    price.input if price.cached is None else price.cached,
                    default_write_price if price.cache_write is None else price.cache_write,
                    price.output,
                )
    table /= 1e6
    return table


def compute_run_costs(
    records: RunArray, unit_prices: FloatArray, is_charged: BoolArray
) -> FloatArray:
    """Compute the cost of each record, preferring the logged cost.

    Parameters
    ----------
    records : RunArray
        The records to price. A prompt with no logged cache split is all uncached input.
    unit_prices : ndarray of shape (len(records), 4)
        Each record's entry of `build_price_table`.
    is_charged : ndarray of bool
        Whether any run of each record's model has a logged cost.

    Returns
    -------
    ndarray of float
        NaN if no cost is logged and the price or the output token count is unknown. A logged 0
        counts only beside the tokens of a model that is neither priced nor charged, as a local one.
    """
    # One typed variable for each step. mypy infers an argument again for each overload that it
    # tries, so it takes over a minute when these expressions are nested in np.vecdot.
    output_tokens: FloatArray = records.rows["output_tokens"]
    logged_writes: FloatArray = records.rows["cache_write_tokens"]
    logged_fresh: FloatArray = records.rows["fresh_tokens"]
    logged_costs: FloatArray = records.rows["cost"]
    prompt_tokens = records.tokens - output_tokens
    fresh_tokens = np.where(logged_writes >= 0, np.fmin(logged_fresh, prompt_tokens), prompt_tokens)
    cache_writes = np.nan_to_num(logged_writes)
    token_counts: FloatArray = np.column_stack(
        [fresh_tokens - cache_writes, prompt_tokens - fresh_tokens, cache_writes, output_tokens]
    )
    computed_costs: FloatArray = np.vecdot(token_counts, unit_prices)
    is_free = (logged_costs == 0) & (records.tokens > 0) & np.isnan(unit_prices[:, 0]) & ~is_charged
    return np.where(records.has_logged_cost | is_free, logged_costs, computed_costs)
