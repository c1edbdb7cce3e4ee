"""The mean of a trial's recent weights, by which a rung can judge it fairly.

A high learning rate keeps the weights bouncing around a good solution, which hides how good a
schedule that decays late is. Their mean is close to what the decay would give, and costs no steps.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

_SAMPLES = 16


class WeightAverage:
    """The running mean of a trial's recent weights, which it finds through the optimisers.

    It covers the steps since the report at `start`, but at most the later half of all so far.
    """

    def __init__(self, start: int, stop: int) -> None:
        start = max(start, stop // 2)
        self._steps = range(stop, start, -max(1, (stop - start) // _SAMPLES))
        self._optimizers: dict[int, Optimizer] = {}
        self._means: dict[int, tuple[Tensor, Tensor, int]] = {}
        """By a weight's address: the weight, its mean and the number of samples."""

    def __bool__(self) -> bool:
        return bool(self._means)

    def state(self, model_state: Any) -> dict[int, tuple[Tensor, int]]:
        """By the weights' places in a trainable's state, which outlast the process."""
        found = enumerate(self._means.get(tensor.data_ptr()) for tensor in _tensors(model_state))
        return {place: entry[1:] for place, entry in found if entry}

    def load(self, state: Mapping[int, tuple[Tensor, int]], model_state: Any) -> None:
        for place, weight in enumerate(_tensors(model_state)):
            if place in state and state[place][0].shape == weight.shape:
                mean, count = state[place]
                self._means[weight.data_ptr()] = weight, mean.to(weight.device), count

    def watch(self, optimizer: Optimizer, *_: Any) -> None:
        """A hook that runs before every update."""
        self._optimizers[id(optimizer)] = optimizer

    def after(self, steps: int) -> None:
        """Call it after each step, with the number made so far."""
        if steps in self._steps and len(self._steps) > 1:
            self._sample()

    @torch.no_grad()
    def _sample(self) -> None:
        groups = [group for each in self._optimizers.values() for group in each.param_groups]
        for weight in {w for group in groups for w in group["params"] if w.requires_grad}:
            if (address := weight.data_ptr()) in self._means:
                _, mean, count = self._means[address]
                mean.lerp_(weight.to(mean.dtype), 1 / (count + 1))
            else:
                precise = torch.promote_types(weight.dtype, torch.float32)
                mean, count = weight.to(precise, copy=True), 0
            self._means[address] = weight, mean, count + 1

    @contextmanager
    def applied(self) -> Iterator[None]:
        """The weights are their means within the block, and exactly as they were after it."""
        latest = [(w, w.detach().to("cpu", copy=True)) for w, _, _ in self._means.values()]
        try:
            for weight, mean, _ in self._means.values():
                weight.detach().copy_(mean)
            yield
        finally:
            for weight, value in latest:
                weight.detach().copy_(value)


def _tensors(node: Any) -> Iterator[Tensor]:
    if isinstance(node, Tensor) and not node.is_sparse:
        yield node
    elif isinstance(node, Mapping | list | tuple):
        for item in node.values() if isinstance(node, Mapping) else node:
            yield from _tensors(item)
