"""One study of a known function, in which one label is markup and makes its trials fail."""

import csv
import io
import json
import shutil
import subprocess
import sys
from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

import raysearch
from raysearch._report import pictures
from raysearch._report.data import ReportData
from raysearch._report.page import write_report
from raysearch._report.series import rate_curve
from raysearch._report.shell import shell_command
from raysearch._report.spaces import Spaces
from raysearch._report.summary import count_savings
from raysearch._space.loading import load_space
from raysearch._study.results.table import write_csv
from raysearch._study.trial import Report, TrialRecord
from support import TOY, drive

MARKUP = "<b>x</b></script><img src=x onerror=alert(1)>"
LABELS = f"['{MARKUP}', '=<i>y</i>', plain]"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    with chdir(shutil.copytree(TOY, tmp_path_factory.mktemp("report") / "toy")):
        found = drive(f"params.label={{choice: {LABELS}}}", source="bowl.yml")
    write_report(found.path)
    return found


def test_the_report_in_a_browser(study, page, tmp_path):
    page.goto((study.path / "report.html").as_uri())
    assert page.inner_text("h1").startswith(f"Winner: trial {study.best.number}, with loss")
    assert "Not confirmed" in page.inner_text("#tiles")
    with page.expect_download() as download:
        page.click("text=Download winner.yml")
    download.value.save_as(tmp_path / "winner.yml")
    assert load_space(tmp_path / "winner.yml").defaults == study.best.params

    failed = sum(trial.state == "failed" for trial in study.trials)
    (cause,) = page.locator("#failures summary").all_inner_texts()
    assert cause.startswith(f"{failed} failed ValueError: {MARKUP} at ")

    for section in (
        "#progress",
        "#curves",
        "#parameters div:has(> [aria-label='label'])",
        "#parallel",
    ):
        page.locator(section).scroll_into_view_if_needed()
        page.locator(f"{section} .drawn").wait_for()
    assert page.locator("#progress .point").count() == len(study.trials) - failed
    assert "=<i>y</i>" in page.locator("#parameters .xtick").all_text_contents()
    assert page.locator("body img").count() == 0


def test_markup_in_any_name_stays_text(toy, page):
    metric, name, kind = "<i>m</i>&amp;", "<i>p</i>&lt;", "<i>AP</i> of <!--"
    Path("run.sh").write_text(f"""echo '{{"{metric}": '$1', "{kind}": 1}}'""")
    space = {
        "command": ["sh", "run.sh", "${params.x}", "${args}"],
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
    assert page.locator("#advice li, .bars").count() == 0
    assert not (toy / "<i>study" / "narrowed.yml").exists()
    assert page.locator("i:not(:empty)").count() == 0


def test_the_narrowed_space_loads_and_begins_at_the_winner(painted):
    space = load_space(painted().path / "narrowed.yml")
    assert space.defaults == painted().best.params
    assert space.tree["loss"]["fit"].high > 10
    assert (space.tree["loss"]["idle"].low, space.tree["loss"]["idle"].high) == (0.1, 10)


def test_a_range_is_widened_only_as_far_as_the_trainable_takes(study):
    data = ReportData.read(study.path)
    spaces, (decay, depth) = (
        Spaces(data, data.winner),
        (data.tree[n] for n in ("decay", "depth")),
    )
    assert not spaces.allows(decay, replace(decay, low=0.5))
    assert spaces.allows(depth, replace(depth, low=0.5))


def test_savings_count_the_steps_that_stopped_trials_did_not_make(study):
    savings, pruned = (
        count_savings(ReportData.read(study.path)),
        [t for t in study.trials if t.state == "pruned"],
    )
    assert savings.stopped == len(pruned) > 0
    assert savings.saved_trainings == pytest.approx(sum(1 - t.steps / 3 for t in pruned))


def test_the_time_saved_leaves_out_the_start_of_the_code(study):
    def timed(record):
        reports = (replace(r, seconds=100 if r.step == 1 else 2) for r in record.reports)
        return replace(record, reports=tuple(reports))

    data = ReportData.read(study.path)
    savings = count_savings(SimpleNamespace(study=data.study, records=[*map(timed, data.records)]))
    assert savings.saved_s == pytest.approx(2 * 3 * savings.saved_trainings)


def test_csv_keeps_a_formula_as_text(study):
    write_csv(study.to_dict(), text := io.StringIO())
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


def drawn(page, selector):
    """Scroll to a chart, and return the traces that Plotly has drawn in it."""
    page.locator(selector).scroll_into_view_if_needed()
    return page.locator(f"{selector}.drawn").evaluate("chart => chart.data")


def ys(traces):
    return sorted(y for trace in traces for y in trace["y"] if y is not None)


def test_what_the_loss_weights_did(painted, page):
    study = painted()
    page.goto((study.path / "report.html").as_uri())
    fit, idle = page.locator("#weights li").all_inner_texts()
    assert "More of it lowers train/fit. It matters for error." in fit
    assert "More of it" not in idle
    assert "It matters" not in idle
    curves = {trace["name"]: trace for trace in drawn(page, "#terms [aria-label='train/fit']")}
    assert curves["defaults"]["y"][-2] == pytest.approx(1 / 4)
    assert curves["winner"]["y"][-2] == pytest.approx(
        1 / 4 / study.best.params["loss"]["fit"], 1e-4
    )
    page.select_option("#step", index=0)
    weights = [trial.params["loss"]["fit"] for trial in study.trials]
    assert ys(drawn(page, "#weight-0")) == pytest.approx(sorted(1 / w for w in weights), 1e-4)
    axes = page.locator("#together option:checked").all_text_contents()
    assert axes == ["loss.fit", "size"]
    assert len(drawn(page, "#together-0")[0]["x"]) == len(study.trials)


def test_any_metric_is_drawn_and_no_axis_mixes_steps(painted, page):
    study = painted()
    page.goto((study.path / "report.html").as_uri())
    complete = [trial for trial in study.trials if trial.state == "complete"]
    page.select_option("#step", index=0)
    first = [record.reports[0].metrics["error"] for record in study.records]
    assert ys(drawn(page, "#against-0")) == pytest.approx(sorted(first), 1e-4)
    page.select_option("#step", f"step 4 ({len(complete)} trials)")
    for metric in ("cost", "seconds_per_step", "error"):
        page.select_option("#metric", metric)
        final = pytest.approx(sorted(trial.metrics[metric] for trial in complete), 1e-4)
        assert ys(drawn(page, "#against-0")) == final
    assert ys(drawn(page, "#progress-0")[2:]) == final


def test_pictures_through_training(painted, page):
    study = painted()
    page.goto((study.path / "report.html").as_uri())

    def shown():
        return [image.get_attribute("alt") for image in page.locator("img:visible").all()]

    assert shown()[:2] == [f"flat of trial {n} at step 4" for n in (study.best.number, 0)]
    assert (
        f"error {study.best.score:.4g} at step 4" in page.locator("figcaption").first.inner_text()
    )
    page.select_option("#picture-name", "plain")
    page.fill("#picture-step", "1")
    assert len(shown()) == 4
    assert all(alt.startswith("plain") and alt.endswith("step 2") for alt in shown())


def test_many_pictures_are_thinned_but_keep_the_first_and_the_last(painted, monkeypatch):
    monkeypatch.setattr(pictures, "_FRAMES_IN_ALL", 1)
    gallery = pictures.choose_pictures(ReportData.read(painted().path))
    assert [[*reel.frames] for reel in gallery.reels["flat"][:2]] == [[1, 3, 4]] * 2


def test_the_front_and_the_constraints(painted, page):
    study = painted("metric={error: min, cost: min}", "mode=null", "constraints.cost.max=3")
    page.goto((study.path / "report.html").as_uri())
    numbers = [str(trial.number) for trial in study.front]
    assert page.locator("#front td:first-child").all_inner_texts() == numbers
    assert sorted(drawn(page, "#front .chart")[0]["text"]) == sorted(numbers)
    assert "0.1 to 10, so better values may lie beyond it. Try 0.1 to" in page.inner_text("#advice")
    assert "cost <= 3" in page.inner_text("#constraints")


def test_the_nearest_trial_is_shown_if_none_meets_the_constraints(painted, page):
    study = painted("constraints.cost.max=0.5", "budget.trials=4")
    page.goto((study.path / "report.html").as_uri())
    assert f"The nearest is trial {study.nearest.number}" in page.inner_text("h1")
    assert page.locator("#answer th.winner").first.inner_text() == "Nearest"


def test_an_open_report_renews_itself_and_keeps_the_place(toy, page):
    drive(source="painter.yml", reports=12)
    page.goto(write_report(Path("out"), running=True).as_uri())
    page.select_option("#metric", "cost")
    page.locator("#parameters").evaluate("section => section.scrollIntoView()")
    top = page.locator("#parameters").bounding_box()["y"]
    drive(source="painter.yml")
    write_report(Path("out"))
    page.locator("#top", has_text="20 trials").wait_for()
    page.wait_for_load_state()
    assert "still running" not in page.inner_text("#top")
    assert page.locator("#metric option:checked").text_content() == "cost"
    assert page.locator("#parameters").bounding_box()["y"] == pytest.approx(top, abs=2)


def test_the_shell_command_repeats_the_winner_and_hides_keys(toy, page, monkeypatch):
    monkeypatch.setenv("API_KEY", "hunter2")
    Path("run.sh").write_text('echo "loss: $1"; printf "%s|" "$@" > "$4/words"')
    words = ["${params.x}", "${params.text}", "key ${envvar:API_KEY}", "${trial_dir}"]
    space = {
        "command": ["sh", "run.sh", *words],
        "metric": "loss",
        "mode": "min",
        "budget": {"trials": 2},
        "params": {"x": {"uniform": [0, 1]}, "text": "it's $(exit 1) `a`"},
    }
    Path("s.yml").write_text(json.dumps(space))
    best = drive(source="s.yml").best
    report = write_report(Path("out"))
    assert "hunter2" not in report.read_text()
    page.goto(report.as_uri())
    subprocess.run(page.inner_text("#shell"), shell=True, check=True, cwd="/")
    output = f"rerun-trial-{best.number:04d}"
    expected = f"{best.params['x']}|it's $(exit 1) `a`|key hunter2|{output}|"
    assert Path(output, "words").read_text() == expected


@pytest.mark.parametrize("keys", [{"config": "base.json"}, {}])
def test_a_command_that_reads_a_file_of_parameters_leaves_the_study_alone(toy, keys):
    Path("base.json").write_text('{"x": 1, "out": "."}')
    Path("run.py").write_text(
        "import json, sys\n"
        "given = json.load(open(sys.argv[1]))\n"
        "print('loss:', given['x'])\n"
        "print(given['x'], file=open(given['out'] + '/runs', 'a'))\n"
    )
    space = {
        "command": [sys.executable, "run.py", "${config}" if keys else "${args_json_file}"],
        "metric": "loss",
        "mode": "min",
        "budget": {"trials": 1},
        "params": {"x": {"uniform": [0, 1]}, "out": "${trial_dir}"},
    }
    Path("s.yml").write_text(json.dumps(space | keys))
    data = ReportData.read(drive(source="s.yml").path)
    text = shell_command(data, data.winner.record).text
    subprocess.run(text, shell=True, check=True, cwd="/")
    for folder in ("rerun-trial-0000", "out/trials/trial-0000/files"):
        assert Path(folder, "runs").read_text() == f"{data.study.best.params['x']}\n"


def test_trials_of_an_earlier_problem_are_listed_but_not_drawn(toy, page):
    drive("budget.trials=3", source="painter.yml")
    Path("painter.py").write_text(f"{Path('painter.py').read_text()}\nEDITED = True\n")
    drive("budget.trials=3", source="painter.yml")
    page.goto(write_report(Path("out")).as_uri())
    assert "3 trials of an earlier problem" in page.inner_text("#top")
    assert page.locator("#leaders td", has_text="earlier problem").count() == 3
    assert len(drawn(page, "#progress-0")[1]["x"]) + len(ys(drawn(page, "#progress-0")[2:])) == 3
