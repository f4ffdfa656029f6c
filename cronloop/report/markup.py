"""The report's HTML building blocks: sections, images, job links and sparklines."""

import base64
import hashlib
from dataclasses import dataclass

import numpy as np
from markupsafe import Markup

from cronloop.messages.html import render_element
from cronloop.model import FloatArray, Job, RunArray
from cronloop.plots.style import SvgFigure, build_alt_text

SVG_MIME_TYPE = "image/svg+xml"
_RESPONSIVE_FIGURE_TEMPLATE = Markup(
    '<picture class="chart overview"><source media="screen and (max-width: 44rem)" srcset="{}">'
    '<img alt="{}" src="{}"></picture>'
)
_SPARKLINE_HEIGHT = 20  # in viewBox units
_FAILURE_TICK_HEIGHT = 4
_SPARKLINE_TEMPLATE = Markup(
    '<svg class="sparkline" viewBox="-1 -1 {} 24" preserveAspectRatio="none" role="img" '
    'aria-label="{}"><path class="ok" d="{}"/><path class="failed" d="{}"/></svg>'
)


@dataclass(frozen=True)
class ReportSection:
    """A page section. If `summary` is set, it replaces `html` until the section is expanded."""

    title: str
    html: Markup
    summary: Markup | None = None


def _build_data_uri(mime_type: str, content: bytes) -> str:
    return f"data:{mime_type};base64,{base64.b64encode(content).decode()}"


def render_image(mime_type: str, content: bytes, alt_text: str) -> Markup:
    data_uri = _build_data_uri(mime_type, content)
    return Markup('<div class="chart"><img alt="{}" src="{}"></div>').format(alt_text, data_uri)


def render_responsive_figure(figure: SvgFigure) -> Markup:
    """Return an overview `figure` as a picture that a phone shows in the narrow layout."""
    narrow_uri, wide_uri = (
        _build_data_uri(SVG_MIME_TYPE, variant.to_svg().encode())
        for variant in (figure.build_narrow_figure(), figure)
    )
    return _RESPONSIVE_FIGURE_TEMPLATE.format(narrow_uri, build_alt_text(figure), wide_uri)


def render_figure(figure: SvgFigure) -> Markup:
    return render_image(SVG_MIME_TYPE, figure.to_svg().encode(), build_alt_text(figure))


def build_job_anchor(job: Job) -> str:
    return f"job-{hashlib.sha256(job.id.encode()).hexdigest()[:12]}"


def render_job_link(job: Job, text: str = "") -> Markup:
    """Return a link to the row of `job` in the jobs table."""
    return render_element("a", text or job.label, href=f"#{build_job_anchor(job)}")


def render_sparkline(runs: RunArray, day_starts: FloatArray) -> Markup:
    """Return an SVG of the daily mean ok run time, scaled from 0, with ticks on failure days.

    It does not use Matplotlib, because a page may contain a thousand sparklines.
    """
    if not len(runs):
        return Markup()
    ok_runs = runs.ok_runs
    days, day_indices = np.unique(
        day_starts.searchsorted(ok_runs.start, "right") - 1, return_inverse=True
    )
    means = np.bincount(day_indices, ok_runs.counted) / np.bincount(day_indices)
    heights = (_SPARKLINE_HEIGHT - _FAILURE_TICK_HEIGHT) * (1 - means / (means.max(initial=0) or 1))
    points = " ".join(map("{:.0f},{:.1f}".format, days.tolist(), heights.tolist(), strict=True))

    failure_days = np.unique(day_starts.searchsorted(runs.start[runs.is_failed], "right") - 1)
    ticks = "".join(
        f"M{day:.0f},{_SPARKLINE_HEIGHT + 2}v-{_FAILURE_TICK_HEIGHT}" for day in failure_days
    )
    label = f"Run time by day, with failures on {len(failure_days)} of them"
    return _SPARKLINE_TEMPLATE.format(len(day_starts), label, points and f"M{points}h0", ticks)
