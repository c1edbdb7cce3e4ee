"""Each example, copied as `raysearch init` copies it, and run for a trial or a few."""

import re
import runpy
import shlex
from contextlib import chdir
from pathlib import Path

import joblib
import pytest
import torch

import raysearch
from raysearch._commands.init import shipped_examples, write_starter
from raysearch._export.commands import run_export
from raysearch._space.loading import load_space
from raysearch._space.program.command import example_command
from support import drive, train_worker

pytestmark = pytest.mark.usefixtures("toy")


def study_of(name, *overrides):
    write_starter(name)
    (space,) = Path(name).glob("*.y*ml")
    return drive("budget.trials=1", *overrides, source=space)


def test_every_example_has_a_test():
    """tests/real_ray has that of the tutorial."""
    assert {f"test_{name}" for name in shipped_examples()} - globals().keys() == {"test_tutorial"}


def test_class():
    assert study_of("class", "steps=60", "report_every=60", "search.confirm=0").best.score < 2.2


def test_function():
    study = study_of("function", "steps=3", "budget.trials=2")
    assert [trial.steps for trial in study.trials] == [3, 3]
    assert study.best.score < 2
    assert raysearch.load_checkpoint(study.best.checkpoint).keys() == {
        "model",
        "optimizer",
        "epoch",
    }


def test_ray_train():
    with train_worker():
        study = study_of("ray_train", "steps=3", "budget.trials=2", "params.lr.loguniform=[0.5, 1]")
    assert (study.best.number, study.best.steps) == (1, 3)  # paused at step 1 on the way
    assert study.best.score > 0.8
    assert not torch.distributed.is_initialized()
    run_export(study, None, Path("model"))
    assert torch.load("model/checkpoint/state.pt")["model"]["weight"].shape == (10, 64)


def test_command():
    study = study_of("command", "steps=3")
    run_export(study, None, Path("model"))
    assert joblib.load("model/files/model.joblib").t_ == 3 * 1400


def test_schedule(monkeypatch, capsys):
    """In this process, which has imported torch already."""
    write_starter("schedule")
    space = load_space("schedule/space.yml", ["params.schedule.policy=cosine", "params.epochs=2"])
    monkeypatch.setattr("sys.argv", shlex.split(example_command(space))[1:])
    runpy.run_path("schedule/train.py")
    assert re.findall(r"lr: (\S+)", capsys.readouterr().out) == ["0.03", "0.015"]


def test_sweep():
    study = study_of("sweep")
    assert study.best.steps == 9
    assert {"loss", "accuracy"} <= study.best.metrics.keys()


def test_python(monkeypatch, capsys):
    monkeypatch.setattr("raysearch._api.launch", lambda space, *_: drive(source=space))
    monkeypatch.setattr(
        "raysearch._api.load_space", lambda s, _: load_space(s, ["budget.trials=2"])
    )
    write_starter("python")
    with chdir("python"):
        study = runpy.run_path("search.py", run_name="__main__")["study"]
    assert study.best.steps == 8
    assert study.to_optuna().best_params == study.best.params
    assert study.to_dataframe()["params.lr"].tolist() == [t.params["lr"] for t in study.trials]
