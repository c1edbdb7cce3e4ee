"""The mean of a trial's recent weights, by which a rung can judge it fairly.

A high learning rate keeps the weights bouncing around a good solution, which hides how good a
schedule that decays late is. Their mean is close to what the decay would give, and costs no steps.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

_SAMPLES = 16


class WeightAverage:
    """Finds the weights through the optimisers that step, so a trainable need not know of it.

    It covers the steps since the report at `start`, but at most the later half of all so far.
    """

    def __init__(self, start: int, stop: int) -> None:
        start = max(start, stop // 2)
        self._steps = range(stop, start, -max(1, (stop - start) // _SAMPLES))
        self._optimizers: dict[int, Optimizer] = {}
        self._means: dict[Tensor, tuple[Tensor, int]] = {}

    def __bool__(self) -> bool:
        return bool(self._means)

    def watch(self, optimizer: Optimizer, *_: Any) -> None:
        """A hook that runs before every optimiser's step."""
        self._optimizers[id(optimizer)] = optimizer

    def after(self, steps: int) -> None:
        """Call it after each update, with the number made so far."""
        if steps in self._steps and len(self._steps) > 1:
            self._sample()

    @torch.no_grad()
    def _sample(self) -> None:
        groups = [group for each in self._optimizers.values() for group in each.param_groups]
        for weight in {w for group in groups for w in group["params"] if w.requires_grad}:
            if weight in self._means:
                mean, count = self._means[weight]
                self._means[weight] = mean.lerp_(weight.to(mean.dtype), 1 / (count + 1)), count + 1
            else:
                precise = torch.promote_types(weight.dtype, torch.float32)
                self._means[weight] = weight.to(precise, copy=True), 1

    @contextmanager
    def applied(self) -> Iterator[None]:
        """The weights are their means within the block, and exactly as they were after it."""
        latest = {weight: weight.detach().to("cpu", copy=True) for weight in self._means}
        try:
            for weight, (mean, _) in self._means.items():
                weight.detach().copy_(mean)
            yield
        finally:
            for weight, value in latest.items():
                weight.detach().copy_(value)
