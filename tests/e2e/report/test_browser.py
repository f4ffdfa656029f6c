import json

import pandas as pd
import pytest

from tests.helpers.jobs import SPECIAL_JOB_NAMES


@pytest.fixture
def page(browser, special_names_report):
    page, events = browser.new_page(viewport={"width": 1280, "height": 900}), []
    page.on("request", lambda request: events.append(request.url))
    for event in ("dialog", "pageerror", "console"):
        page.on(event, events.append)
    url = (special_names_report.directory / "index.html").as_uri()
    page.goto(url)
    yield page
    page.close()
    assert events == [url], "no other request, no script error and no alert"


def locate_job_column(page, column_number):
    return page.locator(f".jobs > tbody > tr:first-child > td:nth-child({column_number})")


def test_header_shows_verdict_gauges_and_overview(page):
    assert page.inner_text("h1").startswith("agentTurn is red at 615 s/hr")
    assert page.locator(".gauge").count() == 1
    overview = page.locator("header img").bounding_box()
    assert overview["width"] == page.locator("header").bounding_box()["width"] > 1000
    assert page.locator(".quarter").bounding_box()["y"] < overview["y"] < 500


def test_quarter_summary_has_five_lines(page):
    lines = page.locator(".quarter li").all_inner_texts()
    prefixes = [line.partition(":")[0] for line in lines]
    assert prefixes == ["Load", "Failures", "Incidents", "Changes", "To do"]


def test_job_names_are_escaped(page):
    assert set(SPECIAL_JOB_NAMES[:-1]) <= set(locate_job_column(page, 1).all_text_contents())
    assert page.locator("script").count() == 1


def test_enter_expands_row_to_figure_and_segments(page):
    job_rows = page.locator(".jobs > tbody").first
    assert not job_rows.locator("img").is_visible()
    job_rows.locator("button").press("Enter")
    assert job_rows.locator("img").is_visible()
    assert job_rows.locator("table td:nth-child(4)").all_inner_texts() == ["40.0", "105.0"]


def test_multi_job_item_links_to_each_job(page):
    links = page.locator(".actions > li", has_text="slowed together").locator("a").all()
    assert len(links) == len(SPECIAL_JOB_NAMES)
    for link in links:
        link.click()
        page.locator(link.get_attribute("href")).locator("img").wait_for(timeout=2000)


def test_more_button_reveals_disabled_jobs(page):
    assert page.locator(".jobs > tbody:visible").count() == len(SPECIAL_JOB_NAMES)
    page.click(".show-more")
    assert page.locator(".jobs > tbody:visible").count() == 2 * len(SPECIAL_JOB_NAMES)


def test_collapsed_commands_expand_for_printing(page):
    command = page.locator(".actions pre").first
    assert not command.is_visible()
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert command.is_visible()


def test_table_headings_contain_no_identifiers(page):
    assert [text for text in page.locator("th").all_text_contents() if "_" in text] == []


def test_dark_theme_applies_to_screen_only(page):
    background_script = "getComputedStyle(document.body).backgroundColor"
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(background_script) == "rgb(20, 24, 29)"
    page.emulate_media(media="print")
    assert page.evaluate(background_script) == "rgb(255, 255, 255)"


def test_links_resolve(page, special_names_report):
    targets = page.eval_on_selector_all(
        "a", "links => links.map(link => link.getAttribute('href'))"
    )
    assert [
        target for target in targets if target.startswith("#") and page.locator(target).count() != 1
    ] == []
    files = {path.name for path in special_names_report.directory.glob("*.csv")} | {"audit.json"}
    assert {target for target in targets if not target.startswith("#")} == files


def test_every_figure_loads_and_has_alt_text(page):
    images = page.eval_on_selector_all(
        "img", "images => images.map(i => i.naturalWidth > 0 && i.alt.length > 20)"
    )
    assert images == [True] * len(images) and len(images) > 6


def test_jobs_table_sorts_by_load(page):
    for expected in (range(100, 106), range(105, 99, -1)):
        page.locator(".jobs th", has_text="Load").press("Enter")
        assert list(map(float, locate_job_column(page, 4).all_text_contents()[:6])) == list(
            expected
        )


def test_phone_viewport_has_no_horizontal_scroll(page):
    page.set_viewport_size({"width": 360, "height": 740})
    page.locator(".jobs button").first.click()
    page.eval_on_selector_all("details", "nodes => nodes.forEach(node => node.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_schedules_sort_by_interval(page):
    shorten_script = "cell => { cell.textContent = 'every 5 minutes'; cell.dataset.order = 300 }"
    locate_job_column(page, 2).nth(3).evaluate(shorten_script)
    page.locator(".jobs th", has_text="Schedule").click()
    assert locate_job_column(page, 2).first.text_content() == "every 5 minutes"


def test_page_json_and_csv_values_match(page, special_names_report):
    fields = json.loads((special_names_report.directory / "audit.json").read_text())
    for name, columns in (("jobs", ["occupancy", "run_time"]), ("drift", ["change_pct", "added"])):
        json_values = pd.DataFrame(fields[name])[columns]
        csv_values = pd.read_csv(special_names_report.directory / f"{name}.csv")[columns]
        assert csv_values.to_numpy() == pytest.approx(json_values.to_numpy(float), nan_ok=True)
    loads = sorted((job["occupancy"] for job in fields["jobs"] if job["enabled"]), reverse=True)
    assert list(map(float, locate_job_column(page, 4).all_text_contents()[:6])) == loads
    csv_values = pd.read_csv(
        special_names_report.directory / "status.csv", index_col="category"
    ).occupancy
    gauge_values = [
        float(text.split()[0]) for text in page.locator(".gauge .value").all_text_contents()
    ]
    assert (
        list(csv_values)
        == [budget["occupancy"] for budget in fields["status"].values()]
        == [0, *gauge_values, *gauge_values]
    )


def test_tab_key_traverses_whole_page(page):
    for _ in range(80):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.textContent").startswith("The data"):
            return
    pytest.fail("the focus is trapped")


def test_overview_uses_narrow_layout_on_phone(page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.wait_for_function("() => document.querySelector('header img').naturalWidth < 450")
    assert page.locator("header img").bounding_box()["width"] <= 390


def test_space_key_sorts_verdicts_by_change(page):
    for _ in range(2):
        page.locator(".jobs th", has_text="Verdict").press(" ")
    cells = page.locator(".jobs > tbody > tr:first-child > td:last-child[data-order]").all()
    changes = [float(cell.get_attribute("data-order")) for cell in cells]
    assert changes == sorted(changes, reverse=True) != []
    assert page.locator(".jobs th[aria-sort=descending]").inner_text() == "Verdict"
