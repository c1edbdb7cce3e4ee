import pytest
import torch
from torch import nn

from raysearch import FastStep, Trainable
from raysearch._trainable.fast import precision, step_options


class Cancelling(nn.Linear):
    """Its result is a small difference of large numbers, which bfloat16 loses."""

    def forward(self, x):
        return super().forward(x + 3000) - super().forward(torch.full_like(x, 3000))


class Float32Only(nn.Linear):
    def forward(self, x):
        return super().forward(x).put(torch.tensor([0]), torch.zeros(1))  # it mixes no types


class OtherMasks(nn.Linear):
    """Dropout that draws differently in bfloat16, as a GPU's does."""

    def forward(self, x):
        x = super().forward(x)
        masks = torch.rand(2, *x.shape) < 0.1
        return x * masks[0 if x.dtype == torch.float32 else 1]


def deep(*sizes, bias):
    """Untrained, its gradient changes wholly at any rounding, as a ResNet-50's does."""
    blocks = [(nn.Linear(*sizes, bias), nn.BatchNorm1d(8), nn.ReLU()) for _ in range(30)]
    return nn.Sequential(*(layer for block in blocks for layer in block), nn.Linear(*sizes))


class Model(Trainable):
    def __init__(self, layer):
        self.layer, self.resets = layer, 0

    def restart(self):
        torch.manual_seed(0)
        self.resets += 1
        self.network = self.layer(8, 8, bias=False)
        self.optimizer = torch.optim.SGD(self.network.parameters(), 0.1)
        self.fast = FastStep(self.update, [self.network], [self.optimizer], bfloat16_on_cpu=True)

    def step(self, step):
        return self.fast(torch.randn(16, 8))

    def update(self, x):
        self.optimizer.zero_grad()
        (self.network(x) - x).square().mean().backward()
        self.optimizer.step()


@pytest.fixture(autouse=True)
def bfloat16(monkeypatch):
    monkeypatch.setattr(precision, "_cpu_has_bfloat16", lambda: True)


def trial(layer, options, kind=Model):
    with step_options.applied(options):
        precision.begin_trial(model := kind(layer), model.restart)
        for step in range(3):
            model.step(step)
    return model


@pytest.mark.parametrize("layer", [nn.Linear, OtherMasks])
def test_a_sound_network_stays_tuned_and_the_trial_that_decides_is_like_the_rest(layer):
    first, second = (trial(layer, options) for options in [step_options.StepOptions()] * 2)
    plain = trial(layer, step_options.StepOptions(fast=False))
    assert first.resets > second.resets == plain.resets == 1
    assert torch.equal(first.network.weight, second.network.weight)
    assert not torch.equal(first.network.weight, plain.network.weight)


def test_a_gradient_that_is_sensitive_to_any_rounding_is_no_fault():
    trial(deep, options := step_options.StepOptions())
    assert [*options.decided.values()] == ["tuned"]


@pytest.mark.parametrize(("layer", "said"), [(Cancelling, "away from"), (Float32Only, "failed")])
def test_a_wrong_gradient_puts_the_whole_study_in_float32(layer, said):
    first = trial(layer, options := step_options.StepOptions())
    assert [*options.decided.values()] == ["float32"]
    assert len(options.notices) == 1 and said in options.notices[0]
    plain = trial(layer, step_options.StepOptions(fast=False))
    elsewhere = trial(layer, step_options.StepOptions(decided=options.decided))
    assert torch.equal(first.network.weight, plain.network.weight)
    assert torch.equal(elsewhere.network.weight, plain.network.weight) and elsewhere.resets == 1


def test_each_architecture_of_a_study_is_checked_and_keeps_its_own_precision():
    options = step_options.StepOptions()
    sound, faulty, again = (trial(layer, options) for layer in (nn.Linear, Cancelling, nn.Linear))
    plain = trial(Cancelling, step_options.StepOptions(fast=False))
    assert [*options.decided.values()] == ["tuned", "float32"] and again.resets == 1
    assert torch.equal(faulty.network.weight, plain.network.weight)
    assert torch.equal(again.network.weight, sound.network.weight)


def test_gradients_that_add_up_over_steps_are_checked_too():
    class Accumulating(Model):
        def update(self, x):
            (self.network(x) - x).square().mean().backward()

    trial(Cancelling, options := step_options.StepOptions(), Accumulating)
    assert [*options.decided.values()] == ["float32"]


def test_a_fault_of_the_compiler_costs_only_the_compiling(monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda forward, **_: lambda x: -forward(x))
    model = trial(nn.Linear, options := step_options.StepOptions(compile=True))
    assert [*options.decided.values()] == ["uncompiled"] and "uncompiled" in options.notices[0]
    uncompiled = trial(nn.Linear, step_options.StepOptions())
    assert torch.equal(model.network.weight, uncompiled.network.weight)


def test_a_trial_whose_gradient_is_not_finite_decides_nothing():
    def broken(*sizes, bias):
        nn.init.constant_((layer := nn.Linear(*sizes)).weight, float("nan"))
        return layer

    trial(broken, options := step_options.StepOptions())
    assert options.decided == {}


@pytest.mark.parametrize(
    ("version", "abilities", "said"),
    [((8, 0), (True, True), 0), ((7, 5), (False, True), 1), ((6, 1), (False, False), 1)],
)
def test_an_older_gpu_falls_back_with_a_line(monkeypatch, version, abilities, said):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: version)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "Tesla")
    with step_options.applied(options := step_options.StepOptions()):
        assert precision.abilities(torch.device("cuda"), False) == abilities
    assert len(options.notices) == said
