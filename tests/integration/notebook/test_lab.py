"""Tests of the notebook copies that `cronloop lab` opens."""

import shutil

from cronloop.notebook import lab
from cronloop.resources import NOTEBOOKS_DIRECTORY
from tests.helpers.files import write_file


def test_refresh_skips_edited_copies(tmp_path, monkeypatch):
    bundled_directory, copy_directory = (
        shutil.copytree(NOTEBOOKS_DIRECTORY, tmp_path / "shipped"),
        tmp_path / "copies",
    )
    monkeypatch.setattr(lab, "NOTEBOOKS_DIRECTORY", bundled_directory)
    lab.refresh_notebook_copies(copy_directory)
    edited_path, unedited_path = (
        copy_directory / "02_proportional_tuning.ipynb",
        copy_directory / "03_anti_windup.ipynb",
    )
    write_file(edited_path, edited_path.read_text().replace("kp = None", "kp = 1.5"))
    for path in bundled_directory.glob("*.ipynb"):
        write_file(path, path.read_text().replace("kp = None", "kp = 0.7"))
    assert lab.refresh_notebook_copies(copy_directory) == [edited_path.name]
    assert ("kp = 1.5" in edited_path.read_text(), "kp = 0.7" in unedited_path.read_text()) == (
        True,
        True,
    )


def test_refresh_clears_saved_output_of_unedited_copy(tmp_path):
    lab.refresh_notebook_copies(tmp_path)
    copy_path = tmp_path / "04_drift.ipynb"
    output = '{"output_type": "stream", "name": "stdout", "text": "of another source"}'
    write_file(
        copy_path, copy_path.read_text().replace('"outputs": []', f'"outputs": [{output}]', 1)
    )
    assert (lab.refresh_notebook_copies(tmp_path), "another source" in copy_path.read_text()) == (
        [],
        False,
    )
