import os

import pytest
import torch

import raysearch


class Sound(raysearch.Trainable):
    class Params(raysearch.Params):
        rate: float = 0.1

    resettable = ("rate",)

    def reset(self, params, seed):
        self.network = torch.nn.Linear(2, 1)
        self.optimizer = torch.optim.SGD(self.network.parameters(), params.rate, momentum=0.9)

    def batch(self):
        return torch.randn(4, 2)

    def step(self, step):
        loss = self.network(self.batch()).square().mean()
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return {"loss": loss}

    def evaluate(self):
        return {"loss": self.network.weight.norm().item(), "undefined": float("nan")}

    def state_dict(self):
        return {"network": self.network.state_dict(), "optimizer": self.optimizer.state_dict()}

    def load_state_dict(self, state):
        for name, part in state.items():
            getattr(self, name).load_state_dict(part)


class ForgetsMomentum(Sound):
    def state_dict(self):
        return {"network": self.network.state_dict()}


class DrawsInPlace(Sound):
    def pictures(self):
        return {"weights": self.network.weight.data.clamp_(0, 0.01)}


class KeepsItsPlace(Sound):
    def setup(self, params):
        self.generator = torch.Generator()

    def batch(self):
        return torch.randn(4, 2, generator=self.generator)


class IgnoresTheNewRate(Sound):
    def setup(self, params):
        self.params = params

    def reset(self, params, seed):
        super().reset(self.params, seed)


class Unseeded(Sound):
    def batch(self):
        return super().batch() + 1e-3 * int.from_bytes(os.urandom(4)) / 2**32


def test_a_sound_class_passes():
    assert raysearch.check_trainable(Sound, {"rate": 0.05}, other={"rate": 0.3}) is None


@pytest.mark.parametrize(
    ("kind", "said"),
    [
        (ForgetsMomentum, r"resumed from a checkpoint: step\(3\).loss differs. `state_dict` must"),
        (DrawsInPlace, "`pictures` must change none"),
        (KeepsItsPlace, "run after another trial: step.2..loss differs. `reset` must"),
        (IgnoresTheNewRate, "every parameter in `resettable`"),
        (Unseeded, "run twice"),
    ],
)
def test_each_breach_is_named_with_its_fix(kind, said):
    with pytest.raises(AssertionError, match=said):
        raysearch.check_trainable(kind, other={"rate": 0.3})


def test_a_tolerance_allows_for_sums_that_vary_and_for_no_more():
    raysearch.check_trainable(Unseeded, tolerance=0.05)
    with pytest.raises(AssertionError, match="resumed"):
        raysearch.check_trainable(ForgetsMomentum, tolerance=0.01)
