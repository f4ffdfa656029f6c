"""The reports of two real installations take two minutes to read. Skipped without the samples."""

import pytest

from tests.helpers.cli import run_cli

EXPECTED_PHRASES = {
    "openclaw-drifting": ["(job-19) slowed", "30-minute timeout", "prompt cache", "April 26 to 28"],
    "openclaw-queued": ["April 21 to 25", "80 of 128", "733", "2-minute timeout", "are serial"],
}


@pytest.mark.parametrize("name", EXPECTED_PHRASES)
def test_sample_report_is_short_and_summarizes_quarter(browser, samples, tmp_path, name):
    run_cli("audit", samples / name, "--out", tmp_path)
    page = browser.new_page(viewport={"width": 1280, "height": 900})
    page.goto((tmp_path / "index.html").as_uri())
    text = page.inner_text("body")
    height = page.evaluate("document.documentElement.scrollHeight")
    page.close()
    assert len(text.split()) < 1200
    assert height < 6000
    assert [phrase for phrase in EXPECTED_PHRASES[name] if phrase not in text] == []
