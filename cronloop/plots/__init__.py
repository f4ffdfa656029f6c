"""Figures shared by the notebooks, and helpers that apply cronloop's style to any figure."""

from cronloop.plots.budgets import gauges, loops
from cronloop.plots.comparison import waterfall
from cronloop.plots.drift import detail
from cronloop.plots.overview import overview
from cronloop.plots.style import legend_below, short, time_axis, zone_lines
