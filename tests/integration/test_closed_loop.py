"""Closed-loop tuning: each printed plan is applied, and one cycle is recorded per day."""

import shutil
from datetime import date, timedelta

import pytest

from tests.helpers.cli import run_cli
from tests.helpers.mock_schedulers import apply_home23_commands


def count_adjustments_until_green(root_directory):
    adjustment_count, last_change_cycles = 0, {}
    for cycle_index in range(8):
        options = ("--as-of", date(2026, 8, 2) + timedelta(cycle_index), "--json")
        plans = run_cli("tune", root_directory, "--record", *options).json["tuning"]
        changes = [change for plan in plans.values() for change in plan["changes"]]
        assert all(
            cycle_index - last_change_cycles.get(change["job_id"], -3) >= 3 for change in changes
        )
        last_change_cycles |= {change["job_id"]: cycle_index for change in changes}
        adjustment_count += bool(changes)
        apply_home23_commands(root_directory, [change["command"] for change in changes])
        status = run_cli("status", root_directory, *options).json["status"]
        assert all(
            status[budget_name]["occupancy"] == pytest.approx(plans[budget_name]["predicted"])
            for budget_name in status
        )
    assert {budget["zone"] for budget in status.values()} == {"green"}
    return adjustment_count


def test_aug2_is_green_after_five_adjustments(aug2):
    assert count_adjustments_until_green(aug2) == 5


def test_home23_is_green_within_eight_cycles(samples, tmp_path):
    assert (
        count_adjustments_until_green(shutil.copytree(samples / "home23", tmp_path / "home23")) >= 1
    )


def test_undo_restores_occupancy(aug2):
    changes = run_cli("tune", aug2, "--json").json["tuning"]["exec"]["changes"]
    for key, expected_occupancy in (("command", 276.7), ("undo", 298.7)):
        apply_home23_commands(aug2, [change[key] for change in changes])
        assert run_cli("status", aug2, "--json").json["status"]["exec"][
            "occupancy"
        ] == pytest.approx(expected_occupancy, abs=0.02)
