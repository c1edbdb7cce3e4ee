"""`impose_schedule`: our schedule sets the rates of a program that knows nothing of it."""

import json
import pickle
from pathlib import Path

import pytest
import torch
from torch.optim import SGD, lr_scheduler

from raysearch import InputError, Schedule
from raysearch._hook import observer
from raysearch._hook.schedule import Imposer
from raysearch._hook.training import observe_libraries
from raysearch._space.space import load_space
from raysearch._worker.program.imposed import ImposedSchedule
from raysearch._worker.reading import Unreadable
from support import drive

pytestmark = pytest.mark.usefixtures("toy")

BLOCK = {"policy": "cosine", "base_lr": 0.5, "warmup": 0.25}
RATES = [Schedule(**BLOCK).lr(update, 8) for update in range(8)]


class OnlyImposing:
    updates = 0

    def __init__(self, imposer):
        self.imposer = imposer

    def __getattr__(self, name):
        return lambda *arguments: None


@pytest.fixture
def impose(monkeypatch):
    """Starts the hook in this process, as a program's Python does. Each call is a new program."""

    def start(updates=8, counted=False, done=None, **more):
        run = ImposedSchedule(Schedule(**BLOCK, **more), updates, counted, done)
        run.imposer = Imposer(json.loads(json.dumps(run.for_hook)))
        observe_libraries()
        monkeypatch.setattr(observer, "active", OnlyImposing(run.imposer))
        return run

    return start


def sgd(*rates, kind=SGD, **keys):
    weights = [torch.zeros((), dtype=torch.float64, requires_grad=True) for _ in rates]
    return kind([{"params": w, "lr": lr, **keys} for w, lr in zip(weights, rates, strict=True)])


def moved(optimizer, *closure):
    """Makes a step with gradients of 1, so that each weight falls by the rate really applied."""
    weights = [group["params"][0] for group in optimizer.param_groups]
    for weight in weights:
        weight.data.zero_()
        weight.grad = torch.ones_like(weight)
    optimizer.step(*closure)
    return [-weight.item() for weight in weights]


@pytest.mark.parametrize(
    "scheduler",
    [
        lambda o: lr_scheduler.StepLR(o, 1, 0.1),
        lambda o: lr_scheduler.LambdaLR(o, lambda t: 0.0),
        lambda o: lr_scheduler.CyclicLR(o, 1, [5, 2], cycle_momentum=False),
    ],
)
def test_the_ratios_hold_whatever_the_programs_scheduler_does(impose, scheduler):
    run = impose()
    optimizer = sgd(0.01, 0.001)
    own = scheduler(optimizer)
    for rate in RATES:
        assert moved(optimizer) == pytest.approx([rate, rate / 10])
        own.step()
    assert run.check(run.imposer.updates, ran_all_steps=True) == []


def test_optimisers_that_step_in_turn_share_an_update(impose):
    run = impose()
    generator, critic = sgd(1e-4), sgd(4e-4)
    for update, rate in enumerate(RATES):
        assert moved(critic) == pytest.approx([4 * rate])
        if update % 3 == 0:
            assert moved(generator) == pytest.approx([rate])
    assert run.imposer.updates == 8


def test_an_optimiser_that_replaces_another_continues_the_schedule(impose):
    impose()
    assert [moved(sgd(0.1))[0] for _ in RATES] == pytest.approx(RATES)


def test_subclasses_closures_tensors_and_layer_scales(impose):
    class Clipped(SGD):
        def step(self, closure=None):
            return super().step(closure)

    impose(multipliers=[1, 3])
    SGD([torch.zeros(1)])  # both classes are now wrapped
    optimizer = sgd(torch.tensor(0.0), 0.0, kind=Clipped, lr_scale=0.5)
    for rate in RATES:
        applied = moved(optimizer, lambda: optimizer.param_groups[1].update(lr=9))
        assert applied == pytest.approx([rate / 2, 3 * rate / 2])


@pytest.mark.parametrize("restores", ["state", "whole", "nothing"])
def test_a_resumed_program_continues_the_schedule(impose, restores):
    impose()
    optimizer = sgd(0.1, 0.2)
    for _ in range(3):
        moved(optimizer)
    state, whole = optimizer.state_dict(), pickle.dumps(optimizer)

    run = impose(done=3 / 8 if restores == "nothing" else 1 / 8)
    optimizer = pickle.loads(whole) if restores == "whole" else sgd(0.1, 0.2)
    if restores == "state":
        optimizer.load_state_dict(state)
    for rate in RATES[3:]:
        assert moved(optimizer) == pytest.approx([rate, 2 * rate])
    assert run.check(run.imposer.updates, ran_all_steps=True) == []

    impose()  # a new trial that starts from another's optimiser begins at 0 all the same
    optimizer = sgd(0.1, 0.2)
    optimizer.load_state_dict(state)
    assert moved(optimizer)[0] == pytest.approx(RATES[0])


def test_a_count_that_does_not_hold_stops_the_study(impose):
    run = impose(counted=True)
    with pytest.raises(Unreadable, match=r"no torch\.optim optimiser made a step"):
        run.check(run.imposer.updates, ran_all_steps=True)
    moved(sgd(0.1))
    assert run.check(run.imposer.updates, ran_all_steps=False) == []  # it stopped itself early
    with pytest.raises(Unreadable, match="made 1 updates, and the run that counted them made 8"):
        run.check(run.imposer.updates, ran_all_steps=True)
    run = impose()
    moved(sgd(0.1))
    assert "impose_schedule.updates is 8" in run.check(run.imposer.updates, ran_all_steps=True)[0]


PROGRAM = """import argparse, torch
parser = argparse.ArgumentParser()
parser.add_argument("--starts")
open(parser.parse_args().starts, "a").write("x")
weight = torch.zeros((), dtype=torch.float64, requires_grad=True)
optimizer = torch.optim.SGD([weight], lr=100)
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
for epoch in range(4):
    for batch in range(2):
        weight.grad = torch.ones_like(weight)
        optimizer.step()
    scheduler.step()
    print("loss:", weight.item())
"""


def test_a_study_counts_once_in_a_run_that_never_competes(tmp_path_factory):
    starts = tmp_path_factory.mktemp("log") / "starts"
    Path("fit.py").write_text(PROGRAM)
    schedule = BLOCK | {"policy": {"choice": ["cosine", "fixed"], "default": "cosine"}}
    keys = {"command": "python fit.py", "steps": 4, "impose_schedule": True}
    keys |= {"params": {"schedule": schedule, "starts": str(starts)}}
    (first,) = drive(source=load_space(keys, ["budget.trials=1"]))._records
    losses = [report.metrics["loss"] for report in first.reports]
    assert losses == pytest.approx([-sum(RATES[:updates]) for updates in (2, 4, 6, 8)])
    assert first.reports[-1].curves["lr"] == [(3, RATES[-1])]

    study = drive(source=load_space(keys, ["budget.trials=2", "search.early_stopping=false"]))
    assert study.best.score == pytest.approx(-0.25 - 7 * 0.5)
    assert starts.read_text() == "xxx"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["params.batch-size={choice: [1, 2]}"], "batch-size is searched and changes"),
        (["params.trainer.max_epochs={randint: [1, 2]}"], "max_epochs is searched and changes"),
        (["params.warmup_epochs={randint: [1, 2]}"], None),
        (["params.epochs={randint: [1, 2]}", "impose_schedule.updates=9"], None),
        (["params.schedule=cosine"], "needs a block"),
        (["resume=[--resume]"], "finds its place by `steps`"),
        (["impose_schedule=9"], "should be true, or a block"),
        (["impose_schedule.updates=9", "params.schedule={base_lr: 1, policy: linear, hold: 10}"], "hold"),
    ],
)  # fmt: skip
def test_what_is_refused(overrides, message):
    keys = {"command": "echo", "impose_schedule": True, "params": {"schedule": BLOCK}}
    if message is None:
        Path("stored.yml").write_text(load_space(keys, overrides).to_yaml())
        assert load_space("stored.yml").settings.impose_schedule is not None
        return
    with pytest.raises(InputError, match=message):
        load_space(keys, overrides)
