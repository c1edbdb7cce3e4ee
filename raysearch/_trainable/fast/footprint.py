"""Finds the tensors that an update reads and writes, to undo a replay and to compare it."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

# Batch and instance norm write these, though their schemas do not say so.
_UNMARKED_WRITES = ("running_mean", "running_var")


class Footprint(TorchDispatchMode):
    """A mode that records the tensors which one update uses, but for those that it makes."""

    def __init__(self) -> None:
        super().__init__()
        self.written: dict[int, Tensor] = {}
        """By address, as is `used`."""
        self.used: dict[int, Tensor] = {}
        self.generators: list[torch.Generator] = []
        self.signature = 0
        """A hash of the operations and their shapes."""
        self._made: set[int] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        arguments = func._schema.arguments
        given = dict(zip((argument.name for argument in arguments), args, strict=False))
        given |= kwargs or {}
        for argument in arguments:
            value, alias = given.get(argument.name), argument.alias_info
            if isinstance(value, torch.Generator):
                self.generators.append(value)
            for tensor in _dense(value):
                if (key := address(tensor)) not in self._made:
                    self.used[key] = tensor
                    if (alias and alias.is_write) or argument.name in _UNMARKED_WRITES:
                        self.written[key] = tensor
        result = func(*args, **kwargs or {})
        made = list(_dense(result))
        self._made.update(key for key in map(address, made) if key not in self.used)
        self.signature = hash((self.signature, func, *(tensor.shape for tensor in made)))
        return result

    def uses(self, value: Any) -> bool:
        return any(address(tensor) in self.used for tensor in _dense(value))

    def writes(self, value: Any) -> bool:
        return any(address(tensor) in self.written for tensor in _dense(value))


class Memory:
    """All that an update writes, in groups: each optimiser's weights, and everything else.

    The optimisers' own state and the gradients are restored but not compared. Their differences
    show in the weights, and their sizes would hide those of the other tensors.
    """

    def __init__(
        self, footprint: Footprint, optimizers: Sequence[Optimizer], device: torch.device
    ) -> None:
        # A kernel of an extension writes unseen, so the optimisers' tensors are added by name.
        found: dict[int, tuple[Tensor, str | None]] = {
            key: (tensor, "other tensors") for key, tensor in footprint.written.items()
        }
        for index, optimizer in enumerate(optimizers):
            weights = [weight for group in optimizer.param_groups for weight in group["params"]]
            state = [list(optimizer.state.values()), [weight.grad for weight in weights]]
            found |= {address(tensor): (tensor, None) for tensor in _dense(state)}
            found |= {address(tensor): (tensor, f"weights {index}") for tensor in _dense(weights)}
        self._tensors = [_whole(tensor) for tensor, _ in found.values()]
        self._groups = [group for _, group in found.values()]
        default = torch.default_generator
        if device.type == "cuda":
            default = torch.cuda.default_generators[device.index]
        self._generators = [default, *footprint.generators]

    def save(self) -> list[Tensor]:
        """Copy it to the host, which leaves the GPU's memory to the step."""
        copies = [tensor.to("cpu", copy=True) for tensor in self._tensors]
        return copies + [generator.get_state() for generator in self._generators]

    def restore(self, saved: list[Tensor]) -> None:
        for tensor, copy in zip(self._tensors, saved, strict=False):
            tensor.copy_(copy)
        for generator, state in zip(self._generators, saved[len(self._tensors) :], strict=True):
            generator.set_state(state)

    def distances(self, saved: list[Tensor]) -> dict[str, float]:
        """Measure how far each group now is from a saved copy."""
        squares: dict[str, Any] = defaultdict(float)
        for group, tensor, copy in zip(self._groups, self._tensors, saved, strict=False):
            if group:
                now, then = (_finite(x.to(tensor.device)) for x in (tensor, copy))
                squares[group] += torch.linalg.vector_norm(now - then).double().square()
        return {group: math.sqrt(total) for group, total in squares.items()}


def address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _dense(values: Any) -> Iterator[Tensor]:
    for value in tree_leaves(values):
        if isinstance(value, Tensor) and value.layout == torch.strided and value.numel():
            yield value


def _whole(tensor: Tensor) -> Tensor:
    """A flat view of all of a tensor's memory, of which autograd knows nothing."""
    return torch.empty(0, dtype=tensor.dtype, device=tensor.device).set_(tensor.untyped_storage())


def _finite(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32)).nan_to_num(0, 0, 0)
