"""Tests of plots with the cost measure."""

import pandas as pd
import pytest

from cronloop import Audit, InputError, Mesh
from cronloop.drift import detect
from cronloop.messages.quarter import render_quarter_summary

STARTS = pd.date_range("2026-06-01", periods=200, freq="6h")


def build_model_switch_audit(**prices):
    """Return an audit of a 1,000-token job whose last 80 runs use the large model."""
    runs = pd.DataFrame({"start": STARTS, "model": ["small"] * 120 + ["large"] * 80})
    runs = runs.assign(job="digest", seconds=5, input_tokens=1000, output_tokens=0)
    runs = pd.concat([runs, runs.assign(job="other", model="mystery")])
    price_table = {model: {"input": price, "output": price} for model, price in prices.items()}
    return Audit(Mesh.from_frame(runs)).with_policy(prices=price_table)


@pytest.mark.parametrize("price", [0.001, 1, 1000])
def test_change_point_is_independent_of_price(price):
    audit = build_model_switch_audit(small=price, large=3 * price)
    assert audit.plot("digest", measure="cost").axes[0].get_title("left") == "digest: more +200%"
    daily_cost = 4 * 1000 * 3 * price / 1e6
    assert daily_cost < audit.plot(measure="cost").axes[0].get_ylim()[1] < 1.1 * daily_cost
    (block,) = render_quarter_summary(audit.agenda)
    assert block.lines[3].endswith("cost rose in digest.")


def test_detect_finds_change_point_in_tiny_values():
    assert detect(pd.Series([1e-6] * 120 + [3e-6] * 80, STARTS)).change_pct == pytest.approx(200)


def test_unpriced_runs_are_not_shown_as_free():
    audit = build_model_switch_audit(small=1)
    note = audit.plot(measure="cost").texts[0].get_text()
    assert note.startswith("The bars lack 80 ok runs with no cost on record, of digest.")
    title = audit.plot("digest", measure="cost").axes[0].get_title("left")
    assert title == "digest: unknown in 80 ok runs"
    with pytest.raises(InputError, match=r"under \[prices\]"):
        audit.plot("other", measure="cost")
