"""Nine vision tasks that train in a fraction of a second, each with a policy and loss weights.

The data is scikit-learn's digits and its two photographs. Validation and test data are apart from
each other and from the training data. Each range spans a factor of ten on either side of a guess.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits, load_sample_images
from torch import Tensor, nn

import raysearch

STEPS = 200
POLICIES = {
    "default": "step",
    "choice": {
        "step": {
            "gamma": {"loguniform": [0.08, 0.5], "default": 0.2},
            "step_size": {"uniform": [0.2, 0.6], "default": 0.4},
        },
        "poly": {"power": {"loguniform": [0.5, 2], "default": 1}},
        "exp": {"final": {"loguniform": [0.02, 0.5], "default": 0.1}},
        "linear": {"hold": {"uniform": [0.2, 0.8], "default": 0.5}},
        "cosine": {},
    },
}
_BATCH = 32


class Task(raysearch.Trainable):
    """A subclass gives its data, its network, the terms of its loss and its score."""

    class Params(raysearch.Params):
        schedule: raysearch.Schedule
        loss: dict[str, float]

    resettable = forkable = ("schedule", "loss")
    rate: ClassVar[float] = 1e-3
    weights: ClassVar[dict[str, float]]
    """The default weight of each term but the first, whose weight is 1."""
    sizes: ClassVar[tuple[int, ...]]

    @classmethod
    def space(cls) -> dict[str, Any]:
        def around(guess: float) -> dict[str, Any]:
            return {"loguniform": [guess / 10, guess * 10], "default": guess}

        schedule = {"base_lr": around(cls.rate), "policy": POLICIES}
        return {"schedule": schedule, "loss": {n: around(w) for n, w in cls.weights.items()}}

    def data(self) -> list[tuple[Tensor, Tensor]]:
        """Return inputs and targets for training, validation and testing."""
        raise NotImplementedError

    def terms(self, x: Tensor, y: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        raise NotImplementedError

    def score(self, x: Tensor, y: Tensor) -> Tensor:
        return F.mse_loss(self.model(x), y)

    def setup(self, params: Params) -> None:
        torch.manual_seed(0)
        self.train, self.validation, self.test = self.data()

    def reset(self, params: Params, seed: int) -> None:
        self.params, self.model = params, _network(*self.sizes)
        self.optimizer = self.make_optimizer()
        self.scheduler = params.schedule.scheduler(self.optimizer, self.steps)

    def make_optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.model.parameters(), fused=True)

    def step(self, step: int) -> None:
        index = torch.randint(len(self.train[0]), (_BATCH,))
        loss, terms = self.terms(*(part[index] for part in self.train))
        for name, term in terms.items():
            loss = loss + self.params.loss[name] * term
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        self.scheduler.step()

    @torch.no_grad()
    def evaluate(self) -> dict[str, float]:
        """The search is told `loss` alone."""
        return {"loss": self.score(*self.validation).item(), "test": self.score(*self.test).item()}

    def state_dict(self) -> dict[str, Any]:
        return {k: getattr(self, k).state_dict() for k in ("model", "optimizer", "scheduler")}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in state.items():
            getattr(self, name).load_state_dict(part)


class Classifier(Task):
    """Noisy digits, under SGD."""

    rate, sizes = 0.03, (64, 96, 10)
    weights: ClassVar = {"smoothing": 0.03, "logits": 1e-3}

    def data(self) -> list[tuple[Tensor, Tensor]]:
        train, *held_out = _digits()
        return [train, *((_noisy(x.repeat(2, 1)), y.repeat(2)) for x, y in held_out)]

    def make_optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.model.parameters(), momentum=0.9, fused=True)

    def augmented(self, images: Tensor) -> Tensor:
        return _noisy(images)

    def terms(self, x: Tensor, y: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        logits = self.model(self.augmented(x))
        logs = logits.log_softmax(1)
        return F.nll_loss(logs, y), {"smoothing": -logs.mean(), "logits": logits.square().mean()}

    def score(self, x: Tensor, y: Tensor) -> Tensor:
        return F.cross_entropy(self.model(x), y)


class FewLabels(Classifier):
    """Sixty labelled digits, and the other training digits without their labels."""

    weights: ClassVar = {"consistency": 1.0, "entropy": 0.1}

    def data(self) -> list[tuple[Tensor, Tensor]]:
        (self.unlabelled, labels), *held_out = super().data()
        return [(self.unlabelled[:60], labels[:60]), *held_out]

    def terms(self, x: Tensor, y: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        others = self.unlabelled[torch.randint(len(self.unlabelled), (_BATCH,))]
        labelled, noisy, clean = (
            self.model(torch.cat([_noisy(torch.cat([x, others])), others])).log_softmax(1).chunk(3)
        )
        return F.nll_loss(labelled, y), {
            "consistency": 10 * F.mse_loss(noisy.exp(), clean.detach().exp()),
            "entropy": -10 * (clean.exp() * clean).mean(),
        }

    def score(self, x: Tensor, y: Tensor) -> Tensor:
        return F.mse_loss(self.model(x).softmax(1), F.one_hot(y, 10).float())  # Brier's


class OverfitsEarly(Classifier):
    """A hundred digits, with no augmentation, of which a third have a label drawn at random."""

    rate, examples, mislabelled = 0.07, 100, 0.33

    def data(self) -> list[tuple[Tensor, Tensor]]:
        (images, labels), *held_out = super().data()
        images, labels = images[: self.examples], labels[: self.examples]
        is_wrong = torch.rand(len(labels)) < self.mislabelled
        return [(images, labels.where(~is_wrong, torch.randint_like(labels, 10))), *held_out]

    def augmented(self, images: Tensor) -> Tensor:
        return images


class OverfitsLate(OverfitsEarly):
    """More digits, fewer wrong labels and a lower rate."""

    rate, examples, mislabelled = 0.05, 200, 0.2


class Denoiser(Task):
    """Patches of 8 x 8 pixels from photographs."""

    rate = 3e-3
    sizes: ClassVar[tuple[int, ...]] = (64, 96, 64)
    weights: ClassVar = {"absolute": 0.1, "edges": 0.3}

    def data(self) -> list[tuple[Tensor, Tensor]]:
        return [(self.spoil(patches), patches) for patches in _patches()]

    def spoil(self, patches: Tensor) -> Tensor:
        return _noisy(patches, 0.15)

    def terms(self, x: Tensor, y: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        error = self.model(x) - y
        edges = error.view(-1, 8, 8).diff().abs().mean()
        return error.square().mean(), {"absolute": error.abs().mean(), "edges": edges}


class Inpainter(Denoiser):
    """The same patches, with half of their pixels missing."""

    sizes = (128, 96, 96, 64)

    def spoil(self, patches: Tensor) -> Tensor:
        kept = (torch.rand_like(patches) < 0.5).float()
        return torch.cat([patches * kept, kept - 0.5], 1)


class Segmenter(Task):
    """Finds the ink of a digit that is drawn faintly on a photograph."""

    rate, sizes = 3e-3, (64, 96, 64)
    weights: ClassVar = {"dice": 1.0, "smoothness": 0.03}

    def data(self) -> list[tuple[Tensor, Tensor]]:
        masks = [(x.repeat(3, 1) > 0.1).float() for x, _ in _digits()]
        grounds = [patches[: len(mask)] for patches, mask in zip(_patches(), masks, strict=True)]
        return [(_noisy(m / 2 + ground, 0.2), m) for ground, m in zip(grounds, masks, strict=True)]

    def terms(self, x: Tensor, y: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        logits = self.model(x)
        found = logits.sigmoid()
        return F.binary_cross_entropy_with_logits(logits, y), {
            "dice": 1 - 2 * (found * y).sum() / (found + y).sum(),
            "smoothness": found.view(-1, 8, 8).diff().abs().mean(),
        }

    def score(self, x: Tensor, y: Tensor) -> Tensor:
        found = self.model(x) > 0
        return 1 - (found & y.bool()).sum() / (found | y.bool()).sum()


class Gan(Task):
    """Draws digits. Its score is the energy distance between drawn and real ones."""

    rate, sizes = 2e-3, (8, 64, 64)
    weights: ClassVar = {"moments": 1.0, "logits": 0.01}

    def data(self) -> list[tuple[Tensor, Tensor]]:
        return [(torch.randn(len(x), 8), x) for x, _ in _digits()]

    def make_optimizer(self) -> torch.optim.Optimizer:
        self.critic = _network(64, 64, 1)
        weights = [*self.model.parameters(), *self.critic.parameters()]
        return torch.optim.Adam(weights, betas=(0.5, 0.99), fused=True)

    def terms(self, x: Tensor, y: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        drawn = self.model(torch.randn_like(x))
        opposed = 2 * drawn.detach() - drawn  # the same values, with the gradient reversed
        real, fake = (logits := self.critic(torch.cat([y, opposed]))).chunk(2)
        moments = F.mse_loss(_moments(drawn), _moments(y))
        terms = {"moments": moments, "logits": logits.square().mean()}
        return F.softplus(torch.cat([-real, fake])).mean(), terms

    def score(self, x: Tensor, y: Tensor) -> Tensor:
        drawn, real = self.model(x[:200]), y[:200]
        distances = [torch.cdist(*pair).mean() for pair in ((drawn, real), (drawn, drawn))]
        return 2 * distances[0] - distances[1] - torch.cdist(real, real).mean()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"critic": self.critic.state_dict()}


class Vae(Gan):
    """A variational autoencoder of digits, whose samples are scored as the GAN's are."""

    rate = 3e-3
    weights: ClassVar = {"divergence": 0.03, "absolute": 0.1}

    def make_optimizer(self) -> torch.optim.Optimizer:
        self.critic = _network(64, 64, 16)  # the encoder
        return torch.optim.Adam([*self.model.parameters(), *self.critic.parameters()], fused=True)

    def terms(self, x: Tensor, y: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        mean, log_deviation = self.critic(y).chunk(2, 1)
        error = self.model(mean + log_deviation.exp() * torch.randn_like(mean)) - y
        divergence = ((mean.square() + (2 * log_deviation).exp() - 1) / 2 - log_deviation).mean()
        return error.square().mean(), {"divergence": divergence, "absolute": error.abs().mean()}


TUNING = (Classifier, Denoiser, Gan)
"""The tasks on which the settings of branching were chosen."""
HELD_OUT = (FewLabels, Inpainter, Segmenter, Vae)
OVERFITTING = (OverfitsEarly, OverfitsLate)


def _network(*sizes: int) -> nn.Module:
    def layers() -> Iterator[nn.Module]:
        for index in range(1, len(sizes)):
            yield from (nn.ReLU(), nn.Linear(sizes[index - 1], sizes[index]))

    return nn.Sequential(*list(layers())[1:])


def _moments(images: Tensor) -> Tensor:
    return torch.stack(torch.std_mean(images, 0))


def _noisy(images: Tensor, deviation: float = 0.3) -> Tensor:
    return images + deviation * torch.randn_like(images)


@cache
def _digits() -> list[tuple[Tensor, Tensor]]:
    digits = load_digits()
    images, labels = torch.tensor(digits.data).float() / 16 - 0.3, torch.tensor(digits.target)
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
    return [(images[part], labels[part]) for part in order.split([997, 400, 400])]


@cache
def _patches() -> list[Tensor]:
    photographs = torch.stack([torch.tensor(image) for image in load_sample_images().images])
    patches = F.unfold(photographs.float().mean(3)[:, None] / 255 - 0.5, 8, stride=8).mT.flatten(
        0, 1
    )
    order = torch.randperm(len(patches), generator=torch.Generator().manual_seed(0))
    return [patches[part] for part in order.split([len(patches) - 2400, 1200, 1200])]
