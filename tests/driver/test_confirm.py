"""`raysearch confirm`, with the real session, record and main loop, but no Ray and no MLflow."""

import json
import statistics
import sys
from contextlib import closing
from pathlib import Path
from unittest import mock

import pytest
from typer.testing import CliRunner

import raysearch
from raysearch import _launch
from raysearch._commands.cli import app
from raysearch._search.schedulers.plan import plan_search
from raysearch._space.loading import load_space
from raysearch._study.results.study import read_study
from raysearch._terminal.plan import print_plan
from support import Killed, MortalBackend, drive

SCORE = """
import random

def score(x, fold, seed, step):
    "The first fold favours x = 0, and the mean over five favours x = 1."
    with open(LOG, "a") as file:
        print(x, fold, seed, step, file=file)
    if fold == 99:
        raise ValueError("there is no such fold")
    folds = [[1.0, 1.1, 1.3, 9.0, 3.0], *[[2.0, 1.5, 2.1, 9.0, 3.0]] * 4]
    return folds[fold][x] + random.Random(f"{x} {seed}").gauss(0, 0.001) + 1 / step
"""
CLASS = """
import raysearch

class Folds(raysearch.Trainable):
    class Params(raysearch.Params):
        x: int = 4
        fold: int = 0

    def reset(self, params, seed):
        self.params, self.seed, self.done = params, seed, 0

    def step(self, step):
        self.done += 1

    def evaluate(self):
        return {"loss": score(self.params.x, self.params.fold, self.seed, self.done)}

    def state_dict(self):
        return {"done": self.done}

    def load_state_dict(self, state):
        self.done = state["done"]

def fit(config):
    seed = random.random()
    for step in (1, 2):
        raysearch.report({"loss": score(config["x"], config["fold"], seed, step)})
"""
PROGRAM = """
import sys
given = {name[2:]: int(value) for name, value in (word.split("=") for word in sys.argv[1:])}
for step in (1, 2):
    print("loss:", score(given["x"], given["fold"], given.get("seed", 0), step), flush=True)
"""


@pytest.fixture(autouse=True)
def without_ray(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "raysearch._ray.backend.ray_backend", lambda space, job, *_: closing(MortalBackend(job))
    )
    monkeypatch.setattr("raysearch._session.displays.Tracker", lambda *_: mock.Mock(run_ids={}))
    monkeypatch.setattr("raysearch._session.displays.LiveReport", mock.Mock())
    monkeypatch.setattr(_launch, "_leave_report", lambda folder: None)
    monkeypatch.setenv("FOLDS_LOG", str(tmp_path / "log"))
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")


def search(kind, *overrides):
    start = f"import os\nLOG = os.environ['FOLDS_LOG']\n{SCORE}"
    Path("folds.py").write_text(start + (PROGRAM if "program" in kind else CLASS))
    code = {"trainable": f"folds.py:{'Folds' if kind == 'class' else 'fit'}"}
    params = {"x": {"choice": [0, 1, 2, 3, 4], "default": 4}, "fold": 0}
    if "program" in kind:
        code = {"command": [sys.executable, "folds.py", "${args}"]}
        params |= {"seed": "${seed}"} if kind == "program" else {}
    keys = {"metric": "loss", "mode": "min", "steps": 2, "params": params}
    grid = {"sampler": "grid", "early_stopping": False}
    Path("s.yml").write_text(json.dumps(code | keys | {"search": grid}))
    return drive(*overrides, source="s.yml")


def confirm(*words, study="out"):
    result = CliRunner().invoke(app, ["confirm", study, *words], catch_exceptions=False)
    return json.loads(result.stdout) if "--json" in words else " ".join(result.stdout.split())


def by_x(study, result):
    return {study.trials[row["trial"]].params["x"]: row for row in result["rows"]}


def steps_logged():
    return len(Path("../log").read_text().splitlines())


@pytest.mark.parametrize("kind", ["class", "program"])
def test_five_folds_and_then_three_seeds_with_a_kill_in_each(kind):
    study = search(kind)
    assert study.best.params["x"] == 0
    for words in (["--over", "fold=0,1,2,3,4"], ["--seeds", "3"]):
        with mock.patch.object(MortalBackend, "left", 7), pytest.raises(Killed):
            confirm(*words)
        assert raysearch.load("out").to_dict()["verdict"] is None
        result = confirm(*words, "--json")
        rows, after = by_x(study, result), raysearch.load("out")
        assert after.best.number == result["winner"] == result["rows"][0]["trial"]
        assert result["beyond_noise"]
        assert rows[4]["mean"] == pytest.approx(3.5, abs=0.01)
        assert rows[4]["std"] == statistics.stdev(rows[4]["scores"])
        if "--over" in words:
            assert after.best.params == study.best.params | {"x": 1}
            assert rows[1]["scores"] == pytest.approx([1.6, 2, 2, 2, 2], abs=0.01)
            assert {run.params["fold"] for run in after.confirmations} == {0, 1, 2, 3, 4}
        else:
            assert after.best.params["x"] == 0
            assert [len(rows[x]["scores"]) for x in (0, 1, 2, 4)] == [3, 2, 2, 3]
            assert [rows[x]["dropped"] for x in (0, 1, 2, 4)] == [False, True, True, False]
    assert {run.state for run in after.confirmations} == {"complete"}
    extra_runs = 2 + (kind == "program")  # one for each kill, and one that asks for the flags
    made = steps_logged()
    assert made <= 2 * (len(after.trials) + len(after.confirmations) + extra_runs)
    assert "Cost: nothing" in confirm("--seeds", "3")
    assert drive(source="s.yml").to_dict() == after.to_dict()
    assert steps_logged() == made


def test_it_says_its_cost_first_and_leaves_the_budget_and_the_clock_alone():
    first = search("class", "budget={trainings: 4}")
    assert "Cost: up to 6 full trainings" in confirm("--top", "1", "--dry-run")
    assert not raysearch.load("out").confirmations
    confirm("--top", "1")
    assert read_study("out").notes["seconds"] == first.notes["seconds"]
    extended = search("class", "budget={trainings: 5}")
    assert (len(extended.trials), extended.to_dict()["verdict"]) == (5, None)


def test_tune_does_not_finish_a_confirmation_that_was_killed():
    search("class")
    with mock.patch.object(MortalBackend, "left", 1), pytest.raises(Killed):
        confirm()
    made = steps_logged()
    search("class", "search.confirm=2")
    assert steps_logged() == made
    assert confirm("--json")["beyond_noise"]


def test_a_function_needs_no_seed_parameter_and_a_program_is_told_how():
    study = search("function")
    assert len(set(by_x(study, confirm("--json"))[0]["scores"])) == 3
    Path("out").rename("function")
    study = search("unseeded program", "budget.trials=2")
    with pytest.raises(raysearch.InputError, match="--over seed=1,2,3"):
        confirm()
    assert len(set(by_x(study, confirm("--over", "seed=1,2", "--json"))[4]["scores"])) == 2


def test_with_overrides_it_is_a_study_of_its_own():
    study, words = search("class"), ["steps=4", "params.fold=1", "--seeds", "2"]
    with mock.patch.object(MortalBackend, "left", 5), pytest.raises(Killed):
        confirm(*words)
    result = confirm(*words, "--json")
    assert study.trials[result["winner"]].params["x"] == 1
    assert by_x(study, result)[1]["scores"] == pytest.approx([1.75, 1.75], abs=0.01)
    assert raysearch.load("out").to_dict() == study.to_dict()
    own = raysearch.load(result["study"])
    assert (own.best.params, own.best.steps) == ({"x": 1, "fold": 1}, 4)
    assert (own.baseline.params["x"], len(own.trials), len(own.confirmations)) == (4, 4, 4)
    assert raysearch.load_model(own.path).done == 4
    for out in ("out", result["study"]):
        with pytest.raises(raysearch.InputError, match="holds"):
            confirm("steps=4", "params.fold=2", "--seeds", "2", "--out", out)


def test_a_recipe_is_replayed_at_the_larger_size(toy):
    study = drive(source="forking.yml")
    own = raysearch.load(confirm("steps=40", "--top", "1", "--json")["study"])
    assert own.trials[1].recipe == [s | {"step": 2 * s["step"]} for s in study.best.recipe] != []
    assert own.trials[1].state == "complete"


def test_runs_that_all_fail_leave_the_earlier_verdict():
    search("class")
    before = confirm("--json")
    with pytest.raises(raysearch.StudyError, match=r"(?s)no verdict.*there is no such fold"):
        confirm("--over", "fold=99,1")
    assert raysearch.load("out").to_dict()["finalists"] == before["rows"]


def test_edited_code_is_refused_and_nothing_is_lost():
    study = search("function")
    Path("folds.py").write_text(Path("folds.py").read_text() + "\nEDITED = True\n")
    with pytest.raises(raysearch.InputError, match=r"folds\.py has changed"):
        confirm()
    assert raysearch.load("out").to_dict() == study.to_dict()
    assert confirm("--keep-scores", "--json")["winner"] == study.best.number


@pytest.mark.parametrize(
    ("kind", "words", "message"),
    [
        ("class", ["--over", "flod=1,2"], "Did you mean 'fold'"),
        ("function", ["--over", "folds=1,2"], "Did you mean 'fold'"),
        ("class", ["--over", "fold=a,b"], "fold"),
        ("class", ["--over", "fold"], "two or more different values"),
        ("class", ["budget.trials=3"], "no budget"),
        ("class", ["params.fold={choice: [0, 1]}"], "searches nothing"),
        ("class", ["--out", "other"], "Leave out --out"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(kind, words, message):
    study = search(kind, "budget.trials=2")
    with pytest.raises(raysearch.InputError, match=message):
        confirm(*words)
    assert raysearch.load("out").to_dict() == study.to_dict()


def test_a_space_that_searches_the_fold_is_pointed_to_it(caplog):
    search("class", "budget.trials=1")
    space = load_space("s.yml", ["params.fold={choice: [0, 1]}"])
    print_plan(space, plan_search(space), 0, 1)
    assert "raysearch confirm STUDY --over fold=" in caplog.text
