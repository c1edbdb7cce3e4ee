"""Whatever a step does, it ends with the weights of the plain step, with or without its graph."""

import gc
import itertools
import random

import numpy as np
import pytest
import timm.optim
import timm.scheduler
import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook

from raysearch import FastStep, Schedule
from raysearch._trainable.fast import step_options
from replay import use_tapes

STEPS = 16
SETTINGS = {"weight": 1.0}
COLLECTIONS = 0


class Model:
    """Matrices only, so that every device computes it in the same way. The rate ends at 0."""

    def __init__(self, device):
        self.network = self.make_network().to(device)
        self.optimizer = self.make_optimizer(self.network.parameters())
        self.scheduler = self.make_scheduler()
        self.weight, self.device = 1.0, device
        self.fast = FastStep(self.update, [], [self.optimizer])

    def make_network(self):
        return nn.Sequential(nn.Linear(4, 8, bias=False), nn.Tanh(), nn.Linear(8, 2, bias=False))

    def make_optimizer(self, weights):
        return torch.optim.Adam(weights, 0.01)

    def make_scheduler(self):
        return Schedule(policy="poly", power=1, base_lr=0.01).scheduler(self.optimizer, STEPS - 2)

    def factor(self):
        return self.weight

    def update(self, x):
        loss = self.factor() * self.network(x).square().mean() + self.network(x).mean()
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return {"loss": loss}

    def step(self, step, x):
        self.fast(x)
        self.scheduler.step()

    def result(self):
        return self.network.state_dict()


class Muon(Model):
    def make_optimizer(self, weights):
        return torch.optim.Muon(weights)


class Lion(Model):
    def make_optimizer(self, weights):
        return timm.optim.Lion(weights)


class Lars(Model):
    def make_optimizer(self, weights):
        return timm.optim.Lars(weights)


class Adagrad(Model):
    def make_optimizer(self, weights):
        return torch.optim.Adagrad(weights)


class LionAtOneRate(Lion):
    def step(self, step, x):
        self.fast(x)


class AssignedRate(Model):
    def step(self, step, x):
        self.optimizer.param_groups[0]["lr"] = 0.01 * max(0, 1 - step / 12)
        self.fast(x)


class RememberedRate(Model):
    def step(self, step, x):
        group = self.optimizer.param_groups[0]
        if step == 9:
            self.before, group["lr"] = group["lr"], 0
        elif step == 12:
            group["lr"] = self.before
        self.fast(x)


class RateInATensor(Model):
    def step(self, step, x):
        if step == 0:
            self.rate = self.optimizer.param_groups[0]["lr"] = torch.ones((), device=self.device)
        self.rate.fill_(0.01 / (1 + step))
        self.fast(x)


class TimmCosine(Model):
    def make_optimizer(self, weights):
        return torch.optim.AdamW(weights, 0.01)

    def make_scheduler(self):
        return timm.scheduler.CosineLRScheduler(self.optimizer, STEPS - 2)

    def step(self, step, x):
        self.fast(x)
        self.scheduler.step(step + 1)


class OneCycle(Model):
    def make_scheduler(self):
        return torch.optim.lr_scheduler.OneCycleLR(self.optimizer, 0.01, STEPS + 1)


class OneCycleWithSGD(OneCycle):
    def make_optimizer(self, weights):
        return torch.optim.SGD(weights, 0.01, momentum=0.9)


class LateDecay(Model):
    def step(self, step, x):
        self.optimizer.param_groups[0]["weight_decay"] = 5.0 if step >= 10 else 0
        super().step(step, x)


class SchedulerInside(Model):
    def update(self, x):
        outputs = super().update(x)
        self.scheduler.step()
        return outputs

    def step(self, step, x):
        self.fast(x)


class DecayInside(SchedulerInside):
    def update(self, x):
        self.optimizer.param_groups[0]["lr"] *= 0.9
        return Model.update(self, x)


class Counter(Model):
    count = 0

    def factor(self):
        self.count += 1
        return 5.0 if self.count > 10 else 1.0


class ClassCounter(Model):
    def __init__(self, device):
        super().__init__(device)
        ClassCounter.count = 0

    def factor(self):
        ClassCounter.count += 1
        return 5.0 if ClassCounter.count > 10 else 1.0


class ClosureCounter(Model):
    def __init__(self, device):
        super().__init__(device)
        calls = []
        self.factor = lambda: calls.append(1) or (5.0 if len(calls) > 10 else 1.0)


class HiddenCounter(Model):
    """No look at Python's objects finds this one. Only comparing the updates does."""

    def __init__(self, device):
        super().__init__(device)
        self.factor = itertools.count(1).__next__


class PythonRandom(Model):
    def factor(self):
        return 5.0 if random.random() < 0.2 else 1.0


class NumPyRandom(Model):
    def __init__(self, device):
        super().__init__(device)
        self.generator = np.random.default_rng(0)

    def factor(self):
        return 5.0 if self.generator.random() < 0.2 else 1.0


class LateWeight(Model):
    def step(self, step, x):
        self.weight = 5.0 if step >= 10 else 1.0
        super().step(step, x)


class LateGlobal(Model):
    def factor(self):
        return SETTINGS["weight"]

    def step(self, step, x):
        SETTINGS["weight"] = 5.0 if step >= 10 else 1.0
        super().step(step, x)


class RebuiltSettings(Model):
    def factor(self):
        self.settings = {"weights": [self.weight]}
        return self.settings["weights"][0]


class LateUnfreezing(Model):
    def step(self, step, x):
        self.network[0].requires_grad_(step >= 10)
        super().step(step, x)


class LateUnfreezingWithSGD(LateUnfreezing):
    def make_optimizer(self, weights):
        return torch.optim.SGD(weights, 0.01, momentum=0.9, dampening=0.5)


class Sparse(Model):
    def make_network(self):
        return nn.Embedding(2, 2, sparse=True)

    def make_optimizer(self, weights):
        return torch.optim.SGD(weights, 0.01)

    def update(self, x):
        return super().update((x > 0).long())


class Complex(Model):
    def make_network(self):
        return nn.Linear(4, 2, dtype=torch.cfloat)

    def update(self, x):
        self.optimizer.zero_grad()
        self.network(x.cfloat()).abs().mean().backward()
        self.optimizer.step()


class TransposedGradient(Model):
    def update(self, x):
        self.network[2].weight.grad = x[:2].repeat(1, 2).T.contiguous().T
        self.optimizer.step()


class ChangedArgument(Model):
    total = None

    def update(self, x, total):
        total += super().update(x)["loss"].detach()

    def step(self, step, x):
        self.total = torch.zeros((), device=self.device) if step == 0 else self.total
        self.fast(x, self.total)

    def result(self):
        return super().result() | {"total": self.total}


class TrainedArgument(Model):
    def step(self, step, x):
        self.fast(x := x.requires_grad_())
        self.gradient = x.grad

    def result(self):
        return super().result() | {"gradient": self.gradient}


class ReboundAverage(Model):
    average = 0

    def update(self, x):
        outputs = super().update(x)
        self.average = 0.9 * self.average + 0.1 * self.network[0].weight.detach()
        return outputs

    def result(self):
        return super().result() | {"average": self.average}


class KeptResult(Model):
    def update(self, x):
        self.last = super().update(x)["loss"].detach()

    def result(self):
        return super().result() | {"last": self.last, "gradient": self.network[0].weight.grad}


class Accumulating(Model):
    def update(self, x):
        self.network(x).square().mean().backward()

    def step(self, step, x):
        self.fast(x)
        if step % 2:
            self.optimizer.step()
            self.optimizer.zero_grad()


class Evaluated(Model):
    """Its statistics and its random draws show a replay that was not undone."""

    def make_network(self):
        return nn.Sequential(super().make_network(), nn.BatchNorm1d(2), nn.Dropout(0.3))

    def update(self, x):
        self.network.train()
        return super().update(x)

    def step(self, step, x):
        super().step(step, x)
        self.steps_made = step + 1
        if step in (1, 11):
            self.network.eval()

    def result(self):
        return super().result() | {"next draw": torch.rand(1, device=self.device)}


def trained(kind, device, options):
    torch.manual_seed(0)
    random.seed(0)
    with step_options.applied(options):
        model = kind(device)
        for step in range(STEPS):
            model.step(step, torch.randn(6, 4, generator=torch.Generator().manual_seed(step)))
    return model.result()


def notices_of(kind, device, options=None):
    """Check the result against the plain step's, and return what was said about the graph."""
    options = options or step_options.StepOptions()
    plain = trained(kind, device, step_options.StepOptions(fast=False))
    torch.testing.assert_close(trained(kind, device, options), plain, rtol=1e-4, atol=1e-5)
    return [line for line in options.notices if "graph" in line]


@pytest.mark.parametrize(
    "kind",
    [
        Model,
        LionAtOneRate,
        AssignedRate,
        RememberedRate,
        RateInATensor,
        TimmCosine,
        KeptResult,
        RebuiltSettings,
        Evaluated,
        TransposedGradient,
    ],
)
def test_the_graph_is_kept_and_gives_the_plain_weights(kind, device):
    options = step_options.StepOptions(on_replay=(replays := []).append)
    assert notices_of(kind, device, options) == []
    assert len(replays) >= 5


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        (Muon, "['lr'] changes during the trial"),
        (Lion, "['lr'] changes during the trial"),
        (Lars, "['lr'] changes during the trial"),
        (Adagrad, "without a CUDA graph"),
        (OneCycle, "['betas'] changes during the trial"),
        (OneCycleWithSGD, "['momentum'] changes during the trial"),
        (LateDecay, "['weight_decay'] changes during the trial"),
        (SchedulerInside, "the update itself changes a learning rate"),
        (DecayInside, "the update itself changes a learning rate"),
        (Counter, "changes Python state (self.count)"),
        (ClassCounter, "changes Python state (ClassCounter.count)"),
        (ClosureCounter, "changes Python state (calls)"),
        (HiddenCounter, "a replay made a different update"),
        (PythonRandom, "draws from random"),
        (NumPyRandom, "changes Python state (self.generator)"),
        (LateWeight, "self.weight changes during the trial"),
        (LateGlobal, "SETTINGS['weight'] changes during the trial"),
        (LateUnfreezing, "changes during the trial"),
        (LateUnfreezingWithSGD, "changes during the trial"),
        (ChangedArgument, "changes one of its arguments"),
        (TrainedArgument, "an argument of the update needs a gradient"),
        (ReboundAverage, "changes Python state (self.average)"),
    ],
)
def test_the_graph_is_given_up_in_one_line_and_the_weights_are_the_plain_ones(kind, reason, device):
    (notice,) = notices_of(kind, device)
    assert reason in notice


@pytest.mark.parametrize("collects", [False, True])
def test_a_callback_of_the_garbage_collector_is_no_part_of_the_update(collects, device):
    class Littering(Model):
        def factor(self):
            if collects:
                gc.collect(0)
            return float(bool([[] for _ in range(2 * gc.get_threshold()[0])]))

    def count(phase, info):
        global COLLECTIONS
        COLLECTIONS += 1

    gc.callbacks.append(count)
    try:
        assert notices_of(Littering, device) == []
    finally:
        gc.callbacks.remove(count)


@pytest.mark.parametrize("kind", [Accumulating, Sparse, Complex])
def test_gradients_that_add_up_or_that_cannot_be_fused_give_the_plain_weights(kind, device):
    assert len(notices_of(kind, device)) <= 1


def test_a_worker_checks_each_kind_of_update_once(monkeypatch):
    graphs, options, replays = use_tapes(monkeypatch), step_options.StepOptions(), []
    for kind in (Model, AssignedRate, Evaluated, Model):
        before = graphs.replayed
        assert notices_of(kind, "cpu", options) == []
        replays.append(graphs.replayed - before)
    checked, unchecked = STEPS - 5 + 3, STEPS - 5  # a check replays each of three updates twice
    assert replays == [checked, unchecked, checked - 2, unchecked]  # two steps follow eval()


@pytest.mark.parametrize(
    ("spread", "bias", "kept"), [(0.1, 0, True), (0, 0.02, False), (0.01, 1, False)]
)
def test_the_tolerance_is_what_two_replays_differ_by(monkeypatch, spread, bias, kept):
    """The replays are noisy, as atomic additions make a GPU's, or wrong by a share of the update."""
    graphs, options, noise = use_tapes(monkeypatch), step_options.StepOptions(), torch.Generator()

    def record(run, record=graphs.record):
        result, replay = record(run)

        def inexact():
            before = weight.clone()
            replay()
            weight.add_((weight - before) * (bias + spread * torch.randn(8, 4, generator=noise)))

        return result, inexact

    graphs.record = record
    with step_options.applied(options):
        weight = (model := Model("cpu")).network[0].weight.data
        for step in range(8):
            model.step(step, torch.randn(6, 4))
    assert (bool(options.proved), len(options.notices)) == (kept, 0 if kept else 1)


def test_no_room_for_the_check_loses_no_step(monkeypatch):
    graphs = use_tapes(monkeypatch)
    failures = iter([True])

    def run_out(optimizer, *_):
        if graphs.replayed and next(failures, False):
            raise torch.OutOfMemoryError

    with register_optimizer_step_post_hook(run_out):
        (notice,) = notices_of(Evaluated, "cpu")
    assert "no room to check" in notice
