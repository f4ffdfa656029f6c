"""Benchmark of the explorer's latency in JupyterLab: python -m benchmarks.explorer

Each change is timed from the control's input until the browser has loaded the new image. `chromium`
must be on the PATH.
"""

import shutil
import statistics
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from playwright.sync_api import sync_playwright

from benchmarks.speed import write_thousand_job_source
from cronloop.resources import DEFAULT_EXAMPLE_DIRECTORY
from tests.helpers.jupyterlab import open_jupyterlab, run_all_cells
from tests.helpers.sources import build_job_entry, create_home23_source
from tests.helpers.times import generate_start_times

IMAGE_ELEMENT_JS = "document.querySelector('.cronloop-figure img')"


def write_high_frequency_source(root):
    """Write one job with 200,000 runs, of which 1% fail, and three hourly jobs."""
    rng = np.random.default_rng(0)

    def generate_runs(interval):
        start_times = generate_start_times(139, interval)
        outcomes = rng.choice([{}, {"status": "error"}], len(start_times), p=[0.99, 0.01])
        return list(
            zip(start_times, rng.lognormal(1, 0.5, len(start_times)), outcomes, strict=True)
        )

    intervals = {"a": 60, "b": 3600, "c": 3600, "d": 3600}
    jobs = [build_job_entry(name, seconds) for name, seconds in intervals.items()]
    return create_home23_source(
        root, jobs, {name: generate_runs(seconds) for name, seconds in intervals.items()}
    )


def time_image_update(page, action, *arguments, **keyword_arguments):
    old_source = page.evaluate(f"{IMAGE_ELEMENT_JS}.src")
    started_at = time.perf_counter()
    action(*arguments, **keyword_arguments)
    page.wait_for_function(
        f"old => {IMAGE_ELEMENT_JS}.src != old && {IMAGE_ELEMENT_JS}.complete", arg=old_source
    )
    return time.perf_counter() - started_at


def measure_explorer_latencies(page):
    job_dropdown = page.get_by_label("Job", exact=True)
    period_input = page.get_by_label("Period")

    def set_period(text):
        period_input.fill(text)
        period_input.press("Enter")

    latencies = {"job": [], "job period": [], "overview": [], "overview period": []}
    for index in range(1, 5):
        latencies["job"].append(time_image_update(page, job_dropdown.select_option, index=index))
        latencies["job period"] += [
            time_image_update(page, set_period, text) for text in ("2026-07", "")
        ]
        latencies["overview"].append(time_image_update(page, job_dropdown.select_option, index=0))
        for text in ("2026-07", ""):
            latencies["overview period"].append(time_image_update(page, set_period, text))
    return latencies


if __name__ == "__main__":
    with TemporaryDirectory() as directory, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        sources = {
            "the example": DEFAULT_EXAMPLE_DIRECTORY,
            "1,000 jobs": write_thousand_job_source(Path(directory, "thousand-jobs")),
            "200,000 runs of one job": write_high_frequency_source(
                Path(directory, "high-frequency")
            ),
        }
        for index, (name, source) in enumerate(sources.items()):
            with open_jupyterlab(browser, Path(directory, str(index)), source) as page:
                started_at = time.perf_counter()
                run_all_cells(page)
                page.wait_for_selector(".cronloop-figure img", timeout=300_000)
                print(f"{name}: opens in {time.perf_counter() - started_at:.1f} s")
                for change, seconds in measure_explorer_latencies(page).items():
                    median_seconds = statistics.median(seconds)
                    print(
                        f"  {change}: median {median_seconds:.2f} s, longest {max(seconds):.2f} s"
                    )
