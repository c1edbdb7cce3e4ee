"""A leaderboard holds one problem: whole studies that are run again after an edit."""

import logging
import shutil
import tarfile
from pathlib import Path

import pytest

import raysearch
from raysearch import Study
from raysearch._space.loading import load_space
from support import ROOT, drive

TRAIN = """
import json

def train(config):
    offset = json.load(open("config.json"))["offset"] + {"easy": 0, "hard": 10}[config["dataset"]]
    return offset + config["lr"]
"""
SPACE = """
trainable: train.py:train
budget: {trials: 3}
params: {lr: {uniform: [0, 1], default: 0.5}, dataset: easy, workers: 1}
"""


@pytest.fixture(autouse=True)
def _project(toy, caplog):
    caplog.set_level(logging.INFO, "raysearch")
    Path("train.py").write_text(TRAIN)
    Path("space.yml").write_text(SPACE)
    Path("config.json").write_text('{"offset": 0}')


def tune(*overrides, source="space.yml", **options):
    return drive(*overrides, source=source, **options)


def edit(name, old, new):
    text = Path(name).read_text()
    assert old in text
    Path(name).write_text(text.replace(old, new))


def competing(study):
    return [trial.number for trial in study.trials if trial.competes]


def contents():
    return {path: path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("change", "line"),
    [
        (("space.yml", "easy", "hard"), "params.dataset was easy and is now hard"),
        (("config.json", "0", "10"), "config.json has changed"),
        (("train.py", "return offset", "return 10 + offset"), "train.py has changed"),
    ],
)
def test_after_a_change_no_earlier_trial_wins_or_counts(change, line, caplog):
    tune()
    edit(*change)
    study = tune()
    assert f"{line}, so " in caplog.text
    assert competing(study) == [3, 4, 5]
    assert (study.baseline.number, study.baseline.score) == (3, 10.5)
    assert study.best.score >= 10
    assert Study(study).to_optuna().best_value == study.best.score
    assert tune().to_dict() == study.to_dict() == raysearch.load("out").to_dict()

    edit(change[0], change[2], change[1])
    assert competing(study := tune()) == [0, 1, 2]
    assert len(study.trials) == 6


def test_a_programs_arguments_belong_to_the_problem():
    Path("run.py").write_text("import sys\nprint('loss:', len(sys.argv) + float(sys.argv[-1][4:]))")
    keys = {"budget": {"trials": 2}, "params": {"x": {"uniform": [0, 1]}}}
    drive(source=load_space({"command": "python run.py", **keys}))
    study = drive(source=load_space({"command": "python run.py --hard", **keys}))
    assert competing(study) == [2, 3]
    assert study.best.score >= 3


def test_fixing_a_searched_parameter_keeps_the_trials_that_had_that_value():
    grid = ("search.sampler=grid", "budget.trials=9", "params.lr={choice: [0.1, 0.2]}")
    first = tune(*grid, "params.dataset={choice: [easy, hard]}")
    hard = [trial.number for trial in first.trials if trial.params["dataset"] == "hard"]
    for keep_scores in (False, True):
        study = tune(*grid, "params.dataset=hard", keep_scores=keep_scores)
        assert (competing(study), len(study.trials), study.best.score) == (hard, 4, 10.1)
    assert competing(tune(*grid, "params.dataset={choice: [easy, hard]}")) == [0, 1, 2, 3]


def test_a_searched_file_voids_only_the_trials_that_read_it():
    shutil.copy("config.json", "other.json")
    edit("train.py", '"config.json"', 'config["file"]')
    grid = ("search.sampler=grid", "params.lr=0", "params.file={choice: [config.json, other.json]}")
    tune(*grid)
    edit("other.json", "0", "-1")
    study = tune(*grid)
    scores = {trial.params["file"]: trial.score for trial in study.trials if trial.competes}
    assert (scores, len(study.trials)) == ({"config.json": 0, "other.json": -1}, 3)


def test_keep_scores_beforehand_runs_nothing_again():
    first = tune()
    edit("train.py", "import json", "import json, os")
    for keep_scores in (True, False):
        study = tune("params.workers=8", keep_scores=keep_scores)
        assert [t.score for t in study.trials] == [t.score for t in first.trials]
        assert (competing(study), study.baseline.number) == ([0, 1, 2], 0)


def test_keep_scores_afterwards_undoes_the_last_change_only():
    tune("budget.trials=1")
    tune("budget.trials=1", "params.dataset=hard")
    edit("train.py", "import json", "import json, os")
    assert competing(tune("budget.trials=1", "params.dataset=hard")) == [2]
    for _ in range(2):
        assert competing(tune("budget.trials=1", "params.dataset=hard", keep_scores=True)) == [1, 2]


@pytest.mark.parametrize("retry", [False, True])
def test_a_budget_is_not_spent_twice_unasked(retry):
    tune(reports=None if retry else 2)
    edit("train.py", "import json", "import json, os")
    before = contents()
    with pytest.raises(raysearch.InputError, match=r"train\.py has changed.*--keep-scores.*--out"):
        tune(retry=retry)
    assert contents() == before
    assert competing(tune(retry=retry, keep_scores=True)) == [0, 1, 2]


@pytest.mark.parametrize("retry", [False, True])
def test_a_study_with_no_score_just_continues(retry):
    assert tune("params.dataset=esay", "budget.trials=2").best is None
    study = tune("budget.trials=2", retry=retry)
    assert competing(study) == ([0, 1] if retry else [2, 3])
    assert study.baseline.score == 0.5


def test_the_time_of_earlier_trials_is_not_spent():
    tune()
    Path("out/.notes.json.copy").unlink()
    edit("out/notes.json", '"seconds": ', '"seconds": 9999')
    assert len(tune("params.dataset=hard", "budget.time=10m").trials) == 6


def test_for_a_class_the_problem_is_its_code_and_its_score_version(monkeypatch):
    short = ("steps=2", "budget.trials=1")
    drive(*short)
    assert competing(drive(*short, "params.noise=2", "budget.trials=2")) == [0, 1]
    Path("noise.py").write_text(Path("noise.py").read_text() + "\nCHANGED = True\n")
    assert competing(drive(*short)) == [2]
    monkeypatch.setattr(raysearch.Trainable, "score_version", 2)
    assert competing(drive(*short)) == [3]


def test_an_edited_cell_is_another_problem():
    def study_of(function):
        params = {"lr": {"grid_search": [1, 2]}}
        return drive(source=load_space({"trainable": function, "params": params}))

    def train(config):
        return config["lr"]

    assert study_of(train).best.score == 1
    assert len(study_of(train).trials) == 2

    def train(config):
        return 100 + config["lr"]

    assert study_of(train).best.score == 101


def test_a_lost_history_costs_no_trial():
    tune()
    Path("out/.problems.json.copy").unlink()
    Path("out/problems.json").write_bytes(bytes(100))
    assert competing(tune()) == [0, 1, 2]


def test_trials_of_format_1_count_unless_their_source_or_values_differ():
    with tarfile.open(ROOT / "tests/formats/1-own-code.tar.xz") as archive:
        archive.extractall(filter="data")
    Path("program").rename("out")
    source, before = Path("run.py").read_text(), raysearch.load("out")
    with pytest.raises(raysearch.InputError, match=r"params\.x is no longer searched"):
        tune("params.x=0.123", source="program.yml")
    Path("run.py").write_text(f"{source}\nimport os\n")
    with pytest.raises(raysearch.InputError, match=r"unfinished: run\.py has changed"):
        tune(source="program.yml")
    Path("run.py").write_text(f"{source}\n# A comment\n")
    assert competing(tune(source="program.yml"))[: len(before.trials)] == competing(before) != []
