"""Knows the code's optimisers: the rates that they apply, and the weights that they train.

A few values of the weights are enough to know them again. The worker looks for those values in a
saved file, and so learns that it holds the model, and after which update, in whatever format.
"""

from __future__ import annotations

import sys
import weakref
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from typing import Any

_SAMPLED_VALUES = 4
_MOST_RATES = 8
"""Of an optimiser with more groups than this, only so many different rates are logged."""


class _Trained:
    """What is known of one optimiser."""

    def __init__(self, optimizer: Any) -> None:
        weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        self.shapes = Counter(weight.shape for weight in weights)
        self.size = sum(weight.numel() for weight in weights)
        self.sampled = _to_sample(weights)
        self.rates: list[tuple[Any, Any]] = []
        """The name and the last rate of each group."""
        self.peaks: dict[int, float] = {}
        """The highest rate of each group so far."""

    def is_like(self, shapes: Counter[Any]) -> bool:
        """Say whether tensors of these shapes could be most of its weights."""
        alike = sum(shape.numel() * count for shape, count in (self.shapes & shapes).items())
        return 2 * alike >= self.size


class Optimizers:
    """The optimisers that have made a step in this process."""

    def __init__(self) -> None:
        self._by_optimizer: weakref.WeakKeyDictionary[Any, _Trained] = weakref.WeakKeyDictionary()
        self._last: _Trained | None = None
        """That of the latest optimiser is kept, since a model is often saved after it is gone."""
        self._peaks: deque[dict[int, float]] = deque(maxlen=_MOST_RATES)
        """Those of the latest optimisers, which outlast them: a rate may serve one stage only."""
        self.validated: dict[int, Any] = {}
        """A sample of each network that was put in `eval` mode since the last update."""

    def __bool__(self) -> bool:
        return self._last is not None

    def add(self, optimizer: Any) -> None:
        if optimizer not in self._by_optimizer:
            self._last = self._by_optimizer[optimizer] = _Trained(optimizer)
            self._peaks.append(self._last.peaks)

    def note_validated(self, network: Any) -> None:
        """Take a network that is about to be scored. It may be a copy, such as a moving average."""
        weights = list(network.parameters())
        shapes = Counter(weight.shape for weight in weights)
        for each in self._all():
            sampled = each.sampled() if each.sampled else None
            if sampled is not None and each.is_like(shapes) and not _is_capturing():
                alike = [w for w in reversed(weights) if w.shape == sampled.shape and _is_plain(w)]
                for weight in [w for w in alike if w is sampled] or alike[:1]:
                    self.validated[id(weight)] = _sample_of(weight).clone()

    def take_validated(self) -> list[list[float]]:
        validated, self.validated = self.validated, {}
        return [] if _is_capturing() else [sample.tolist() for sample in validated.values()]

    def note_rates(self, optimizer: Any) -> None:
        trained, rates = self._by_optimizer[optimizer], []
        for index, group in enumerate(optimizer.param_groups):
            rate = group.get("lr")
            if rate is not None and group["params"]:
                # A rate that is a tensor may lie on a GPU, where reading it would cost a wait.
                is_tensor = hasattr(rate, "clone")
                if not is_tensor and rate > trained.peaks.get(index, -1):
                    trained.peaks[index] = rate
                rates.append((group.get("name", index), rate.clone() if is_tensor else rate))
        trained.rates = rates
        self.validated.clear()

    def describe(self) -> dict[str, Any]:
        """Return a sample of each optimiser's weights, the last rates, and the highest."""
        if _is_capturing():
            return {"samples": [], "rates": {}, "peaks": []}
        weights = [each.sampled() for each in self._all() if each.sampled]
        samples = [_sample_of(weight).tolist() for weight in weights if weight is not None]
        highest = dict.fromkeys(peak for each in self._peaks for peak in each.values())
        peaks = list(highest)[:_MOST_RATES]
        return {"samples": samples, "rates": self._named_rates(), "peaks": peaks}

    def are_held_by(self, content: Any) -> bool | None:
        """Say whether an object has most of some optimiser's weights. None means that it may."""
        states = [state for optimizer in self._by_optimizer for state in optimizer.state.values()]
        moments = {id(tensor) for tensor in _tensors_in(states, set())}
        held = [tensor for tensor in _tensors_in(content, set()) if id(tensor) not in moments]
        shapes = Counter(tensor.shape for tensor in held)
        if any(each.is_like(shapes) for each in self._all()):
            return True
        # Sharded training flattens the weights that it optimises, so their shapes say nothing.
        size = sum(tensor.numel() for tensor in held)
        return None if any(2 * size >= each.size for each in self._all()) else False

    def _all(self) -> list[_Trained]:
        return list(self._by_optimizer.values()) or ([self._last] if self._last else [])

    def _named_rates(self) -> dict[str, float]:
        named: dict[str, float] = {}
        for each in self._all():
            rates = [(label, float(rate)) for label, rate in each.rates]
            if len(rates) > _MOST_RATES:
                labels = {rate: label for label, rate in reversed(rates)}
                rates = [(label, rate) for label, rate in rates if labels[rate] == label]
            for label, rate in rates[:_MOST_RATES]:
                name = "lr" if len(each.rates) == 1 and isinstance(label, int) else f"lr/{label}"
                while name in named:
                    name += "_2"
                named[name] = rate
        return named


def _is_capturing() -> bool:
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    is_capturing = getattr(cuda, "is_current_stream_capturing", None)
    return bool(cuda and is_capturing and cuda.is_initialized() and is_capturing())


def _is_plain(weight: Any) -> bool:
    return bool(
        type(weight).__name__ in ("Parameter", "Tensor")
        and weight.device.type in ("cpu", "cuda", "mps")
        and weight.is_floating_point()
        and weight.numel()
    )


def _sample_of(weight: Any) -> Any:
    return weight.detach().reshape(-1)[:_SAMPLED_VALUES]


def _to_sample(weights: list[Any]) -> weakref.ref[Any] | None:
    """Pick the tensor that is most sure to change at each update, and to be saved as it is."""
    plain = [weight for weight in weights if _is_plain(weight)]

    def merit(weight: Any) -> tuple[Any, ...]:
        size = min(weight.numel(), _SAMPLED_VALUES)
        return weight.grad is not None, weight.requires_grad, weight.dim() < 2, size

    return weakref.ref(max(reversed(plain), key=merit)) if plain else None


def _tensors_in(node: Any, seen: set[int]) -> Iterator[Any]:
    torch = sys.modules["torch"]
    if isinstance(node, (int, float, str)) or id(node) in seen:
        return
    seen.add(id(node))
    if isinstance(node, torch.Tensor):
        yield node
    elif isinstance(node, torch.nn.Module):
        yield from node.parameters()
    elif isinstance(node, (Mapping, list, tuple)):
        for part in node.values() if isinstance(node, Mapping) else node:
            yield from _tensors_in(part, seen)
