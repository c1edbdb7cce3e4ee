"""The report of a study whose winner is a fork."""

import pytest

import raysearch
from raysearch._report.data import ReportData
from raysearch._report.page import write_report
from raysearch._report.series import rate_curve
from raysearch._report.summary import count_savings
from support import drive


def test_the_report_shows_the_recipe_the_tree_and_the_values_over_time(toy, page):
    study = drive(source="forking.yml")
    best, data = study.best, ReportData.read(study.path)
    page.goto(write_report(study.path).as_uri())
    assert page.locator("#recipe th").all_inner_texts()[1:] == [str(s["step"]) for s in best.recipe]
    assert "weight_decay" in (shown := page.inner_text("#recipe table"))
    assert "start" not in shown
    for section in ("#family-0", "#course-0", "#parallel-0"):
        page.locator(section).scroll_into_view_if_needed()
        page.locator(f"{section}.drawn").wait_for()
    forks = {trial.number for trial in study.trials if trial.parent is not None}
    labels = {*map(int, page.locator("#family-0 .textpoint").all_text_contents())}
    assert labels == forks | {study._lineage(best)[0].number}
    assert {"penalty", "weight_decay"} < {*page.locator("#courses h3").all_inner_texts()}

    spent = sum(trial.steps - (trial.forked_at or 0) for trial in study.trials) / 20
    assert data.training_spent()[1] == count_savings(data).spent_trainings == pytest.approx(spent)
    rates = dict(rate_curve(study._records[best.number], 20))
    for stage in best.recipe:
        schedule = raysearch.Schedule(**stage["params"]["schedule"])
        assert rates[stage["step"]] == schedule.lr(stage["step"], 20)
