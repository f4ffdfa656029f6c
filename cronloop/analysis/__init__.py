"""Analysis of a mesh under a policy: its loads and status, as they are or with jobs edited."""

from cronloop.analysis.context import AnalysisContext
from cronloop.analysis.what_if import (
    JobNames,
    apply_what_if,
    compute_budget_saving,
    compute_job_saving,
    compute_max_saving_to_setpoint_ratio,
    repair_job,
)
