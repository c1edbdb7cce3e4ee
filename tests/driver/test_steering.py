"""Requests from other terminals, through the real commands and the real loop."""

import os
import shutil
import subprocess
import time
from contextlib import closing
from pathlib import Path

import optuna
import pytest
from typer.testing import CliRunner

import raysearch
from raysearch import Study
from raysearch._commands.cli import app
from raysearch._driver.local import LocalBackend
from raysearch._space.objectives import MEASURED
from raysearch._study.folder import StudyFolder
from raysearch._study.requests import pending
from raysearch._study.results.study import read_study
from raysearch._worker import usage
from support import drive

pytestmark = pytest.mark.usefixtures("toy")

STUDY = ("budget.trials=3", "steps=6")


@pytest.fixture(autouse=True)
def _in_this_process(monkeypatch):
    """The commands run whole, but on the in-process backend and without MLflow or a report."""
    monkeypatch.setattr("raysearch._driver.loop._TICK_S", 0)
    monkeypatch.setattr("raysearch._launch._leave_report", lambda folder: None)
    monkeypatch.setattr("raysearch._study.views.tracker._Follower._sync", lambda self: _NoView())
    monkeypatch.setattr(
        "raysearch._ray.backend.ray_backend", lambda space, job, *_: closing(LocalBackend(job))
    )


class _NoView:
    def end(self, *_):
        pass


def command(*words):
    result = CliRunner().invoke(app, list(words), catch_exceptions=False)
    assert result.exit_code == 0
    return result.stdout


def once(condition, *words):
    """A watcher that gives a command when a trial first meets the condition."""
    given = []

    def watch(trial):
        if not given and condition(trial):
            given.append(command(*words))

    return watch


def rates(study):
    return [trial.params["schedule"]["base_lr"] for trial in study.trials]


def test_an_added_point_runs_next_and_once_however_the_run_is_killed(tmp_path):
    adding = once(lambda trial: trial.step == 2, "add", "out", "schedule.base_lr=0.125")
    drive(*STUDY, watcher=adding, reports=2)
    shutil.copytree("out/requests", tmp_path / "kept")
    assert rates(drive(*STUDY))[1] == 0.125
    shutil.copytree(tmp_path / "kept", "out/requests", dirs_exist_ok=True)  # as if not yet deleted
    assert rates(drive(*STUDY)).count(0.125) == 1
    assert pending(StudyFolder(Path("out"))) == []


def test_a_point_from_optuna_or_for_a_finished_study_runs_next_time():
    optuna.copy_study(
        from_study_name="raysearch",
        from_storage=Study(drive(*STUDY)).to_optuna()._storage,
        to_storage="sqlite:///out/optuna.db",
    )
    stored = optuna.load_study(study_name="raysearch", storage="sqlite:///out/optuna.db")
    power = next(name for name in _axes() if "power" in name)
    stored.enqueue_trial({"schedule.policy": "poly", power: 1.5})
    assert "run the study's" in command("add", "out", "schedule.base_lr=0.125")
    command("tune", "line.yml", *STUDY, "--out", "out")
    added = [trial.params["schedule"] for trial in raysearch.load("out").trials[3:]]
    assert added == [
        {"base_lr": 0.125, "policy": "fixed"},
        {"base_lr": 0.01, "policy": "poly", "power": 1.5},
    ]


def _axes():
    from raysearch._search.samplers.axes import all_axes
    from raysearch._space.loading import load_space

    return all_axes(load_space("line.yml").tree)[0]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["add", "out", "schedule.base_r=1"], "Did you mean 'schedule.base_lr'"),
        (["add", "out", "schedule.base_lr=-1"], "base_lr"),
        (["add", "out", "budget.trails=9"], "Did you mean 'trials'"),
        (["stop", "out", "--trial", "9"], "no trial 9"),
        (["train", "out", "steps=2", "--from-weights"], "Give more `steps`"),
    ],
)
def test_a_bad_request_is_refused_at_once(words, message):
    drive("budget.trials=1", "steps=2")
    with pytest.raises(raysearch.InputError, match=message):
        command(*words)
    assert pending(StudyFolder(Path("out"))) == []


def test_a_stopped_trial_keeps_its_reports_and_is_never_resumed():
    stopping = once(lambda trial: trial.step == 2, "stop", "out", "--trial", "0")
    study = drive(*STUDY, watcher=stopping)
    assert (study.trials[0].state, study.trials[0].steps) == ("pruned", 2)
    assert study.trials[0].checkpoint.exists() and study.best.steps == 6
    assert drive("budget.trials=5", "steps=6").trials[0].steps == 2


def test_a_stopped_study_ends_well_and_resumes(toy):
    source = (toy / "line.py").read_text()
    stop = "if Path('once').exists():\n            Path('once').unlink()\n            STOP('out', None)"
    source = source.replace('print("evaluating")', stop.replace("'out'", "Path('out')"))
    (toy / "line.py").write_text(f"from raysearch._commands.steer import stop as STOP\n{source}")
    (toy / "once").touch()
    assert "resumes the study" in command("tune", "line.yml", *STUDY, "--out", "out")
    assert [(t.state, t.steps) for t in raysearch.load("out").trials] == [("paused", 2)]
    command("tune", "line.yml", *STUDY, "--out", "out")
    assert len(raysearch.load("out").trials) == 3


def test_a_raised_budget_holds_until_the_files_own_changes():
    raising = once(lambda trial: trial.step == 2, "add", "out", "budget.trials=5")
    drive(*STUDY, watcher=raising, reports=3)
    assert len(drive(*STUDY).trials) == 5
    assert len(drive("budget.trials=6", "steps=6").trials) == 6


def test_a_second_tune_hands_its_budget_to_the_running_study():
    drive(*STUDY, reports=1)
    with StudyFolder(Path("out")).locked():
        command("tune", "line.yml", "budget.trials=4", "steps=6", "--out", "out")
        with pytest.raises(raysearch.InputError, match="Another raysearch"):
            command(
                "tune", "line.yml", "budget.trials=9", "steps=6", "params.noise=1", "--out", "out"
            )
    assert len(drive(*STUDY).trials) == 4


def test_a_class_continues_from_the_winners_weights_and_schedule():
    winner = drive("budget.trials=1", "steps=6", "params.schedule={policy: linear}").best
    command("train", "out", "--from-weights", "--out", "more")
    (record,) = read_study("more").records
    assert (record.state, record.forked_at, record.step) == ("complete", 6, 12)
    assert record.reports[0].curves["lr"][0] == pytest.approx([6, 0.005])
    assert record.reports[0].metrics["loss"] < winner.score


def test_a_function_and_a_program_continue_through_their_own_resuming():
    Path("own.py").write_text(
        """import pathlib, sys, raysearch
def train(config):
    for epoch in range((raysearch.get_checkpoint() or 0) + 1, config["epochs"] + 1):
        raysearch.report({"loss": 1 / epoch}, checkpoint=epoch)
if __name__ == "__main__":
    first = int(pathlib.Path(sys.argv[2]).read_text()) if sys.argv[2:] else 0
    print("loss:", 1 / (first + 1), flush=True)
    pathlib.Path("model.pt").write_text(str(first + 1))
"""
    )
    function = {"trainable": "own.py:train", "params": {"epochs": "${steps}"}}
    program = {"command": ["python", "own.py", "${steps}"], "resume": ["${checkpoint}"]}
    for index, keys in enumerate((function, program)):
        drive(source=keys | {"steps": 1, "budget": {"trials": 1}})
        command("train", "out", "--from-weights", "--out", f"more{index}")
        assert raysearch.load(f"more{index}").best.score == 0.5
        shutil.rmtree("out")


def test_every_kind_of_trial_has_its_time_and_memory_measured():
    def train(config):
        held = b"x" * config["mb"] * 10**6
        time.sleep(0.1)
        return len(held)

    Path("hold.py").write_text(
        "import sys, time\nheld = b'x' * int(sys.argv[1]) * 10**6\ntime.sleep(0.6)\nprint('loss: 1')"
    )
    common = {
        "steps": 1,
        "budget": {"trials": 2},
        "params": {"mb": {"choice": [1], "default": 150}},
    }
    for keys in ({"trainable": train}, {"command": ["python", "hold.py", "${params.mb}"]}):
        large, small = (record.reports[0].usage for record in drive(source=keys | common).records)
        assert large["peak_memory_mb"] - small["peak_memory_mb"] == pytest.approx(150, abs=40)
        assert small["seconds_per_step"] >= 0.1
        shutil.rmtree("out")
    assert (*drive("budget.trials=1", "steps=2").records[0].reports[0].usage,) == MEASURED[:2]


def test_a_child_that_has_not_yet_begun_its_program_does_not_count_as_one():
    """Until then it shows the memory of the worker, which is far more than a small program's."""
    pipe, end = os.pipe()
    if not (copy := os.fork()):
        os.read(pipe, 1)
        os._exit(0)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as program:
        found = usage._descendants(os.getpid())
    os.write(end, b"x")
    os.waitpid(copy, 0)
    assert program.pid in found
    assert copy not in found
