"""Benchmark of drift detection on synthetic jobs with known changes, against two baselines.

python -m benchmarks.drift
"""

import numpy as np
import pandas as pd
import ruptures
import scipy.signal
import scipy.stats

from cronloop import Audit, Mesh
from cronloop.drift import detect
from cronloop.drift.moving_average import build_window_pair
from cronloop.drift.samples import Samples
from tests.helpers.audits import build_test_audit
from tests.helpers.jobs import build_hourly_job
from tests.helpers.times import DAY, END_TIME, generate_start_times

JOB_COUNT = 980
MULTI_STEP_CASE_COUNT = 560
PARTIAL_CHANGE_JOB_COUNT = 560
SEED = 0
NOISE_FAMILIES = ("skewed", "correlated", "weekly", "bimodal", "heavy tails", "gaps", "wandering")
CHANGE_FACTORS = {
    "step x1.25": 1.25,
    "step x1.5": 1.5,
    "step x2": 2,
    "step x0.6": 0.6,
    "ramp to x2.5": 2.5,
}
# A range, so that one of them matches cronloop's false alarm rate.
PELT_PENALTIES = (4, 9, 11, 13, 16)
FALSE_ALARM_RATES = (0.001, 0.01, 0.1)


def generate_log_noise(family, start_times, rng):
    """Generate zero-centered noise of the given `family`, in log run time."""
    day_indices = (start_times // DAY - start_times[0] // DAY).astype(int)
    sigma = rng.uniform(0.1, 0.6)
    log_noise = rng.normal(0, sigma, len(start_times))
    if family == "correlated":
        daily_levels = [0.0]
        for step in rng.normal(0, 0.08, day_indices[-1]):
            daily_levels.append(0.5 * daily_levels[-1] + step)
        return log_noise + np.array(daily_levels)[day_indices]
    if family == "wandering":  # a daily AR(1) level with a log sd of 0.2
        correlation = rng.choice([0.5, 0.7, 0.85])
        steps = rng.normal(0, 0.2, day_indices[-1] + 1)
        steps[1:] *= np.sqrt(1 - correlation**2)
        return log_noise + scipy.signal.lfilter([1], [1, -correlation], steps)[day_indices]
    if family == "bursty":  # Student's t, with slow bursts that start about once in five days
        log_noise = sigma * rng.standard_t(2.5, len(start_times)) / 1.5
        for burst_start in rng.uniform(start_times[0], start_times[-1], day_indices[-1] // 5):
            burst_end = burst_start + rng.exponential(DAY / 2)
            is_in_burst = (start_times > burst_start) & (start_times < burst_end)
            log_noise += is_in_burst * rng.exponential(1)
        return log_noise
    if family == "weekly":
        return log_noise + np.where(
            (day_indices + rng.integers(7)) % 7 < 2, rng.uniform(-0.8, 0.8), 0
        )
    if family == "bimodal":
        return log_noise / 2 + (rng.random(len(start_times)) < rng.uniform(0.1, 0.4)) * rng.uniform(
            1, 2.5
        )
    return (
        sigma * rng.standard_t(3, len(start_times)) / 1.5 if family == "heavy tails" else log_noise
    )


def generate_drift_case(index, rng, families=NOISE_FAMILIES):
    """Generate a job: steady if `index` is even, else with one change 4 to 40 days from the end."""
    family = families[index // 2 % len(families)]
    start_times = generate_start_times(rng.integers(60, 91), DAY / rng.choice([1, 2, 4, 12, 24]))
    if family == "gaps":
        start_times = start_times[
            np.isin(
                start_times // DAY // 3,
                rng.choice(np.unique(start_times // DAY // 3), 6),
                invert=True,
            )
            | (start_times == END_TIME)
        ]
    change = rng.choice(list(CHANGE_FACTORS)) if index % 2 else "none"
    onset = END_TIME - rng.uniform(10 if "ramp" in change else 4, 40) * DAY
    progress = (
        np.maximum(start_times - onset, 0) / (END_TIME - onset)
        if "ramp" in change
        else start_times > onset
    )
    seconds = (
        20
        * np.exp(generate_log_noise(family, start_times, rng))
        * (1 + (CHANGE_FACTORS.get(change, 1) - 1) * progress)
    )
    return {
        "id": f"job-{index}",
        "family": family,
        "change": change,
        "onset": onset,
        "start_times": start_times,
        "seconds": seconds,
    }


def run_pelt(case, penalty=4):
    """Run PELT on standardized daily log means, with a penalty of `penalty` times ln n."""
    daily_means = pd.Series(np.log(case["seconds"])).groupby(case["start_times"] // DAY).mean()
    values = daily_means.to_numpy()
    standardized = values / (np.median(np.abs(np.diff(values))) / 0.954)
    change_indices = ruptures.Pelt(model="l2", min_size=3, jump=1).fit_predict(
        standardized, pen=penalty * np.log(len(values))
    )[:-1]
    return daily_means, change_indices


def predict_with_pelt(case, penalty):
    """Return PELT's net direction of change, and the time of its largest step."""
    daily_means, change_indices = run_pelt(case, penalty)
    steps = np.diff(
        [segment.mean() for segment in np.split(daily_means.to_numpy(), change_indices)]
    )
    if not len(steps) or abs(steps.sum()) < np.log(1.1):
        return 0, np.nan, None
    return (
        np.sign(steps.sum()),
        daily_means.index[change_indices[np.abs(steps).argmax()]] * DAY,
        None,
    )


def compute_rank_scan(case):
    """Return the largest Mann-Whitney z-score over the splits of the days, and the split's time.

    The score is deflated by the lag-1 autocorrelation of the ranks within the two parts.
    """
    daily_means = pd.Series(np.log(case["seconds"])).groupby(case["start_times"] // DAY).mean()
    ranks = scipy.stats.zscore(scipy.stats.rankdata(daily_means))
    day_count = len(ranks)
    splits = np.arange(3, day_count - 2)
    z_scores = -ranks.cumsum()[splits - 1] / np.sqrt(splits * (day_count - splits) / day_count)
    best_index = np.abs(z_scores).argmax()
    parts = np.split(ranks, [splits[best_index]])
    residuals = np.concatenate([part - part.mean() for part in parts])
    correlation = np.clip(np.corrcoef(residuals[1:], residuals[:-1])[0, 1], 0, 0.9)
    deflation = np.sqrt((1 - correlation) / (1 + correlation))
    return z_scores[best_index] * deflation, daily_means.index[splits[best_index]] * DAY


def predict_with_rank_scan(cases, false_alarm_rate):
    """Apply the threshold that flags `false_alarm_rate` of these cases' steady jobs."""
    z_scores, onsets = np.array([compute_rank_scan(case) for case in cases]).T
    is_steady = [case["change"] == "none" for case in cases]
    threshold = np.quantile(np.abs(z_scores[is_steady]), 1 - false_alarm_rate)
    signs = np.sign(z_scores) * (np.abs(z_scores) > threshold)
    return [(sign, onset, None) for sign, onset in zip(signs, onsets, strict=True)]


def predict_with_moving_average(audit, case):
    window_pair = build_window_pair(
        Samples(case["start_times"], case["seconds"]), END_TIME, audit.policy
    )
    return (
        np.sign(window_pair.relative_change)
        if window_pair.is_outside_band(audit.policy.sigmas, audit.policy)
        else 0,
        np.nan,
        None,
    )


def predict_with_cronloop(audit, cases):
    change_points = {drift.job.id: drift.change_point for drift in audit.drift}
    return [
        (np.sign(change_point.relative_change), change_point.onset, change_point.shape)
        if (change_point := change_points[case["id"]])
        else (0, np.nan, None)
        for case in cases
    ]


def score_predictions(cases, predictions):
    table = pd.DataFrame(cases).join(
        pd.DataFrame(predictions, columns=["sign", "detected_onset", "detected_shape"])
    )
    steady = table[table.change == "none"]
    changed = table[table.change != "none"]
    is_correct = changed.sign == np.sign(changed.change.map(CHANGE_FACTORS) - 1)
    steps = changed[is_correct & changed.change.str.startswith("step")]
    ramps = changed[is_correct & changed.change.str.startswith("ramp")]
    return {
        "steady flagged": (steady.sign != 0).mean(),
        "worst family": (steady.sign != 0).groupby(steady.family).mean().max(),
        "wandering flagged": (steady.sign != 0)[steady.family == "wandering"].mean(),
        "changes detected": is_correct.mean(),
        "onset within 2 days": (
            (steps.detected_onset - steps.onset).dropna().abs() <= 2 * DAY
        ).mean(),
        "ramps classified as ramps": (ramps.detected_shape.dropna() == "ramp").mean(),
        "steps classified as steps": (steps.detected_shape.dropna() == "step").mean(),
    }


def generate_multi_step_case(index, rng):
    """Generate 180 days with up to three steps of 1.5x to 3x, at least three weeks apart.

    The last step is at least a week before the end.
    """
    start_times = generate_start_times(180, DAY / rng.choice([1, 2, 4, 12, 24]))
    step_times = np.zeros(2)
    while (np.diff(step_times) < 21 * DAY).any():
        step_times = np.sort(rng.uniform(start_times[0] + 21 * DAY, END_TIME - 7 * DAY, index % 4))
    log_durations = generate_log_noise(
        NOISE_FAMILIES[index // 4 % len(NOISE_FAMILIES)], start_times, rng
    )
    for step_time in step_times:
        log_durations += (
            (start_times > step_time) * rng.choice([-1, 1]) * np.log(rng.choice([1.5, 2, 3]))
        )
    return {
        "start_times": start_times,
        "seconds": 20 * np.exp(log_durations),
        "step_times": step_times,
    }


def detect_changes_with_cronloop(case):
    detection = detect(pd.Series(case["seconds"], pd.to_datetime(case["start_times"], unit="s")))
    return np.array([start.timestamp() for start in detection.levels.start[1:]])


def detect_changes_with_pelt(case):
    daily_means, change_indices = run_pelt(case)
    return daily_means.index[change_indices].to_numpy() * DAY


def score_multi_step_cases(multi_step_cases, detect_changes):
    """Score `detect_changes`. A step is detected if a segment starts within 3 days of it."""
    match_matrices = [
        np.abs(detect_changes(case)[:, None] - case["step_times"]) <= 3 * DAY
        for case in multi_step_cases
    ]
    is_detected = np.concatenate([matches.any(axis=0) for matches in match_matrices])
    return {
        "changes detected": is_detected.mean(),
        "false changes per job": (sum(map(len, match_matrices)) - is_detected.sum())
        / len(multi_step_cases),
    }


def score_partial_changes(rng):
    """Return the fraction flagged of hourly jobs on 4 hosts, by change and by test."""
    start_times = generate_start_times(60, DAY / 24)
    frames = []
    changes = {}
    for index in range(PARTIAL_CHANGE_JOB_COUNT):
        hosts = rng.integers(4, size=len(start_times))
        factors_by_change = {
            "8% of runs x5": np.where(rng.random(len(start_times)) < 0.08, 5, 1),
            "one host x2": np.where(hosts == 0, 2, 1),
        }
        change, factors = [("none", 1), ("none", 1), *factors_by_change.items()][index % 4]
        family = NOISE_FAMILIES[index // 4 % len(NOISE_FAMILIES)]
        seconds = 20 * np.exp(generate_log_noise(family, start_times, rng))
        seconds *= np.where(start_times > END_TIME - rng.uniform(10, 25) * DAY, factors, 1)
        changes[f"job-{index}"] = change
        columns = {"job": f"job-{index}", "start": start_times, "seconds": seconds, "host": hosts}
        frames.append(pd.DataFrame(columns))
    audit = Audit(Mesh.from_frame(pd.concat(frames)))
    tables = {
        "default": audit.detect_drift(),
        "p95": audit.detect_drift(statistic="p95"),
        "by host": audit.detect_drift(by="host"),
    }
    is_flagged = {
        name: table.onset.notna().groupby("job_id").any() for name, table in tables.items()
    }
    return pd.DataFrame(is_flagged).groupby(changes).mean()


def compare_detectors(rng, families, false_alarm_rates):
    """Return each detector's scores on new cases with the noise of `families`."""
    cases = [generate_drift_case(index, rng, families) for index in range(JOB_COUNT)]
    audit = build_test_audit(
        *((build_hourly_job(case["id"]), case["start_times"], case["seconds"]) for case in cases)
    )
    predictions = {
        f"cronloop at {rate:.1%}": predict_with_cronloop(
            audit.with_policy(false_alarm_rate=rate), cases
        )
        for rate in false_alarm_rates
    }
    flagged_fraction = score_predictions(cases, predictions["cronloop at 1.0%"])["steady flagged"]
    predictions["rank scan"] = predict_with_rank_scan(cases, flagged_fraction)
    predictions["moving average alone"] = [
        predict_with_moving_average(audit, case) for case in cases
    ]
    for penalty in PELT_PENALTIES:
        name = f"ruptures {ruptures.__version__} at {penalty} ln n"
        predictions[name] = [predict_with_pelt(case, penalty) for case in cases]
    scores = {name: score_predictions(cases, rows) for name, rows in predictions.items()}
    return pd.DataFrame(scores).T


def print_percentages(title, table):
    print(title, table.to_string(float_format="{:.1%}".format), sep="\n", flush=True)


if __name__ == "__main__":
    rng = np.random.default_rng(SEED)
    print_percentages("Seven families", compare_detectors(rng, NOISE_FAMILIES, FALSE_ALARM_RATES))
    multi_step_cases = [
        generate_multi_step_case(index, rng) for index in range(MULTI_STEP_CASE_COUNT)
    ]
    detectors = {"cronloop": detect_changes_with_cronloop, "ruptures": detect_changes_with_pelt}
    print(
        pd.DataFrame(
            {
                name: score_multi_step_cases(multi_step_cases, detect_changes)
                for name, detect_changes in detectors.items()
            }
        ).T.round(3)
    )
    print_percentages("Bursty noise", compare_detectors(rng, ["bursty"], [0.01]))
    print_percentages("Changes in some of the runs", score_partial_changes(rng))
