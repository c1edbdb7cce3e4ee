"""A study whose file, source or place changes between two runs."""

import json
import shutil
from contextlib import chdir
from pathlib import Path

import pytest
from typer.testing import CliRunner

import raysearch
from raysearch._api import _single_run
from raysearch._commands.cli import app
from raysearch._launch import describe_study
from raysearch._search.budget import Spending
from raysearch._space.loading import load_space
from raysearch._space.yaml.document import to_yaml
from raysearch._study.results.study import read_study
from support import assert_unbroken, drive

pytestmark = pytest.mark.usefixtures("toy")

SHORT = ("steps=6", "budget.trials=4")


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def write_data(folder, content="1"):
    Path(folder).mkdir(parents=True)
    Path(folder, "target.txt").write_text(content)


@pytest.mark.parametrize(
    "edit",
    [
        "params.schedule.base_lr={loguniform: [1e-6, 0.5]}",
        "params.schedule.base_lr={loguniform: [0.005, 0.02]}",
        "params.label={choice: [a, b, c], default: a}",
    ],
)
def test_other_ranges_and_choices_carry_on_with_what_is_known(edit):
    label = "params.label={choice: [a, b], default: a}"
    drive(*SHORT, label)
    first = read_study("out")
    study = drive(*SHORT, label, edit, "budget.trials=7")
    assert len(study.trials) == 7
    assert study.baseline.number == 0
    for old, new in zip(first.records, study.records, strict=False):
        assert (new.params, new.reports[: len(old.reports)]) == (old.params, old.reports)
    assert all(trial.checkpoint.exists() for trial in study.trials)


def test_another_trainable_metric_length_or_data_is_refused_and_nothing_is_touched(toy):
    write_data("cats"), write_data("dogs", "2")
    shutil.copy("line.py", "other.py")
    drive(*SHORT, "params.data=cats")
    before = contents("out")
    for edits, difference in (
        (["trainable=other.py:Line"], "trainable was line.py:Line and is now other.py:Line"),
        (["metric=pid", "mode=min"], "metric was loss and is now pid"),
        (["steps=8"], "steps was 6 and is now 8"),
        (["params.data=dogs"], "params.data was a folder of 1 files"),
    ):
        with pytest.raises(raysearch.InputError, match=f"{difference}.*give --out another"):
            raysearch.tune("line.yml", out="out", overrides=[*SHORT, "params.data=cats", *edits])
    assert contents("out") == before


def test_a_study_of_a_newer_format_is_refused_untouched():
    drive("budget.trials=1", "steps=2")
    manifest = Path("out/study.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 99, "new": 1}))
    before = contents("out")
    for command in (["tune", "line.yml", "--out"], ["show"], ["ui"], ["report"], ["train"]):
        with pytest.raises(raysearch.InputError, match="Upgrade raysearch"):
            CliRunner().invoke(app, [*command, "out"], catch_exceptions=False)
    assert contents("out") == before


def test_a_comment_is_no_change_and_each_trial_records_its_own_source(toy):
    drive(*SHORT, "search.early_stopping=false", "budget.trials=1")
    (toy / "noise.py").write_text((toy / "noise.py").read_text() + "# explained\n")
    trials = drive(*SHORT, "search.early_stopping=false", "budget.trials=2").trials
    copies = [Path("out/setup/source", trial.source, "noise.py").read_text() for trial in trials]
    assert ["explained" in copy for copy in copies] == [False, True]
    assert all(trial.competes for trial in trials)


@pytest.mark.parametrize("code", [{"trainable": "own.py:train"}, {"command": "python own.py"}])
def test_a_run_uses_the_code_as_it_stood_at_its_start(toy, code):
    source = (
        'def train():\n    return 1\n\nif __name__ == "__main__":\n    print("loss:", train())\n'
    )
    (toy / "own.py").write_text(source)

    def edit(trial):
        if trial.state == "complete":
            (toy / "own.py").write_text(source.replace("return 1", "return 2"))

    keys = code | {"metric": "loss", "mode": "min", "budget": {"trials": 2}}
    keys |= {"params": {"x": {"uniform": [0, 1]}}}
    assert [trial.score for trial in drive(source=load_space(keys), watcher=edit).trials] == [1, 1]
    study = drive(source=load_space(keys))
    assert [trial.score for trial in study.trials if trial.competes] == [2, 2]
    for trial in study.trials:
        copy = Path("out/setup/source", trial.source, "own.py")
        assert f"return {trial.score:.0f}" in copy.read_text()


def test_finalists_stay_whatever_machine_looks_at_the_study_next(monkeypatch):
    study = (*SHORT, "search.early_stopping=false", "search.confirm=2")
    first = drive(*study)
    assert len({run.confirms for run in first.confirmations}) == 4
    monkeypatch.setattr(Spending, "finalists", lambda *_: 1)  # as with a time budget on one slot
    assert drive(*study).to_dict() == first.to_dict()


def own_space(source, **keys):
    Path("own.py").write_text(f"import random, raysearch\n{source}")
    params = {"x": {"uniform": [0, 1], "default": 1}} | keys.pop("params", {})
    Path("own.yml").write_text(to_yaml({"trainable": "own.py:train", "params": params, **keys}))
    return "own.yml"


def test_a_trial_that_cannot_resume_goes_on_when_an_edit_has_moved_its_rung():
    source = "def train(c):\n    for e in range(27): raysearch.report({'loss': c['x'] / (e + 1)})"
    space = own_space(source, steps=27, budget={"trials": 12})
    assert drive(source=space, reports=28).trials[1].state == "running"
    study = drive("search.early_stopping=false", "budget.trials=2", source=space)
    assert [trial.steps for trial in study.trials] == [27, 27]


def test_a_resumed_function_gets_the_same_keys_and_its_next_random_numbers():
    source = """def train(config):
    for epoch in range(raysearch.get_checkpoint() or 0, 4):
        raysearch.report({"loss": random.random() * config["weights"][1]}, epoch + 1)"""
    space = own_space(source, steps=4, budget={"trials": 1}, params={"weights": {0: 1, 1: 2}})
    drive(source=space, reports=2)
    study = drive(source=space)
    assert read_study("out").baseline.params["weights"] == {0: 1, 1: 2}
    assert_unbroken(study, load_space(space))


def test_a_run_or_a_program_is_the_same_study_in_another_home(toy, monkeypatch):
    def names(home):
        monkeypatch.setenv("HOME", str(home))
        write_data(home / "project" / "data")
        for file in ("line.py", "noise.py", "line.yml"):
            shutil.copy(toy / file, home / "project")
        (home / "run.py").touch()
        with chdir(home / "project"):
            run = _single_run("line.yml", ["params.data=data"])
            program = {
                "command": "python ~/run.py",
                "params": {"data": str(Path("data").resolve())},
            }
            spaces = (run, "train"), (load_space(program), "tune")
            return [describe_study(*each, None)[0].path.name for each in spaces]

    assert names(toy / "one") == names(toy / "two")


@pytest.fixture
def project(toy):
    """A study that is under way, of a trainable that reads its data and a file of weights."""
    project = toy / "old machine" / "project"
    write_data(project / "data")
    (project / "start.pt").write_text("0")
    shutil.copy("noise.py", project), shutil.copy("line.yml", project)
    reads = "Line.setups += float((params.data / 'target.txt').read_text() + params.weights.read_text())"
    source = (toy / "line.py").read_text().replace("Line.setups += 1", reads)
    (project / "line.py").write_text(
        source.replace("data: Path", "weights: Path\n        data: Path")
    )
    with chdir(project):
        drive(*SHORT, "params.data=data", "params.weights=start.pt", reports=4)
    return project


@pytest.mark.parametrize("old_stays", [False, True])
def test_a_project_goes_on_in_another_place(toy, project, old_stays):
    new = Path(shutil.copytree(project, toy / "é 50% [x]"))
    if not old_stays:
        shutil.rmtree(project)
    with chdir(new):
        assert read_study("out").best.number == 0
        CliRunner().invoke(app, ["export", "out", "--to", "model"], catch_exceptions=False)
        weights = raysearch.load_checkpoint(read_study("out").best.checkpoint)
        assert raysearch.load_model("model").w == weights["w"]

        study = drive(*SHORT, "params.data=data", "params.weights=start.pt")
        assert [trial.error for trial in study.trials] == [None] * 4
        assert study.baseline.number == 0
        assert {trial.params["weights"] for trial in study.trials} == {str(new / "start.pt")}
        assert_unbroken(study, load_space("line.yml", [*SHORT, "params.weights=start.pt"]))


def test_data_may_lie_anywhere_on_the_new_machine_but_other_weights_are_an_edit(toy, project):
    shutil.move(project / "data", toy / "mounted")
    shutil.copy(project / "start.pt", project / "other.pt")
    with chdir(project):
        study = drive(*SHORT, f"params.data={toy / 'mounted'}", "params.weights=other.pt")
    assert {trial.params["data"] for trial in study.trials} == {str(toy / "mounted")}
    assert Path(study.trials[0].params["weights"]).name == "start.pt"
    assert study.baseline.number > 0
