"""The end of a study in the terminal, and what a paper needs."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import raysearch
from raysearch._driver.backend import Place
from raysearch._driver.guards.last_checks import refuse_empty_search
from raysearch._driver.slots.pool import SlotPool
from raysearch._driver.slots.resources import SlotPlan
from raysearch._export.commands import run_evaluate
from raysearch._report import paper
from raysearch._terminal.outcome import print_outcome
from raysearch._terminal.summary import about_test_data, headline, print_study
from support import drive, driver_of

pytestmark = pytest.mark.usefixtures("toy")

FUNCTION = """
import random
import raysearch

def fit(config):
    noise = random.gauss(0, 0.01)
    raysearch.report({"val_loss": config["x"] + noise, "test_loss_%&": 2 * config["x"]})
"""


def printed(capsys, study, printer=print_outcome):
    capsys.readouterr()
    printer(study)
    return capsys.readouterr().out.splitlines()


def function(*overrides):
    Path("fit.py").write_text(FUNCTION)
    params = {"x": {"choice": [1, 2], "default": 2}, "epochs": "${steps}", "run": "seed-${seed}"}
    keys = {"trainable": "fit.py:fit", "metric": "val_loss", "mode": "min", "steps": 1}
    search = {"sampler": "grid", "seed": 7}
    Path("s.yml").write_text(json.dumps(keys | {"params": params, "search": search}))
    return drive(*overrides, source="s.yml")


def test_the_outcome_fits_one_screen_and_gives_each_stage_of_a_recipe(capsys):
    study = drive(source="forking.yml")
    lines = printed(capsys, study)
    assert len(lines) <= 24
    assert max(len(line) for line in lines if "raysearch " not in line) <= 80
    assert lines[1].startswith(f"Winner: trial {study.best.number}, with loss")
    assert "That is a gain of" in " ".join(lines)
    (row,) = [line.split() for line in lines if line.startswith("weight_decay")]
    assert row[1:] == ["0.1", *(f"{s['params']['weight_decay']:.4g}" for s in study.best.recipe)]
    assert [line.split("raysearch ")[1].split()[0] for line in lines[-4:]] == [
        *("show", "confirm", "export", "ui")
    ]
    assert "seconds_per_step" not in " ".join(lines)
    assert "delay (fixed)" not in " ".join(printed(capsys, study, print_study))


def test_many_long_names_are_cut_to_the_screen(capsys):
    names = [f"params.{'long_' * 20}{n}={{uniform: [0, 1], default: 0}}" for n in range(30)]
    study = function(*names, "search.sampler=random", "budget.trials=6")
    lines = printed(capsys, study)
    assert len(lines) <= 24
    assert max(len(line) for line in lines if "raysearch " not in line) <= 80
    assert any(line.startswith("and ") and line.endswith(" more") for line in lines)


def test_a_search_whose_promoted_trials_all_failed_is_an_error():
    faults = ("params.fault={choice: [raise], default: none}", "params.fault_at=10")
    assert headline(drive(*faults)).endswith("No other trial reached full length.")
    with pytest.raises(raysearch.StudyError, match=r"failed after being promoted.*on purpose"):
        refuse_empty_search((driver := driver_of(*faults)).store, driver.scheduler, driver.failures)


def test_json_gives_the_values_of_macros():
    assert function().to_dict()["trials"][0]["params"] == {"x": 2, "epochs": 1, "run": "seed-7"}


def test_a_test_metric_stands_beside_the_score_unless_the_search_went_by_it():
    assert about_test_data(function())[0].endswith("test_loss_%& 2 against 4.")
    Path("out").rename("fair")
    assert about_test_data(function("metric=test_loss_%&")) == []


def test_what_evaluate_gave_on_unseen_data_is_remembered():
    for name in ("seen", "unseen"):
        Path(name).write_text(name)
    study = drive("budget.trials=1", "params.data=seen")
    run_evaluate(Path("out"), [], "validation", as_json=True)
    assert about_test_data(study) == []
    run_evaluate(Path("out"), ["params.data=unseen"], None, as_json=True)
    assert f"loss on params.data=unseen {study.best.score:.4g}" in about_test_data(study)[0]


def test_the_table_for_a_paper():
    study = function("search.confirm=3")
    row = study.to_dict()["finalists"][0]
    mean, std = f"{row['mean']:.4g}", f"{row['std']:.2g}"
    assert paper.markdown(study).splitlines()[:3] == [
        r"| Configuration | val\_loss | test\_loss\_%\& | Runs |",
        "| --- | ---: | ---: | ---: |",
        f"| Trial 1 | {mean} ± {std} | 2 ± 0 | 3 |",
    ]
    latex = paper.latex(study)
    assert r"Configuration & val\_loss & test\_loss\_\%\& & Runs \\" in latex
    assert rf"Trial 1 & {mean} $\pm$ {std} & 2 $\pm$ 0 & 3 \\" in latex
    assert latex.isascii()


def test_the_commit_is_recorded_and_untracked_source_is_not_clean():
    def git(*words):
        who = ["-c", "user.name=a", "-c", "user.email=a@example.org", "-c", "commit.gpgsign=false"]
        return subprocess.check_output(["git", *who, *words], text=True).strip()

    assert drive("budget.trials=1", "steps=2").commits == []
    git("init", "-q")
    git("add", "line.py")
    git("commit", "-qm", "first")
    first = {"commit": git("rev-parse", "HEAD"), "clean": False}
    assert drive("budget.trials=2", "steps=2").commits == [first]
    git("add", "noise.py")
    git("commit", "-qm", "second")
    assert drive("budget.trials=2", "steps=2").commits == [first]  # nothing was trained
    study = drive("budget.trials=3", "steps=2")
    assert study.commits == [first, {"commit": git("rev-parse", "HEAD"), "clean": True}]
    assert f"{first['commit'][:12]} (with uncommitted changes), then" in paper.facts(study)[1]


def test_trials_that_share_a_gpu_hold_one_device():
    pool = SlotPool(SlotPlan(3, 1, 0.5), lambda *_: None, lambda _: None)
    pool.fill()
    for number, gpu in enumerate("001"):
        pool.started(f"slot-{number}", Place("node", gpu))
    assert pool.devices == ("GPU", 2)


def test_device_hours_are_counted_and_kept():
    keys = {"command": [sys.executable, "-c", "import time; time.sleep(1.2); print('loss: 1')"]}
    keys |= {"metric": "loss", "mode": "min", "params": {}}
    first = drive(source=keys | {"budget": {"trials": 1}})
    assert 0 < first.device_hours["CPU core"] * 3600 <= first.notes["seconds"]
    assert drive(source=keys | {"budget": {"trials": 1}}).device_hours == first.device_hours
