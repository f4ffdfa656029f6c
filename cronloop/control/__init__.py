"""The control method: zones, predictions, the controller, simulation and the retirement matrix.

Pure functions of loads and a policy, with no I/O. Read `controller.py` first.
"""

from cronloop.control.allocation import IntervalChange
from cronloop.control.cycle import BudgetCycle, Cycle
from cronloop.control.prediction import Prediction
from cronloop.control.retirement_matrix import RetirementOutcome, classify_retirement
from cronloop.control.state import ControllerState
from cronloop.control.zones import (
    BudgetStatus,
    Zone,
    classify_zone,
    list_nonempty_time_budget_names,
    select_budget_loads,
    sum_known_occupancy,
)
