import re

import msgspec
import numpy as np
import pytest

from cronloop import InputError, Policy
from cronloop.model.policy import CsvLayout
from cronloop.storage.loader import read_policy
from tests.helpers.cli import run_cli
from tests.helpers.files import PROJECT_ROOT, write_file


def test_read_policy_overrides_only_given_keys(tmp_path):
    policy = read_policy(
        write_file(tmp_path / "c.toml", "\ufeffkp = 0.3\r\n[ceilings]\r\nexec = 400\r\n")
    )
    assert (policy.kp, policy.budget("exec").setpoint, policy.budget("mesh").setpoint) == (
        0.3,
        340,
        765,
    )


@pytest.mark.parametrize(
    ("text", "expected_cause"),
    [
        ("kpp = 1", "unknown key `kpp`"),
        ("[ceilings]\nexe = 1", "unknown key `exe`"),
        ("kp = -1", "kp"),
        ("kp = nan", "kp"),
        ("kp = ", "not valid TOML"),
    ],
)
def test_read_policy_error_names_file_and_cause(tmp_path, text, expected_cause):
    with pytest.raises(InputError, match=rf"c\.toml: .*{expected_cause}"):
        read_policy(write_file(tmp_path / "c.toml", text))


def test_example_config_equals_default_policy():
    assert read_policy(PROJECT_ROOT / "data" / "cronloop.toml") == Policy()


def test_configuration_docs_list_every_key():
    documented_keys = set(
        re.findall(r"`\[?(\w+)", (PROJECT_ROOT / "docs" / "configuration.md").read_text())
    )
    assert {
        field.name
        for struct_type in (Policy, CsvLayout)
        for field in msgspec.structs.fields(struct_type)
    } <= documented_keys


def test_replace_merges_nested_settings_and_accepts_numpy_scalars():
    policy = Policy(ceilings={"exec": 400}).replace(
        ceilings={"mesh": np.int64(1000)}, kp=np.float32(0.25)
    )
    assert (policy.ceilings.exec, policy.ceilings.mesh, policy.kp) == (400, 1000, 0.25)


@pytest.mark.parametrize(
    "settings", [{"kp": -1}, {"window_days": 0.5}, {"ceilings": {"exec": 0}}, {"timezone": "x"}]
)
def test_constructor_and_replace_reject_invalid_settings(settings):
    for build_policy in (Policy, Policy().replace):
        with pytest.raises(InputError):
            build_policy(**settings)


@pytest.mark.parametrize(
    "as_of", ["9999-12-31T23:59:59-05:00", "0001-01-01T00:00:00+05:00", "soon"]
)
def test_cli_reports_error_when_as_of_is_invalid(as_of):
    result = run_cli("status", "--as-of", as_of)
    assert (result.exit_code, "as-of" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    "build_policy", [lambda: Policy(ceilings=400), lambda: Policy().replace(ceilings=400)]
)
def test_scalar_ceilings_error_includes_example(build_policy):
    with pytest.raises(InputError, match=r'\{"exec": 400\}'):
        build_policy()
