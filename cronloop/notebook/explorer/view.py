"""The explorer's current view, and the Python code that reproduces it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import pandas as pd

from cronloop.audit import Audit
from cronloop.model import Measure
from cronloop.plots.scatter import bin_column
from cronloop.plots.style import SvgFigure
from cronloop.tables.bill import aggregate_usage
from cronloop.tables.columns import index_by_job_label
from cronloop.tables.group_drift import build_group_drift_table
from cronloop.tables.runs import by_message, mask_message_variables

_LEADING_COLUMNS = ("start", "seconds", "status", "weekday")
_HIDDEN_COLUMNS = ("job_id", "name", "counted", "token_basis", "scheduled")
_SUMMARY_COLUMNS = ["runs", "failure_rate", "median", "p95", "total"]
_ALL_YEARS = "2000 to 2100"
_detect_drift = lru_cache(maxsize=6)(Audit.detect_drift)  # it does not depend on the period


@dataclass(frozen=True)
class ExplorerView:
    """An audit and the keyword arguments of the calls that produce the view."""

    audit: Audit
    policy_overrides: dict[str, Any]  # for the `with_policy` call that produced `audit`
    run_filters: dict[str, Any]  # for both `audit.runs` and `audit.plot`
    plot_options: dict[str, Any]  # for `audit.plot` only
    measure: Measure
    statistic: str
    status: str  # if not empty, the run tables have only this status
    message_text: str  # likewise, the text that a run's message must contain

    @cached_property
    def figure(self) -> SvgFigure:
        figure = self.audit.plot(**self.run_filters, **self.plot_options)
        assert isinstance(figure, SvgFigure)
        return figure

    @cached_property
    def period_runs(self) -> pd.DataFrame:
        """The runs of the job and period in view."""
        return self.audit.runs(**self.run_filters)

    @cached_property
    def runs(self) -> pd.DataFrame:
        """Those of `period_runs` that pass the status and message filters, in local time."""
        runs = self.period_runs
        if self.status:
            runs = runs[runs.status == self.status]
        if self.message_text:
            runs = runs[runs.message.str.contains(self.message_text, case=False, regex=False)]
        return runs.assign(start=runs.start.dt.tz_convert(self.audit.mesh.timezone))

    def build_summary_table(self) -> pd.DataFrame:
        """Return the statistics and verdict of each job, or of each colour group of one job."""
        context = self.audit.context
        by = self.plot_options.get("by")
        runs = self.period_runs
        if by:  # a verdict needs the job's whole history, so the groups are formed on that
            job_runs = self.audit.runs(self.run_filters["job"])
            job_runs["group"] = bin_column(
                mask_message_variables(job_runs) if by == "message" else job_runs[by]
            )
            runs = job_runs[job_runs.start.between(runs.start.min(), runs.start.max())]
            drift_table = build_group_drift_table(
                context, job_runs, self.measure, self.statistic, "group"
            ).droplevel("job_id")
        else:
            drift_table = _detect_drift(self.audit, self.measure, self.statistic)
        bill = aggregate_usage(runs, context, "group" if by else "job_id", self.measure)
        table = bill[_SUMMARY_COLUMNS].assign(verdict=drift_table.verdict.reindex(bill.index))
        return table.rename_axis(f"{by}_own" if by in table else by or "job_id")

    @cached_property
    def columns(self) -> list[str]:
        other_columns = [
            name
            for name in list_populated_columns(self.runs)
            if name not in _LEADING_COLUMNS + _HIDDEN_COLUMNS
        ]
        return [*_LEADING_COLUMNS, *other_columns]

    @cached_property
    def messages(self) -> pd.DataFrame:
        return by_message(self.runs)

    def build_runs_table(self) -> pd.DataFrame:
        """Return the displayed columns of the runs, newest first."""
        runs = self.runs.iloc[::-1]
        if self.run_filters["job"]:
            return runs[self.columns]
        return index_by_job_label(runs, self.audit.mesh)[self.columns].reset_index()

    def generate_code(self, runs_sort: str, messages_sort: str) -> Iterator[str]:
        """Yield lines of Python that reproduce the view, with the tables' sort expressions."""
        yield "from cronloop.notebook import by_message, by_name"
        variable = "tried" if self.policy_overrides else "audit"
        if self.policy_overrides:
            yield f"tried = audit.with_policy({_format_kwargs(self.policy_overrides)})"
        yield f"display({variable}.plot({_format_kwargs(self.run_filters | self.plot_options)}))"
        period_text = _format_kwargs(
            {"period": self.run_filters["period"] or _ALL_YEARS, "measure": self.measure}
        )
        yield f"bill = {variable}.bill({period_text})"
        drift_options = {
            "measure": self.measure,
            "statistic": self.statistic,
            "by": self.plot_options.get("by"),
        }
        yield f"verdicts = {variable}.detect_drift({_format_kwargs(drift_options)})"
        yield f"runs = {variable}.runs({_format_kwargs(self.run_filters)})"
        if self.status:
            yield f"runs = runs[runs.status == {self.status!r}]"
        if self.message_text:
            arguments = f"{self.message_text!r}, case=False, regex=False"
            yield f"runs = runs[runs.message.str.contains({arguments})]"
        yield "runs['start'] = runs.start.dt.tz_convert(audit.mesh.timezone)"
        if len(self.messages):
            yield f"display(by_message(runs){messages_sort})"
        yield f"columns = {self.columns}"
        runs_expression = "runs" if self.run_filters["job"] else "by_name(runs, audit)"
        yield f"{runs_expression}[columns].iloc[::-1]{runs_sort}"


def list_populated_columns(runs: pd.DataFrame) -> list[str]:
    """Return the columns of `runs` that have a value; `quiet` counts only if it is ever true."""
    names = list(runs.dropna(axis="columns", how="all").columns)
    return [name for name in names if name != "quiet" or runs.quiet.any()]


def _format_kwargs(arguments: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in arguments.items() if value is not None)
