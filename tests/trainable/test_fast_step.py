import itertools
from copy import deepcopy

import pytest
import torch
from torch import nn

from pretend_gpu import CUDA, pretend_gpu
from raysearch import FastStep, Schedule
from raysearch._trainable.fast import step_options
from raysearch._trainable.fast.optimizers import prepare
from replay import use_tapes
from support import through_a_file

UNTIL_REPLAYED = 8  # four steps to warm up, the capture, and three that check it


class Model:
    def __init__(self, device="cpu", reads=False, **options):
        torch.manual_seed(0)
        self.network = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Tanh(), nn.Conv2d(4, 1, 3)).to(device)
        self.optimizer = torch.optim.Adam(self.network.parameters(), fused=True)
        self.scheduler = Schedule(policy="poly", power=1, base_lr=0.01).scheduler(self.optimizer, 9)
        self.weight, self.reads = torch.ones((), device=device), reads
        self._count = itertools.count().__next__  # a counter that FastStep cannot see
        self.fast = FastStep(self.update, [self.network], [self.optimizer], **options)

    def update(self, images):
        self._count()
        loss = self.weight * (self.network(images) - 1).square().mean()
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return {"loss": torch.tensor(loss.item()) if self.reads else loss}

    def runs(self):
        """How often the Python of `update` has run. Ask once."""
        return self._count()

    def train(self, steps, side=8):
        losses = []
        for step in steps:
            images = torch.rand(2, 3, side, side, generator=torch.Generator().manual_seed(step))
            losses.append(self.fast(images)["loss"])
            self.scheduler.step()
        return [loss.item() for loss in losses]


def plain(steps=range(8), **options):
    with step_options.applied(step_options.StepOptions(fast=False)):
        model = Model(**options)
        losses = model.train(steps)
    assert model.runs() == len(steps)
    return losses


def near(losses, device):
    return pytest.approx(losses, rel=1e-5 if device == "cpu" else 0.03)


def test_a_captured_step_equals_the_plain_one_and_runs_no_python(device):
    seen = []
    with step_options.applied(settings := step_options.StepOptions(on_replay=seen.append)):
        model = Model(device)
        assert model.train(range(12)) == near(plain(range(12)), device)
    assert (model.runs(), seen) == (UNTIL_REPLAYED, [model.optimizer] * 4)
    assert not [line for line in settings.notices if "graph" in line]


def test_a_changed_rate_or_loss_weight_takes_effect_in_a_captured_step(device):
    model = Model(device)
    *_, before = model.train(range(10))  # the rate has reached 0
    weights = deepcopy(list(model.network.parameters()))
    model.weight.fill_(3)
    assert model.train([9]) == pytest.approx([3 * before])
    assert all(map(torch.equal, model.network.parameters(), weights))
    assert model.runs() == UNTIL_REPLAYED


def test_a_loaded_checkpoint_is_captured_anew_and_opens_on_a_cpu(device):
    model = Model(device)
    model.train(range(5))  # the last of these is captured
    parts = ("network", "optimizer", "scheduler")
    saved = through_a_file([getattr(model, part).state_dict() for part in parts])
    expected = model.train(range(5, 11))
    with step_options.applied(step_options.StepOptions(fast=False)):
        other = Model()
    for resumed in (model, other):
        for part, state in zip(parts, deepcopy(saved), strict=True):
            getattr(resumed, part).load_state_dict(state)
        assert resumed.train(range(5, 11)) == near(expected, device)
    assert model.runs() == UNTIL_REPLAYED + 6


def test_a_batch_of_another_shape_runs_beside_the_graph(device):
    def mixed(model):
        return model.train(range(8)) + model.train([8], side=10) + model.train([9, 10])

    with step_options.applied(step_options.StepOptions(fast=False)):
        expected = mixed(Model())
    assert mixed(model := Model(device)) == near(expected, device)
    assert model.runs() == UNTIL_REPLAYED + 1


def test_a_step_that_reads_a_value_is_not_captured_and_says_so(device):
    with step_options.applied(settings := step_options.StepOptions()):
        assert (model := Model(device, reads=True)).train(range(8)) == near(plain(), device)
    assert model.runs() == 8
    assert "without a CUDA graph, since it waits for the GPU" in settings.notices[-1]


def test_a_failed_capture_loses_no_step(monkeypatch):
    def refuse(run):
        raise RuntimeError("operation not permitted when stream is capturing")

    use_tapes(monkeypatch).record = refuse
    with step_options.applied(settings := step_options.StepOptions()):
        assert Model().train(range(8)) == near(plain(), "cpu")
    assert len(settings.notices) == 1 and "operation not permitted" in settings.notices[0]


def test_when_one_graph_is_destroyed_the_other_is_captured_again_before_it_replays(monkeypatch):
    graphs = use_tapes(monkeypatch)
    with step_options.applied(step_options.StepOptions()):
        kept, other = Model(), Model()
        other.train(range(9))
        losses = kept.train(range(9))
        other.fast._captured.give_up("of a test")
        replayed = graphs.replayed
        losses += kept.train([9, 10])
        assert (graphs.recorded, graphs.replayed) == (3, replayed)
        losses += kept.train([11, 12])
    assert (graphs.recorded, graphs.replayed) == (3, replayed + 2)
    assert losses == near(plain(range(13)), "cpu")


def test_one_compile_serves_every_trial_and_evaluation_compiles_nothing(monkeypatch):
    use_tapes(monkeypatch)
    monkeypatch.setattr(FastStep, "_possible_tunings", lambda *_: {"compiled", "channels-last"})
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    compiled, original = [], torch.compile

    def backend(graph, inputs):
        compiled.append(graph)
        return graph

    monkeypatch.setattr(
        torch, "compile", lambda f, **options: original(f, backend=backend, **options)
    )
    with step_options.applied(step_options.StepOptions(compile=True)):
        for _ in range(3):
            model = Model()
            assert model.train(range(3)) == near(plain(range(3)), "cpu")
            model.network.eval()(torch.zeros(1, 3, 9, 9))
    assert len(compiled) == 1 and "channels_last" in compiled[0].code


def test_bfloat16_stays_within_the_networks_and_the_update(monkeypatch):
    monkeypatch.setattr("raysearch._trainable.fast.precision._cpu_has_bfloat16", lambda: True)
    model, types = Model(bfloat16_on_cpu=True), []
    for module in (model.network[0], model.network):
        module.register_forward_hook(lambda _, __, made: types.append(made.dtype))
    model.train([0])
    model.network(torch.zeros(1, 3, 8, 8))
    assert types == [torch.bfloat16, torch.float32, torch.float32, torch.float32]
    assert plain(bfloat16_on_cpu=True) == plain()


def test_on_a_gpu_every_group_is_capturable_even_an_empty_one():
    with pretend_gpu():
        weight = nn.Parameter(torch.ones(1, device=CUDA))
        prepare(optimizer := torch.optim.Adam([{"params": [weight]}, {"params": []}]), CUDA, True)
    assert [(g["capturable"], g["fused"]) for g in optimizer.param_groups] == [(True, True)] * 2


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_the_graph_of_the_last_trial_holds_no_memory_in_the_next():
    peaks = []
    with step_options.applied(step_options.StepOptions()):
        for _ in range(3):
            model = Model("cuda")
            model.train([0], side=1024)
            torch.cuda.reset_peak_memory_stats()
            model.train(range(1, 10), side=1024)
            peaks.append(torch.cuda.max_memory_reserved())
    assert max(peaks[1:]) < 1.3 * peaks[0]
