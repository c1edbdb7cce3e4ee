"""A search is refused if its metric holds a loss weight that it searches."""

import random
from pathlib import Path

import pytest

from raysearch import InputError
from raysearch._commands.check import run_check
from raysearch._launch import dry_run, launch
from raysearch._metric_check import check_metric
from raysearch._metric_check.experiment import Experiment, Run
from raysearch._space.loading import load_space
from raysearch._space.loss_weights import suspects
from raysearch._space.params.tree import Range

ARGUMENTS = """import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--kl_weight", type=float)
w = parser.parse_args().kl_weight
"""
NO_TRAINING = """
for epoch in range(1, 5):
    print(f"epoch {epoch} val_loss: {1 / epoch + w / 2:.4f} val_pixels: {1 / epoch} lr: 0.1")
"""
RIDGE = """
import numpy as np
x = np.random.randn(40, 3)
y, model = x @ [1, 2, 3], np.zeros(3)
for epoch in range(1, 5):
    for _ in range(5):
        model -= 0.05 * (x.T @ (x @ model - y) / 40 + PENALTY * model)
    SAVE
    print(f"epoch {epoch} val_loss: {np.mean((x @ model - y) ** 2) + EXTRA:.4f}", flush=True)
"""
TORCH = """
import torch
x, model = torch.randn(32, 4), torch.nn.Linear(4, 4)
optimizer = torch.optim.AdamW(model.parameters(), 0.1)

def terms():
    return (model(x) - x).square().mean(), model.weight.abs().mean()

def closure():
    optimizer.zero_grad()
    pixels, kl = terms()
    (loss := pixels + w * kl).backward()
    return loss

def epoch():
    assert optimizer.step(closure) is not None
    pixels, kl = terms()
    return {"val_loss": (pixels + w * kl).item(), "val_pixels": pixels.item()}
"""
PROGRAM = """
for n in range(4):
    print(f"epoch {n}", *(f"{name}: {value:.5f}" for name, value in epoch().items()))
"""
FUNCTION = """
import raysearch
def train(config):
    global w
    w = config["kl_weight"]
    for _ in range(4):
        raysearch.report(epoch())
"""
CLASS = """
import raysearch, torch
class Model(raysearch.Trainable):
    class Params(raysearch.Params):
        kl_weight: float = 1
    def reset(self, params, seed):
        self.w, self.model = params.kl_weight, torch.nn.Linear(4, 4)
        self.optimizer = torch.optim.SGD(self.model.parameters(), 0.1)
    def step(self, step):
        (self.w * self.model.weight.abs().mean()).backward()
        self.optimizer.step()
    def evaluate(self):
        kl = self.model.weight.abs().mean()
        return {"val_loss": self.w * kl, "val_pixels": kl}
    def state_dict(self): return self.model.state_dict()
    def load_state_dict(self, state): ...
"""


@pytest.fixture(autouse=True)
def folder(toy, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(toy / ".cache"))


def space_for(code, *overrides, what="command: [python, train.py]"):
    Path("train.py").write_text(ARGUMENTS + code if what.startswith("command") else code)
    weight = "kl_weight: {loguniform: [0.1, 10], default: 1}"
    Path("run.yml").write_text(
        f"{what}\nmetric: val_loss\nmode: min\nsteps: 4\nparams:\n  {weight}"
    )
    return load_space("run.yml", overrides)


def ridge(penalty="w", extra="0", saves=True):
    save = 'np.save("model.npy", model)' if saves else ""
    return RIDGE.replace("PENALTY", penalty).replace("EXTRA", extra).replace("SAVE", save)


def test_check_and_tune_refuse_and_name_the_ways_out(capfd):
    space = space_for(NO_TRAINING)
    with pytest.raises(InputError) as refusal:
        launch(space, "tune", "out")
    for part in (
        "1.05 at kl_weight=0.1 to 6 at",
        "move: val_pixels.",
        "`evaluate`",
        "trust_metric",
    ):
        assert part in str(refusal.value)
    assert not Path("out").exists()
    with pytest.raises(InputError, match="holds kl_weight"):
        run_check(space, None, as_json=False)
    dry_run(space, None, None)
    assert "whether val_loss holds kl_weight" in capfd.readouterr().out


def test_a_pass_is_paid_for_once_until_the_code_changes():
    told = []
    for budget in ("budget.trials=4", "budget.trials=8"):
        assert check_metric(space_for(NO_TRAINING, "metric=val_pixels", budget), told.append) == []
    assert len(told) == 1
    edited = NO_TRAINING.replace("pixels: {1", "pixels: {w")
    with pytest.raises(InputError, match="val_pixels goes from"):
        check_metric(space_for(edited, "metric=val_pixels"), told.append)


@pytest.mark.parametrize(
    ("code", "what"),
    [
        (TORCH + FUNCTION, "trainable: train.py:train"),
        (CLASS, "trainable: train.py:Model"),
    ],
    ids=["function", "class"],
)
def test_torch_updates_are_suspended(code, what):
    """The weight changes what is learnt, so `val_pixels` stands still only if nothing is."""
    with pytest.raises(InputError, match=r"(?s)no update applied, val_loss .* move: val_pixels\."):
        check_metric(space_for(code, what=what), print)


def test_a_program_with_no_seed_starts_from_the_same_weights_and_learns_nothing():
    assert check_metric(space_for(TORCH + PROGRAM, "metric=val_pixels"), print) == []


@pytest.mark.parametrize(
    ("code", "doubt"),
    [
        (ridge(), "its model changes with it"),
        (ridge(saves=False), "saved no model to compare"),
        (ridge(penalty="w / 1000", saves=False), "saved no model to compare"),
        ("import keras" + NO_TRAINING, "the updates of Keras"),
        ("import time; time.sleep(99)", "no report in 3 s"),
    ],
    ids=["saves", "saves nothing", "nearly straight", "keras", "hangs"],
)
def test_what_cannot_be_decided_is_a_warning(code, doubt):
    Path("keras.py").touch()
    limit = ["resources.max_silence=3"] if "sleep" in code else []
    (warning,) = check_metric(space_for(code, *limit), print)
    assert doubt in warning


def test_a_saved_model_of_the_same_bytes_decides_without_an_optimiser():
    with pytest.raises(InputError, match="same bytes"):
        check_metric(space_for(ridge(penalty="1", extra="w / (1 + w)")), print)


@pytest.mark.parametrize(
    ("name", "overrides", "is_suspected"),
    [
        ("lambda_A", ["metric=cycle_A"], True),
        ("loss.giou", ["metric=mse_loss"], True),
        ("beta", ["metric=ELBO", "mode=max"], True),
        ("bboxLossCoef", ["metric=acc", "mode=max", "constraints={val/loss: {max: 1}}"], True),
        ("kl_weight", ["search.trust_metric=true"], False),
        ("kl_weight", ["metric=kid"], False),
        ("kl_weight", ["metric=score", "mode=max"], False),
        ("weight_decay", [], False),
        ("beta1", [], False),
    ],
)
def test_names_raise_the_suspicion(name, overrides, is_suspected):
    Path("run.yml").write_text(
        f"command: [echo]\nmode: min\nparams:\n  {name}: {{uniform: [0, 1]}}"
    )
    assert bool(suspects(load_space("run.yml", overrides))[1]) == is_suspected


def outcome_of(report, weights=lambda values: "same"):
    """Run the experiment on parameters `a` and `b`, and count its runs."""
    made = {}

    def run(values, repeat):
        new = Run([report(**values), report(**values)], frozenset([weights(values)]))
        return made.setdefault((*values.values(), repeat), new)

    experiment = Experiment(["loss"], run)
    ranges = [Range(name=n, path=(n,), written=(), kind="uniform", low=0, high=1) for n in "ab"]
    experiment.test(ranges, {})
    return experiment.outcome, len(made)


def test_only_the_parameter_that_moves_the_metric_is_named():
    assert [*outcome_of(lambda a, b: {"loss": 1 + b})[0].held] == ["b"]
    outcome, runs = outcome_of(lambda a, b: {"loss": 1})
    assert (outcome.held, outcome.undecided, runs) == ({}, {}, 2)


def test_a_parameter_of_the_model_itself_is_not_refused():
    of_the_start, _ = outcome_of(lambda a, b: {"loss": a}, lambda values: str(values["a"]))
    of_the_output, _ = outcome_of(lambda a, b: {"loss": a, "val_acc": a})
    for outcome in (of_the_start, of_the_output):
        assert (outcome.held, [*outcome.undecided]) == ({}, ["a"])


def test_noise_is_seldom_taken_for_a_weight_and_does_not_hide_one():
    noise = random.Random(0).gauss

    def refused(slope):
        outcomes = (outcome_of(lambda a, b: {"loss": noise(slope * a, 1)}) for _ in range(500))
        return sum(bool(outcome.held) for outcome, _ in outcomes)

    assert refused(0) <= 10
    assert refused(20) >= 495
