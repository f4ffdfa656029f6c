"""Browser tests of the explorer, as opened by `cronloop lab`."""

import re

import pytest
from playwright.sync_api import expect

from cronloop import Audit
from cronloop.report.sockets import get_socket_parent_directory
from tests.helpers.files import write_file
from tests.helpers.jupyterlab import open_jupyterlab, run_all_cells, run_temporary_cell
from tests.helpers.times import DAY, END_TIME, HOUR, format_iso_time, generate_start_times

MAIL_JOB = "邮件 <b>mail</b>"


def generate_csv_rows():
    """Yield a log: mail fails at 18:00 for the last 10 days; backup's time doubled 20 days ago."""
    yield "job,start,seconds,status,error"
    for start in generate_start_times(40, 6 * HOUR):
        is_failure = start > END_TIME - 10 * DAY and start % DAY == 18 * HOUR
        yield (
            f"{MAIL_JOB},{format_iso_time(start)},120,error,no answer"
            if is_failure
            else f"{MAIL_JOB},{format_iso_time(start)},50,ok,"
        )
        yield f"backup,{format_iso_time(start)},{20 if start > END_TIME - 20 * DAY else 10},ok,"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    directory = tmp_path_factory.mktemp("lab")
    write_file(directory / "runs.csv", "\n".join(generate_csv_rows()))
    write_file(directory / "mine.toml", "sigmas = 2.5")
    return directory


@pytest.fixture(scope="module")
def lab_page(browser, home):
    with open_jupyterlab(browser, home, "runs.csv", "--config", "mine.toml") as page:
        yield page


@pytest.fixture
def page(lab_page):
    run_all_cells(lab_page)
    expect(locate_code_panel(lab_page)).to_contain_text("display(audit.plot())")
    expect(lab_page.locator(".cronloop-figure img")).to_have_js_property("naturalWidth", 960)
    return lab_page


def locate_code_panel(page):
    return page.locator(".cronloop-explorer pre")


def to_page_coordinates(page, x, y):
    image = page.locator(".cronloop-figure img")
    image.evaluate("image => image.decode()")
    image.scroll_into_view_if_needed()
    box = image.bounding_box()
    return box["x"] + x * box["width"], box["y"] + y * box["height"]


def compute_mark_position(mark, ax):
    x, y = (ax.transData - ax.figure.transFigure).transform((mark.x, mark.y))
    return x, 1 - y


def test_lab_opens_source_with_ipc_kernel(page, home):
    expect(page.get_by_text("The source is").last).to_contain_text(f"the config {home}/mine.toml")
    kernel = page.evaluate("jupyterapp.shell.currentWidget.sessionContext.session.kernel.id")
    (connection,) = get_socket_parent_directory().glob(f"lab-*/kernel-{kernel}.json")
    assert '"transport": "ipc"' in connection.read_text()


def test_mouse_navigates_from_overview_to_run(page, home):
    audit = Audit.open(home / "runs.csv")
    ax, cells = audit.plot().marks["cells"]
    page.mouse.click(
        *to_page_coordinates(
            page, *compute_mark_position(cells[cells.job_id == MAIL_JOB].iloc[3], ax)
        )
    )
    expect(locate_code_panel(page)).to_contain_text(f"audit.plot(job={MAIL_JOB!r})")
    expect(page.locator(".cronloop-table").last).to_contain_text(re.compile("no answer–10"))

    ax, runs = audit.plot(MAIL_JOB).marks["runs"]
    failure = runs[runs.status == "error"].iloc[0]
    page.mouse.move(*to_page_coordinates(page, *compute_mark_position(failure, ax)))
    expect(page.locator(".mark-tooltip")).to_have_text("Thu 2026-07-23 18:00:00: 120.0 s, error")

    page.mouse.down()
    page.mouse.move(*to_page_coordinates(page, *compute_mark_position(runs.iloc[-3], ax)))
    page.mouse.up()
    expect(locate_code_panel(page)).to_contain_text("period='2026-07-23 to 2026-08-02'")

    runs_table = page.locator(".cronloop-table").nth(1)
    expect(runs_table).to_contain_text("43 runs in view")
    for seconds in ("120.0", "50.0"):
        runs_table.get_by_role("button", name="seconds").click()
        expect(runs_table.locator("td").nth(1)).to_have_text(seconds)


def test_keyboard_navigates_without_triggering_jupyterlab_shortcuts(page):
    cell_types_script = (
        "jupyterapp.shell.currentWidget.model.toJSON().cells.map(cell => cell.cell_type)"
    )
    figure_widget = page.locator(".cronloop-figure")
    for key in ("m", "ArrowRight", "ArrowDown", "ArrowDown"):
        figure_widget.press(key)
    expect(page.locator(".mark-tooltip")).to_contain_text("backup, Tue 2026-06-23: 10.0 s a run")
    figure_widget.press("Enter")
    expect(locate_code_panel(page)).to_contain_text("job='backup'")
    figure_widget.press("+")
    expect(locate_code_panel(page)).to_contain_text("period=")
    expect(page.locator(".mark-tooltip")).to_contain_text("2026-06-23")
    figure_widget.press("-")
    page.get_by_label("Colour by").press("m")
    page.get_by_label("Colour by").select_option("weekday")
    expect(locate_code_panel(page)).to_contain_text("audit.plot(job='backup', by='weekday')")
    figure_widget.press("Escape")
    expect(locate_code_panel(page)).to_contain_text("audit.plot()")
    expect(page.locator(".mark-tooltip")).to_contain_text("backup, ")
    expect(page.get_by_label("Job", exact=True).locator(":checked")).to_have_text("all jobs")
    assert page.evaluate(cell_types_script) == ["markdown", "code", "markdown", "code"]


def test_slider_reruns_detection_and_invalid_period_shows_error(page):
    explorer = page.locator(".cronloop-explorer")
    expect(explorer).to_contain_text("1 got slower")
    expect(explorer).to_contain_text("Slower: backup.")
    page.get_by_role("button", name="Back out").press("Tab")
    page.keyboard.press("Enter")
    slider = page.locator(".widget-slider", has_text="lookback_days")
    expect(slider).to_be_visible()  # a hidden slider receives no key events
    for days in ("60", "45", "30", "14"):
        slider.locator(".noUi-handle").press("ArrowLeft")
        expect(locate_code_panel(page)).to_contain_text(f"audit.with_policy(lookback_days={days})")
    expect(explorer).to_contain_text("none got slower")

    page.get_by_label("Period").fill("soon")
    page.get_by_label("Period").press("Enter")
    expect(page.locator(".error-message")).to_contain_text("'soon' is not a period")
    page.get_by_label("Period").fill("2020-01")
    page.get_by_label("Period").press("Enter")
    expect(page.locator(".error-message")).to_contain_text("No run is on record in 2020-01")


def test_ctrl_s_saves_notebook(page):
    page.locator(".cronloop-figure").press("m")
    page.locator(".cronloop-figure").press("Control+s")
    page.wait_for_function("() => !jupyterapp.shell.currentWidget.model.dirty")


def test_click_on_job_row_opens_job(page):
    summary_table = page.locator(".cronloop-table").first
    expect(summary_table.locator("td").first).to_have_text(MAIL_JOB)  # it has the largest total
    summary_table.get_by_role("cell", name="backup").click()
    expect(locate_code_panel(page)).to_contain_text("audit.plot(job='backup')")


def test_saved_notebook_keeps_current_picture(page):
    page.get_by_label("Job", exact=True).select_option("backup")
    expect(locate_code_panel(page)).to_contain_text("job='backup'")
    outputs = page.evaluate(
        "jupyterapp.shell.currentWidget.model.toJSON().cells.flatMap(cell => cell.outputs ?? [])"
    )
    (svg,) = filter(None, (output.get("data", {}).get("image/svg+xml") for output in outputs))
    assert "backup" in svg
    assert "mail" not in svg
    expect(page.locator(".jp-OutputArea img:visible")).to_have_count(1)


def test_generated_code_reproduces_figure_and_rows(page):
    page.get_by_label("Job", exact=True).select_option("backup")
    expect(locate_code_panel(page)).to_contain_text("job='backup'")
    newest_start = page.locator(".cronloop-table").nth(1).locator("td").first.inner_text()
    with run_temporary_cell(page, locate_code_panel(page).inner_text()) as output:
        expect(output.locator("img")).to_be_visible()
        expect(output.locator("tbody").last.locator("tr").first).to_contain_text(newest_start)


def test_failed_open_hides_previous_audit(page):
    parameters_cell = "jupyterapp.shell.currentWidget.model.cells.get(1).sharedModel"
    original_source = page.evaluate(f"{parameters_cell}.getSource()")
    set_source = f"text => {parameters_cell}.setSource(text)"
    page.evaluate(set_source, original_source.replace("source = None", "source = 'nowhere'"))
    run_all_cells(page)
    expect(page.locator(".jp-OutputArea").get_by_text("no such file").first).to_be_visible()
    with run_temporary_cell(page, "audit.mesh") as output:
        expect(output).to_contain_text("NameError")
    page.evaluate(set_source, original_source)


def test_undershoot_matches_plot_when_delayed(browser, tmp_path):
    with open_jupyterlab(browser, tmp_path, "aug2") as page:
        filename = "02_proportional_tuning.ipynb"
        page.get_by_role("tab", name="07_explore.ipynb").wait_for()
        page.evaluate(
            """async name => {
                const path = jupyterapp.shell.currentWidget.context.path.replace(/07.*/, name);
                const opened = await jupyterapp.commands.execute('docmanager:open', {path});
                await opened.sessionContext.ready;
            }""",
            filename,
        )
        page.evaluate(
            """() => {
                const cell = jupyterapp.shell.currentWidget.model.cells.get(1).sharedModel;
                cell.setSource(cell.getSource().replace('delay = 0', 'delay = 4'));
            }"""
        )
        run_all_cells(page)
        check_code = (
            "simulation = simulate_rules(interval_jobs, delay=delay)['Kp 0.5']\n"
            "undershoot = summarize_simulation(simulation).iloc[1]\n"
            "print('cut', round(undershoot), round(255 - simulation.load.min()))"
        )
        with run_temporary_cell(page, check_code) as output:
            expect(output).to_contain_text(re.compile(r"cut (\d\d) \1"))


def test_opening_job_scrolls_figure_into_view(page):
    figure_widget = page.locator(".cronloop-figure")
    page.set_viewport_size({"width": 1400, "height": 500})
    try:
        locate_code_panel(page).evaluate("code => code.scrollIntoView()")
        expect(figure_widget).not_to_be_in_viewport()
        for key in ("ArrowRight", "ArrowDown", "ArrowDown", "Enter"):
            figure_widget.dispatch_event("keydown", {"key": key})
        expect(figure_widget).to_be_in_viewport(ratio=0.5)
    finally:
        page.set_viewport_size({"width": 1400, "height": 1500})
