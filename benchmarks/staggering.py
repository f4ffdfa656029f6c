"""Benchmark of staggering on seeded meshes, against random offsets and the optimum.

python -m benchmarks.staggering
"""

import time
from collections import Counter
from dataclasses import dataclass
from itertools import permutations

import numpy as np
import pandas as pd
from scipy.optimize import Bounds, LinearConstraint, milp

from cronloop import Policy
from tests.helpers.audits import build_test_audit
from tests.helpers.jobs import build_cron_job, compute_job_due_times
from tests.helpers.times import DAY

MESH_COUNT = 100
MAX_SHIFT_MINUTES = 30
JOB_COUNT_RANGES = {"small": (4, 10), "large": (20, 60), "60": (60, 60), "600": (600, 600)}
HOUR_PATTERNS = [range(24), range(0, 24, 2), range(0, 24, 6), [3], [3], [8], [8], [8, 20]]


@dataclass
class DailyJobSpec:
    """A job that starts at `minute` of each of `hours`, every day."""

    minute: int
    hours: list[int]
    seconds: int
    is_pinned: bool

    @property
    def allowed_shifts(self):
        last_start_minute = 60 * max(self.hours) + self.minute
        return range(
            1 if self.is_pinned else min(MAX_SHIFT_MINUTES + 1, 24 * 60 - last_start_minute)
        )

    def compute_start_times(self, shift):
        return 60 * (60 * np.array(self.hours) + self.minute + shift)

    def count_active_runs(self, shift):
        """Return the number of the job's active runs in each five-second slot of the day."""
        slots = (
            (self.compute_start_times(shift)[:, None] + np.arange(0, self.seconds, 5)) % DAY // 5
        )
        return np.bincount(slots.ravel(), minlength=DAY // 5)


def generate_daily_jobs(size, rng):
    """Generate jobs that mostly start on the hour and take 5 s to 25 minutes. 10% are pinned."""
    return [
        DailyJobSpec(
            int(rng.choice([0, 5, 10, 15, 30], p=[0.6, 0.1, 0.05, 0.1, 0.15])),
            list(HOUR_PATTERNS[rng.integers(len(HOUR_PATTERNS))]),
            5 * int(np.clip(rng.lognormal(np.log(24 if size == "small" else 10), 1.1), 1, 300)),
            rng.random() < 0.1,
        )
        for _ in range(rng.integers(*JOB_COUNT_RANGES[size], endpoint=True))
    ]


def compute_daily_overlap(jobs, shifts):
    active_counts = sum(
        job.count_active_runs(shift) for job, shift in zip(jobs, shifts, strict=True)
    )
    return 5 * np.maximum(active_counts - 1, 0).sum()


def build_staggering_audit(jobs):
    exprs = [f"{job.minute} {','.join(map(str, job.hours))} * * *" for job in jobs]
    entries = [build_cron_job(str(index), expr) for index, expr in enumerate(exprs)]
    series = [
        (entry, compute_job_due_times(entry), job.seconds)
        for entry, job in zip(entries, jobs, strict=True)
    ]
    policy = Policy(
        ceilings={"exec": 1e6, "mesh": 1e6},
        pinned=[str(index) for index, job in enumerate(jobs) if job.is_pinned],
    )
    return build_test_audit(*series, policy=policy)


def time_staggering(size, seed):
    audit = build_staggering_audit(generate_daily_jobs(size, np.random.default_rng(seed)))
    assert audit.cycle
    started_at = time.perf_counter()
    assert audit.agenda.spread.overlap_before
    return time.perf_counter() - started_at


def compute_cronloop_shifts(jobs):
    minutes_by_job = {
        move.job.id: move.minutes for move in build_staggering_audit(jobs).agenda.spread.moves
    }
    return [minutes_by_job.get(str(index), 0) for index in range(len(jobs))]


def compute_optimal_shifts(jobs):
    """Compute the optimal shifts under cronloop's constraints, by integer programming.

    There is one binary variable for each job and shift. For each distinct pattern of slot coverage,
    one more variable counts the active runs beyond the first.
    """
    job_indices, shift = np.array(
        [(index, shift) for index, job in enumerate(jobs) for shift in job.allowed_shifts]
    ).T
    coverage = np.array(
        [
            jobs[index].count_active_runs(minutes)
            for index, minutes in zip(job_indices, shift, strict=True)
        ],
        np.int8,
    ).T
    pattern_counts = Counter(
        row.tobytes() for row in coverage if len(set(job_indices[row > 0])) > 1
    )
    slot_patterns = np.array([np.frombuffer(row, np.int8) for row in pattern_counts])

    def build_choice_constraint(rows, lower_bound, upper_bound):
        return LinearConstraint(
            np.pad(np.atleast_2d(rows), [(0, 0), (0, len(pattern_counts))]),
            lower_bound,
            upper_bound,
        )

    constraints = [LinearConstraint(np.hstack([slot_patterns, -np.eye(len(pattern_counts))]), ub=1)]
    constraints += [
        build_choice_constraint(job_indices == index, 1, 1) for index in range(len(jobs))
    ]
    infrequent_indices = [index for index, job in enumerate(jobs) if len(job.hours) <= 4]
    for first, second in permutations(infrequent_indices, 2):
        leads = (
            jobs[second].compute_start_times(0)[:, None]
            + np.array([0, DAY])[:, None, None]
            - jobs[first].compute_start_times(0)
        )
        margin = max(leads[leads > 0].min() - jobs[first].seconds, 0) / 60
        constraints.append(
            build_choice_constraint(shift * (job_indices == first), -np.inf, margin / 2)
        )
    cost = np.append(0 * shift, 5 * np.array([*pattern_counts.values()]))
    is_choice_variable = np.arange(len(shift) + len(pattern_counts)) < len(shift)
    solution = milp(
        cost,
        constraints=constraints,
        integrality=is_choice_variable,
        bounds=Bounds(0, np.inf),
        options={"time_limit": 60},
    )
    return shift[solution.x[: len(shift)] > 0.5]


def evaluate_staggering_methods(size, seed):
    rng = np.random.default_rng(seed)
    jobs = generate_daily_jobs(size, rng)
    if not (initial_overlap := compute_daily_overlap(jobs, [0] * len(jobs))):
        return
    shifts_by_method = {
        "cronloop": compute_cronloop_shifts(jobs),
        "random offsets": [rng.choice(job.allowed_shifts) for job in jobs],
    }
    if size == "small":
        shifts_by_method["optimum"] = compute_optimal_shifts(jobs)
    for method, shifts in shifts_by_method.items():
        removed_fraction = 1 - compute_daily_overlap(jobs, shifts) / initial_overlap
        moved_fraction = np.count_nonzero(shifts) / len(jobs)
        yield {
            "mesh_size": size,
            "seed": seed,
            "method": method,
            "overlap removed": removed_fraction,
            "jobs moved": moved_fraction,
        }


if __name__ == "__main__":
    rows = pd.DataFrame(
        [
            row
            for size in ("small", "large")
            for seed in range(MESH_COUNT)
            for row in evaluate_staggering_methods(size, seed)
        ]
    )
    print(
        rows.groupby(["mesh_size", "method"], sort=False)[["overlap removed", "jobs moved"]]
        .mean()
        .round(3)
    )
    small_results = rows.query("mesh_size == 'small'").pivot(
        index="seed", columns="method", values="overlap removed"
    )
    fraction_of_optimum = (small_results.cronloop / small_results.optimum).dropna()
    print(
        f"Of what the optimum removes: {fraction_of_optimum.mean():.1%} on average, "
        f"and {fraction_of_optimum.min():.1%} at worst."
    )
    print(
        f"At least 90% of it on {(fraction_of_optimum >= 0.9).sum()} "
        f"of {len(fraction_of_optimum)} meshes."
    )
    small_mesh_seconds = np.median([time_staggering("60", seed) for seed in range(9)])
    large_mesh_seconds = np.median([time_staggering("600", seed) for seed in range(9)])
    print(
        f"60 jobs take {small_mesh_seconds:.2f} s, and 600 take "
        f"{large_mesh_seconds:.2f} s: {large_mesh_seconds / small_mesh_seconds:.1f}x"
    )
