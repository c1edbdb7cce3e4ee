"""The report of a study whose winner is a fork."""

import shutil
from contextlib import chdir
from xml.etree import ElementTree

import pytest

import raysearch
from raysearch._report.data import ReportData
from raysearch._report.page import write_report
from raysearch._report.series import rate_curve
from raysearch._report.summary import count_savings
from support import TOY, drive


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    with chdir(shutil.copytree(TOY, tmp_path_factory.mktemp("family") / "toy")):
        found = drive(source="forking.yml")
    write_report(found.path)
    return found


def drawn(page, selector):
    page.locator(selector).scroll_into_view_if_needed()
    return page.locator(f"{selector}.drawn")


def test_the_report_shows_the_recipe_the_tree_and_the_values_over_time(study, page):
    best, data = study.best, ReportData.read(study.path)
    page.goto((study.path / "report.html").as_uri())
    assert page.locator("#recipe th").all_inner_texts()[1:] == [
        *(str(s["step"]) for s in best.recipe),
        "Defaults",
    ]
    assert "weight_decay" in (shown := page.inner_text("#recipe table"))
    assert "start" not in shown
    for section in ("#family-0", "#course-0", "#parallel-0"):
        page.locator(section).scroll_into_view_if_needed()
        page.locator(f"{section}.drawn").wait_for()
    forks = {trial.number for trial in study.trials if trial.parent is not None}
    labels = {*map(int, page.locator("#family-0 .textpoint").all_text_contents())}
    assert labels == forks | {study.lineage(best)[0].number}
    for name in ("penalty", "weight_decay"):
        assert page.locator(f"#courses [aria-label='{name} through training']").count() == 1

    spent = sum(trial.steps - (trial.forked_at or 0) for trial in study.trials) / 20
    assert data.training_spent()[1] == count_savings(data).spent_trainings == pytest.approx(spent)
    rates = dict(rate_curve(study.records[best.number], 20))
    for stage in best.recipe:
        schedule = raysearch.Schedule(**stage["params"]["schedule"])
        assert rates[stage["step"]] == schedule.lr(stage["step"], 20)


def test_the_winner_and_the_forks_are_in_the_charts_at_the_values_that_they_had(study, page):
    page.goto((study.path / "report.html").as_uri())
    assert "raysearch export" in (top := page.inner_text("#model"))
    assert str(study.best.checkpoint) in top
    last = page.locator("#step option").count() - 1
    for index, stage in ((0, 0), (last, -1)):
        page.select_option("#step", index=index)
        traces = drawn(page, "#parameters [aria-label='penalty']").evaluate("chart => chart.data")
        by_name = {trace["name"]: trace for trace in traces}
        value = study.best.recipe[stage]["params"]["penalty"]
        assert by_name["winner"]["text"][0].endswith(f"at {value:.4g}")
        assert ("fork" in by_name) == (index == last)
    steps = [stage["step"] for stage in study.best.recipe[1:]]
    lines = drawn(page, "#curves-0").evaluate("chart => chart.layout.shapes")
    assert [line["x0"] for line in lines] == steps
    assert f"from step {steps[-1]} in the winner" in page.inner_text("#weights")

    with page.expect_download() as download:
        page.click("#curves .save")
    picture = ElementTree.parse(download.value.path()).getroot()
    assert download.value.suggested_filename == "learning-curves.svg"
    assert {"loss", "step"} <= set(picture.itertext())


def test_the_keyboard_sorts_the_table_of_trials(study, page):
    page.goto((study.path / "report.html").as_uri())
    headers = page.locator("#leaders th").all_text_contents()
    assert {"Parent", "penalty", "schedule.base_lr", "loss", "rate"} < set(headers)
    page.locator("#leaders button", has_text="Trial").focus()
    page.keyboard.press("Tab")
    for reverse in (False, True):
        page.keyboard.press("Enter")
        cells = page.locator(f"#leaders td:nth-child({headers.index('loss') + 1})")
        scores = [float(cell.get_attribute("data-key")) for cell in cells.all()]
        assert scores == sorted((trial.score for trial in study.trials), reverse=reverse)


def test_on_a_phone_a_finger_scrolls_over_the_charts_and_a_link_reaches_the_table(study, page):
    size = {"width": 390, "height": 800}
    with page.context.browser.new_context(viewport=size, has_touch=True, is_mobile=True) as context:
        phone = context.new_page()
        phone.set_default_timeout(90_000)
        phone.goto((study.path / "report.html").as_uri())
        touch = context.new_cdp_session(phone)
        for selector in ("#curves-0", "#parallel-0"):
            box, before = drawn(phone, selector).bounding_box(), phone.evaluate("scrollY")
            moves = [("Move", 20 * n) for n in range(1, 6)]
            # After a touchEnd the page would glide on, and undo the scripted click below.
            for kind, up in (("Start", 0), *moves, ("Cancel", None)):
                points = [] if up is None else [{"x": 200, "y": box["y"] + 200 - up}]
                touch.send(
                    "Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points}
                )
            phone.wait_for_function("before => scrollY > before + 40", arg=before)
        assert phone.evaluate("document.documentElement.scrollWidth") == 390
        phone.locator("nav a", has_text="All trials").dispatch_event("click")
        phone.wait_for_function(
            "document.querySelector('#leaders').getBoundingClientRect().top < 800"
        )
