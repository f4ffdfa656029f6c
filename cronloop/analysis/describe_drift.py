"""English descriptions of drift. A lower-case phrase follows a job's name, or "It"."""

import math

from cronloop.analysis import AnalysisContext
from cronloop.drift import Drift
from cronloop.drift.causes import CacheTransition, ModelSwitch
from cronloop.drift.forecast import Forecast
from cronloop.model import (
    DateFormatter,
    FloatArray,
    Load,
    Measure,
    format_amount,
    format_duration_change,
    format_load_value,
    format_number,
    format_table_number,
    format_timeout_as_limit,
    join_sentences,
    pluralize,
)


def describe_drift_result(drift: Drift, context: AnalysisContext) -> str:
    date_formatter = context.mesh.date_formatter
    if not drift.change_point:
        outlier_note = drift.outlier_day_start and (
            f"One outlier day, "
            f"{date_formatter.format_date(drift.outlier_day_start)}, does not count as drift."
        )
        return join_sentences(
            _describe_no_drift(drift, date_formatter),
            outlier_note,
            _describe_excluded_timeouts(drift),
        )
    causes = [f"It {cause.text}." for cause in drift.causes]
    return join_sentences(
        f"It {describe_drift_change(drift, date_formatter)}.",
        describe_added_load(drift, context),
        *causes,
        _describe_excluded_timeouts(drift),
    )


def describe_drift_change(drift: Drift, date_formatter: DateFormatter) -> str:
    """Describe the change in `drift`, using the segment means that its plot shows."""
    change_point = drift.change_point
    assert change_point
    mean_before = change_point.before.mean
    mean_after = change_point.current_samples.mean
    measure = drift.measure
    range_text = f"{format_duration_change(mean_before, mean_after)} a run"
    if measure.is_spending:
        old_text, new_text = (
            segment.select_spanned_runs(drift.runs).get_accuracy_prefix(measure)
            + format_amount(segment.mean, measure)
            for segment in (change_point.before, change_point.current_samples)
        )
        range_text = f"from {old_text} to {new_text} {measure.unit} a run"

    recent_mean = format_amount(change_point.after.mean, measure)
    onset = date_formatter.format_date(change_point.onset)
    if change_point.shape == "sawtooth":
        message = f"has grown {range_text} between compactions since {onset}"
    elif change_point.shape == "ramp":
        message = (
            f"has {'climbed' if mean_after > mean_before else 'fallen'} {range_text} since {onset}"
        )
    elif drift.step_segments:
        largest_step_date = date_formatter.format_date(drift.main_onset)
        message = (
            f"went {range_text} in {len(drift.step_segments)} steps, "
            f"the largest on {largest_step_date}"
        )
        intermediate_mean = drift.step_segments[0].samples.mean
        if (intermediate_mean - mean_after) * (mean_after - mean_before) > 0:
            intermediate_text = format_amount(intermediate_mean, measure)
            message = f"went {range_text}, by way of {intermediate_text} from {largest_step_date}"
    else:
        message = f"went {range_text} on {onset}"
    return (
        message
        if change_point.after is change_point.current_samples
        else f"{message}, and its latest runs average {recent_mean}"
    )


def describe_tail_increase(quantiles: FloatArray, measure: Measure) -> str:
    """Describe `quantiles`, from `find_tail_quantiles`."""
    median_text, p95_text = (
        " to ".join(format_amount(value, measure) for value in pair) for pair in quantiles
    )
    return f"grew in the tail: its median went from {median_text}, and its p95 from {p95_text}"


def describe_change_and_model(drift: Drift, date_formatter: DateFormatter) -> str:
    """Describe the change in `drift`, and any change of model that coincides with it."""
    model_changes = [cause.text for cause in drift.causes if cause.kind == "model"]
    return ", and ".join([describe_drift_change(drift, date_formatter), *model_changes])


def describe_added_load(drift: Drift, context: AnalysisContext) -> str:
    if not drift.added:
        return ""
    load_text = f"{format_load_value(abs(drift.added), drift.measure)} {drift.measure.load_unit}"
    if drift.measure == Measure.TOKENS:
        load = context.get_load(drift.job)
        cost_per_token = (load.with_measure("cost").mean_per_run or 0) / (
            load.with_measure("tokens").mean_per_run or math.inf
        )
        load_text = _format_tokens_per_day(abs(drift.added), cost_per_token)
    if drift.added > 0 and not drift.has_load_increase:
        return (
            f"At its current rate that adds {load_text}, "
            "but its load fell, since it runs less often."
        )
    return f"That adds {load_text}." if drift.added > 0 else f"In all it saves {load_text}."


def _format_tokens_per_day(tokens: float, price: float, unit_label: str = "tokens") -> str:
    """Format `tokens` per day, with their cost if the `price` per token is known."""
    cost = f" (costing {format_load_value(tokens * price, 'cost')})" if price > 0 else ""
    return f"{format_number(tokens)} {unit_label} a day{cost}"


def describe_forecast(forecast: Forecast, date_formatter: DateFormatter) -> str:
    date_text = f"about {date_formatter.format_date(forecast.expected)}"
    if forecast.reaches == "time-out":
        return f"will hit its {format_timeout_as_limit(forecast.limit)} {date_text}"
    return f"will turn {forecast.reaches} {date_text}"


def describe_model_switch(switch: ModelSwitch, date_formatter: DateFormatter) -> str:
    return (
        f"moved from the model {switch.old_model} to {switch.new_model} "
        f"on {date_formatter.format_date(switch.onset)}"
    )


def describe_cache_change(
    transition: CacheTransition, load: Load, date_formatter: DateFormatter
) -> str:
    onset = date_formatter.format_date(transition.onset)
    if not transition.is_lost:
        return f"has used its prompt cache since {onset}"
    added_tokens_per_day = (
        load.with_measure("tokens")
        .with_mean_per_run(transition.after - transition.before)
        .occupancy
        or 0
    )
    tokens_text = _format_tokens_per_day(
        added_tokens_per_day, transition.extra_cost_per_token, "more uncached tokens"
    )
    return f"reads {tokens_text} since its prompt cache was lost on {onset}"


def _describe_excluded_timeouts(drift: Drift) -> str:
    """Report the number of timeouts, which the verdict excludes because it uses only ok runs."""
    timeout_count = len(drift.failed_runs.timed_out_runs)
    if not timeout_count or drift.measure.is_spending:
        return ""
    return f"The verdict excludes {pluralize(timeout_count, 'timeout')}."


def _describe_no_drift(drift: Drift, date_formatter: DateFormatter) -> str:
    measure_label = drift.measure.label
    times = drift.samples.times
    runs_text = pluralize(len(times), "ok run")
    if len(times):
        runs_text += f" {date_formatter.format_date_range_phrase(times[0], times[-1])}"

    if drift.verdict != "steady":
        if len(set(drift.samples.day_numbers)) >= drift.policy.min_drift_days:
            return (
                f"Its {measure_label} cannot be evaluated from its {runs_text}: "
                f"too many now fail or do no work."
            )
        return f"Too little data to test its {measure_label}: {runs_text}."
    if any(segment.start > times[0] for segment in drift.segments[1:]):
        return f"Its {measure_label} shows no lasting drift, over {runs_text}."
    return f"Its {measure_label} is steady, over {runs_text}."


def format_segment_table_rows(drift: Drift, date_formatter: DateFormatter) -> list[list[str]]:
    """Return a header row, followed by one row for each segment."""
    rows = [["Segment from", "To", "Runs", f"Mean {drift.measure}", "Shape"]]
    for segment in drift.segments:
        dates = [str(date_formatter.to_date(time)) for time in (segment.start, segment.end)]
        run_count = len(segment.samples)
        rows.append(
            [
                *dates,
                f"{run_count:,}",
                format_table_number(segment.samples.mean),
                segment.shape or "–",
            ]
        )
    return rows
