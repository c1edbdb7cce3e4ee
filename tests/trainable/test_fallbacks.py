"""Code that runs with `fast: false` runs with it on, and makes the same update or says why not."""

from copy import deepcopy
from functools import partial

import pytest
import torch
from torch import nn

import raysearch
from raysearch import FastStep
from raysearch._commands.check import run_check
from raysearch._space.loading import load_space
from raysearch._trainable.fast import capture, precision, step_options
from raysearch._trainable.fast.step_options import StepOptions
from replay import use_tapes
from support import drive


class Net(nn.Module):
    def __init__(self, views):
        super().__init__()
        self.views, self.body = views, nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4))
        self.head = nn.Linear(16, 1)

    def forward(self, x):
        self.maps = x = self.body(x)
        return self.head(x.view(len(x), -1) if self.views else x.flatten(1))


class Model(raysearch.Trainable):
    views = False

    def restart(self):
        torch.manual_seed(0)
        self.net = Net(self.views)
        self.optimizer = torch.optim.SGD(self.net.parameters(), 0.01)
        self.fast = FastStep(self.update, self.networks(), [self.optimizer])

    def networks(self):
        return [self.net]

    def loss(self, x):
        return self.net(x).square().mean()

    def update(self, x):
        self.optimizer.zero_grad()
        self.loss(x).backward()
        self.optimizer.step()

    def step(self, step):
        self.fast(torch.randn(8, 3, 4, 4))


class Viewing(Model):
    views = True


class ViewingOutside(Model):
    def networks(self):
        return [self.net.body]

    def loss(self, x):
        weights = nn.utils.parameters_to_vector(self.net.parameters())  # by `view`
        return self.net.body(x).view(8, -1)[:, 1].square().mean() + weights.square().sum()


class Taught(Model):
    def loss(self, x):
        teacher = deepcopy(self.net.body).requires_grad_(False)
        teacher[0].weight.zero_()
        return (self.net.body(x) - teacher(x) - 1).square().mean()

    def networks(self):
        return [self.net.body]


@pytest.fixture
def tunings(monkeypatch):
    """Those of a GPU without bfloat16, which change no value. A test may add to them."""
    monkeypatch.setattr(FastStep, "_possible_tunings", lambda *_: possible)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    possible = {"channels-last"}
    return possible


def trial(kind, options, steps=2):
    with step_options.applied(options):
        precision.begin_trial(model := kind(), model.restart)
        for step in range(steps):
            model.step(step)
    return model


def assert_as_plain(model, steps=2):
    plain = trial(type(model), StepOptions(fast=False), steps)
    torch.testing.assert_close(model.net.state_dict(), plain.net.state_dict())


def test_a_network_that_fails_channels_last_loses_only_that_in_any_trial(tunings):
    first = trial(Model, options := StepOptions())
    assert not first.net.maps.is_contiguous() and options.notices == []
    assert_as_plain(trial(Viewing, options))
    (line,) = options.notices
    assert "Net runs without the channels-last layout" in line and "view size" in line
    tunings.add("bfloat16")
    half = trial(Viewing, options := StepOptions())
    assert (half.net.maps.dtype, options.notices) == (torch.bfloat16, [line])


@pytest.mark.parametrize("kind", [ViewingOutside, Taught])
def test_code_outside_a_network_and_evaluation_see_no_tuning(kind, tunings):
    assert_as_plain(model := trial(kind, options := StepOptions()))
    assert options.notices == [] and model.net.body(torch.ones(2, 3, 4, 4)).is_contiguous()


def test_a_pass_that_has_changed_its_input_is_not_repeated(tunings):
    class Scaling(Viewing):
        def restart(self):
            super().restart()
            self.net.body.register_forward_pre_hook(lambda _, args: args[0].div_(255))

    assert_as_plain(trial(Scaling, options := StepOptions()))
    assert len(options.notices) == 1 and "in plain float32" in options.notices[0]


def test_the_updates_own_autocast_holds(tunings):
    class Half(Model):
        def loss(self, x):
            with torch.autocast("cpu", torch.float16):
                return super().loss(x)

    for more in ((), ["bfloat16"]):
        tunings.update(more)
        assert trial(Half, StepOptions()).net.maps.dtype == torch.float16


def test_many_updates_in_a_step_keep_their_graph(tunings, monkeypatch):
    class Many(Model):
        def step(self, step):
            for _ in range(10):
                super().step(step)

    use_tapes(monkeypatch)
    assert_as_plain(trial(Many, options := StepOptions(), 1), 1)
    assert options.notices == [] and options.proved


def test_a_last_trials_graph_is_gone_once_the_next_has_its_step(monkeypatch):
    use_tapes(monkeypatch)
    old = trial(Model, options := StepOptions(), capture.STEPS_TO_REPLAY).fast._captured
    assert old._graph
    trial(Model, options, steps=0)
    assert old._graph is None


def test_an_old_torch_captures_nothing_and_says_so(monkeypatch):
    monkeypatch.setattr(capture, "CudaGraphs", lambda device: "graphs")
    graphs_under = partial(capture.graphs_for, torch.device("cuda"))
    with step_options.applied(options := StepOptions()):
        for version, graphs in (("2.14.0+cu130", "graphs"), ("2.12.1+cu126", None)):
            monkeypatch.setattr(torch, "__version__", torch.torch_version.TorchVersion(version))
            assert graphs_under() == graphs
    assert options.notices == [
        "The step runs without a CUDA graph, which needs torch 2.14 or later."
    ]


LATE = """
import raysearch, torch

class Late(raysearch.Trainable):
    class Params(raysearch.Params):
        views_from: int = 99
        fails_from: int = 99
        saturates_from: int = 99

    def reset(self, params, seed):
        self.params, self.net = params, torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3))
        self.net.forward = lambda x: (self.net[0](x) + self.logit).sigmoid()
        self.optimizer = torch.optim.SGD(self.net.parameters(), 0.1, momentum=0.9)
        self.fast = raysearch.FastStep(self.update, [self.net], [self.optimizer])

    def step(self, step):
        self.views = step >= self.params.views_from
        assert step < self.params.fails_from, "its own fault"
        self.logit = 8 if step >= self.params.saturates_from else 0
        return self.fast(torch.randn(2, 3, 4, 4))

    def update(self, x):
        self.optimizer.zero_grad()
        maps = self.net[0](x)
        (maps.view(2, -1) if self.views else maps).square().mean().backward()
        self.optimizer.step()
        return {"loss": (1 - self.net(x)).log().mean()}

    def evaluate(self):
        return {"loss": self.net[0].weight.square().sum().item()}

    def state_dict(self):
        return {"net": self.net.state_dict(), "optimizer": self.optimizer.state_dict()}

    def load_state_dict(self, state):
        for name, part in state.items():
            getattr(self, name).load_state_dict(part)
"""


def test_a_trial_that_fails_when_tuned_resumes_plain(tunings, tmp_path, monkeypatch, caplog):
    tunings.add("bfloat16")

    def study(name, *overrides):
        (folder := tmp_path / name).mkdir()
        monkeypatch.chdir(folder)
        (folder / "late.py").write_text(LATE)
        keys = {"trainable": "late.py:Late", "steps": 6, "report_every": 2}
        points = [{f"{what}_from": 3} for what in ("views", "saturates", "fails")]
        params = {key: {"choice": [99, 3], "default": 99} for (key,) in points}
        keys |= {"params": params, "budget": {"trials": 4}}
        keys["search"] = {"early_stopping": False, "try_first": points}
        return drive(*overrides, source=keys).trials

    tuned, plain = study("tuned"), study("plain", "resources.fast=false")
    assert [trial.state for trial in tuned] == ["complete"] * 3 + ["failed"]
    assert tuned[3].error == plain[3].error == "AssertionError: its own fault"
    assert [t.score for t in tuned[:3]] == pytest.approx([t.score for t in plain[:3]])
    assert caplog.text.count("trial-0001 failed with a tuned step (RuntimeError: view size") == 1
    assert caplog.text.count("trial-0002 failed with a tuned step (loss became -inf") == 1


def test_check_falls_back_on_plain_steps_as_a_study_does(tunings, tmp_path, monkeypatch, capfd):
    tunings.add("bfloat16")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "late.py").write_text(LATE)
    keys = "trainable: late.py:Late\nsteps: 6\nreport_every: 2\n"
    (tmp_path / "late.yml").write_text(keys + "params: {views_from: {choice: [3, 9], default: 3}}")
    run_check(load_space("late.yml"), None, as_json=False)
    assert "It failed with a tuned step" in capfd.readouterr().out
