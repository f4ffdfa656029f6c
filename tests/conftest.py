import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings
lazy from playwright.sync_api import sync_playwright

from cronloop.resources import DEFAULT_EXAMPLE_DIRECTORY
from tests.helpers.files import PROJECT_ROOT

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=100, database=None
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def aug2(tmp_path):
    """A writable copy of the Aug 2 example."""
    return shutil.copytree(DEFAULT_EXAMPLE_DIRECTORY, tmp_path / "copy")


@pytest.fixture(scope="session")
def samples(tmp_path_factory):
    """A copy of the sample scheduler directories, which are not part of the project."""
    source_directory = Path(
        os.environ.get("CRONLOOP_SAMPLES", PROJECT_ROOT.parent / "shared" / "samples")
    )
    if not source_directory.is_dir():
        pytest.skip(f"{source_directory} is not a directory: set CRONLOOP_SAMPLES")
    copy_directory = tmp_path_factory.mktemp("samples")
    for path in (path for path in source_directory.rglob("*") if path.is_file()):
        (copy_directory / path.relative_to(source_directory)).parent.mkdir(
            parents=True, exist_ok=True
        )
        shutil.copyfile(path, copy_directory / path.relative_to(source_directory))
    shutil.unpack_archive(copy_directory / "home23.tar.xz", copy_directory, filter="data")
    return copy_directory


@pytest.fixture(scope="session")
def browser():
    if not (chromium_path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium_path)
