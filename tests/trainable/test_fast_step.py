from copy import deepcopy

import pytest
import torch
from torch import nn

from raysearch import FastStep, Schedule
from raysearch._trainable import step_options
from raysearch._trainable.state_file import dump_state, parse_state
from replay import use_tapes

GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=GPU)])
def device(request, monkeypatch):
    if request.param == "cpu":
        use_tapes(monkeypatch)
    return request.param


class Model:
    def __init__(self, device="cpu", reads=False, **options):
        torch.manual_seed(0)
        self.network = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Tanh(), nn.Conv2d(4, 1, 3)).to(device)
        self.optimizer = torch.optim.Adam(self.network.parameters(), fused=True)
        self.scheduler = Schedule(policy="poly", power=1, base_lr=0.01).scheduler(self.optimizer, 9)
        self.weight, self.reads, self.runs = torch.ones((), device=device), reads, 0
        self.fast = FastStep(self.update, [self.network], [self.optimizer], **options)

    def update(self, images):
        self.runs += 1
        loss = self.weight * (self.network(images) - 1).square().mean()
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return {"loss": torch.tensor(loss.item()) if self.reads else loss}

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
    assert model.runs == len(steps)
    return losses


def near(losses, device):
    return pytest.approx(losses, rel=1e-5 if device == "cpu" else 0.03)


def test_a_captured_step_equals_the_plain_one_and_runs_no_python(device):
    seen = []
    with step_options.applied(settings := step_options.StepOptions(on_replay=seen.append)):
        model = Model(device)
        assert model.train(range(8)) == near(plain(), device)
    assert (model.runs, seen) == (4, [model.optimizer] * 4)
    assert not [line for line in settings.notices if "graph" in line]


def test_a_changed_rate_or_loss_weight_takes_effect_in_a_captured_step(device):
    model = Model(device)
    *_, before = model.train(range(10))  # the rate has reached 0
    weights = deepcopy(list(model.network.parameters()))
    model.weight.fill_(3)
    assert model.train([9]) == pytest.approx([3 * before])
    assert all(map(torch.equal, model.network.parameters(), weights))
    assert model.runs == 4


def test_a_loaded_checkpoint_is_captured_anew_and_opens_on_a_cpu(device):
    model = Model(device)
    model.train(range(5))
    parts = ("network", "optimizer", "scheduler")
    saved = dump_state([getattr(model, part).state_dict() for part in parts])
    expected = model.train(range(5, 11))
    with step_options.applied(step_options.StepOptions(fast=False)):
        other = Model()
    for resumed in (model, other):
        for part, state in zip(parts, parse_state(saved), strict=True):
            getattr(resumed, part).load_state_dict(state)
        assert resumed.train(range(5, 11)) == near(expected, device)
    assert model.runs == 8


def test_a_batch_of_another_shape_runs_beside_the_graph(device):
    def mixed(model):
        return model.train(range(5)) + model.train([5], side=10) + model.train([6, 7])

    with step_options.applied(step_options.StepOptions(fast=False)):
        expected = mixed(Model())
    assert mixed(model := Model(device)) == near(expected, device)
    assert model.runs == 5


def test_a_step_that_reads_a_value_is_not_captured_and_says_so(device):
    with step_options.applied(settings := step_options.StepOptions()):
        assert (model := Model(device, reads=True)).train(range(8)) == near(plain(), device)
    assert model.runs == 8
    assert "without a CUDA graph, since it waits for the GPU" in settings.notices[-1]


def test_a_failed_capture_loses_no_step(monkeypatch):
    def refuse(run):
        raise RuntimeError("operation not permitted when stream is capturing")

    use_tapes(monkeypatch).record = refuse
    with step_options.applied(settings := step_options.StepOptions()):
        assert Model().train(range(8)) == near(plain(), "cpu")
    assert len(settings.notices) == 1 and "operation not permitted" in settings.notices[0]


def test_one_compile_serves_every_trial_and_evaluation_compiles_nothing(monkeypatch):
    compiled, original = [], torch.compile

    def backend(graph, inputs):
        compiled.append(graph)
        return graph

    monkeypatch.setattr(
        torch, "compile", lambda f, **options: original(f, backend=backend, **options)
    )
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", "")
    monkeypatch.delenv("TORCHINDUCTOR_CACHE_DIR")
    with step_options.applied(step_options.StepOptions(compile=True)):
        for _ in range(3):
            model = Model()
            assert model.train(range(2)) == near(plain(range(2)), "cpu")
            model.network.eval()(torch.zeros(1, 3, 9, 9))
    assert len(compiled) == 1


def test_bfloat16_stays_within_the_networks_and_the_update(monkeypatch):
    monkeypatch.setattr("raysearch._trainable.fast_step._cpu_has_bfloat16", lambda: True)
    model, types = Model(bfloat16_on_cpu=True), []
    for module in (model.network[0], model.network):
        module.register_forward_hook(lambda _, __, made: types.append(made.dtype))
    model.train([0])
    model.network(torch.zeros(1, 3, 8, 8))
    assert types == [torch.bfloat16, torch.float32, torch.float32, torch.float32]
    assert plain(bfloat16_on_cpu=True) == plain()


@pytest.mark.parametrize(
    ("version", "abilities", "said"),
    [((8, 0), (True, True), 0), ((7, 5), (False, True), 1), ((6, 1), (False, False), 1)],
)
def test_an_older_gpu_falls_back_with_a_line(monkeypatch, version, abilities, said):
    from raysearch._trainable.fast_step import _gpu_abilities

    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: version)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "Tesla")
    with step_options.applied(settings := step_options.StepOptions()):
        assert _gpu_abilities(torch.device("cuda")) == abilities
    assert len(settings.notices) == said


def test_on_a_gpu_every_group_is_capturable_even_an_empty_one(monkeypatch):
    from raysearch._trainable.fast_step import _prepare

    optimizer = torch.optim.Adam([{"params": [nn.Parameter(torch.ones(1))]}, {"params": []}])
    monkeypatch.setattr(torch, "tensor", lambda rate, device: rate)
    _prepare(optimizer, torch.device("cuda"), True)
    assert [(g["capturable"], g["fused"]) for g in optimizer.param_groups] == [(True, True)] * 2
