"""One study of a known function, in which one label is markup and makes its trials fail."""

import csv
import io
import json
import shutil
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

import pytest

import raysearch
from raysearch._report.data import Facts
from raysearch._report.page import write_report
from raysearch._report.rates import rate_curve
from raysearch._report.spaces import Spaces
from raysearch._report.summary import count_savings
from raysearch._space.space import load_space
from raysearch._study.table import write_csv
from raysearch._study.trial import Report, TrialRecord
from support import TOY, browser_page, drive

MARKUP = "<b>x</b></script><img src=x onerror=alert(1)>"
LABELS = f"['{MARKUP}', '=<i>y</i>', plain]"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    with chdir(shutil.copytree(TOY, tmp_path_factory.mktemp("report") / "toy")):
        found = drive(f"params.label={{choice: {LABELS}}}", source="bowl.yml")
    write_report(found.path)
    return found


@pytest.fixture(scope="module")
def browser():
    with browser_page() as page:
        troubles = []
        for event in ("pageerror", "dialog", "requestfailed"):
            page.on(event, lambda what: troubles.append(what))
        yield page, troubles


@pytest.fixture
def page(browser):
    yield browser[0]
    assert browser[1] == []


def test_the_report_in_a_browser(study, page, tmp_path):
    page.goto((study.path / "report.html").as_uri())
    assert page.inner_text("h1").startswith(f"Winner: trial {study.best.number}, with loss")
    assert "Not confirmed" in page.inner_text("#answer")
    with page.expect_download() as download:
        page.click("text=Download winner.yml")
    download.value.save_as(tmp_path / "winner.yml")
    assert load_space(tmp_path / "winner.yml").defaults == study.best.params

    failed = sum(trial.state == "failed" for trial in study.trials)
    (cause,) = page.locator("#failures summary").all_inner_texts()
    assert cause.startswith(f"{failed} failed ValueError: {MARKUP} at ")

    for section in ("#progress", "#curves", "#parameters > div > :last-child", "#parallel"):
        page.locator(section).scroll_into_view_if_needed()
        page.locator(f"{section} .drawn").wait_for()
    assert page.locator("#progress .point").count() == len(study.trials) - failed
    assert "=<i>y</i>" in page.locator("#parameters .xtick").all_text_contents()
    assert page.locator("body img").count() == 0


def test_markup_in_any_name_stays_text(toy, page):
    metric, name, kind = "<i>m</i>&amp;", "<i>p</i>&lt;", "<i>AP</i> of <!--"
    Path("run.sh").write_text(f"""echo '{{"{metric}": '$1', "{kind}": 1}}'""")
    space = {
        "command": ["sh", "run.sh", "${params.x}"],
        "metric": metric,
        "mode": "min",
        "budget": {"trials": 4},
        "params": {"x": {"uniform": [0, 1]}, name: {"choice": ["<i>a</i>", "<br>"]}},
    }
    Path("s.yml").write_text(json.dumps(space))
    drive(source="s.yml")
    page.goto(write_report(Path("out").rename(toy / "<i>study")).as_uri())
    assert page.title() == "<i>study: raysearch report"
    assert {metric, name, kind} <= {*page.locator("#answer td").all_inner_texts()}
    for section in ("#progress", "#parallel"):
        page.locator(section).scroll_into_view_if_needed()
        page.locator(f"{section} .drawn").wait_for()
    assert metric in page.locator("#progress text").all_text_contents()
    assert {name, "<i>a</i>", "<br>"} <= {*page.locator("#parallel text").all_text_contents()}
    assert page.locator("i:not(:empty)").count() == 0


def test_the_narrowed_space_loads_and_begins_at_the_winner(study):
    space = load_space(study.path / "narrowed.yml")
    assert space.defaults == study.best.params
    assert space.tree["decay"].low >= 1


def test_a_range_is_widened_only_as_far_as_the_trainable_takes(study):
    facts = Facts(study.path)
    spaces, (decay, depth) = (
        Spaces(facts, facts.winner),
        (facts.tree[n] for n in ("decay", "depth")),
    )
    assert not spaces.allows(decay, replace(decay, low=0.5))
    assert spaces.allows(depth, replace(depth, low=0.5))


def test_savings_count_the_steps_that_stopped_trials_did_not_make(study):
    savings, pruned = (
        count_savings(Facts(study.path)),
        [t for t in study.trials if t.state == "pruned"],
    )
    assert savings.stopped == len(pruned) > 0
    assert savings.saved_trainings == pytest.approx(sum(1 - t.steps / 3 for t in pruned))


def test_csv_keeps_a_formula_as_text(study):
    write_csv(study, text := io.StringIO())
    rows = list(csv.DictReader(io.StringIO(text.getvalue())))
    assert [float(row["params.lr"]) for row in rows] == [t.params["lr"] for t in study.trials]
    assert {"'=<i>y</i>", MARKUP} <= {row["params.label"] for row in rows}


def test_a_study_with_no_winner_yet_has_a_report(toy):
    drive(source="bowl.yml", reports=2)
    assert "No trial has reached full length" in write_report(Path("out")).read_text()


def test_a_schedule_is_drawn_to_its_end_only_if_the_optimiser_followed_it():
    block = {"policy": "poly", "base_lr": 0.1, "power": 1}

    def curve(rate):
        report = Report(step=2, metrics={}, curves={"lr": [(0, 0.1), (1, rate)]})
        trial = TrialRecord(
            number=0, params={"schedule": block}, seed=0, target=2, reports=(report,)
        )
        return rate_curve(trial, 10)

    assert curve(0.09)[-1] == (9, raysearch.Schedule(**block).lr(9, 10))
    assert curve(0.05) == [(0, 0.1), (1, 0.05)]
