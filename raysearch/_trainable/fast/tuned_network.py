"""Runs a network channels-last, in bfloat16 and compiled, for the length of an update."""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from copy import deepcopy
from functools import partial, update_wrapper
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from ..._base.errors import brief
from . import step_options

BFLOAT16, CHANNELS_LAST, COMPILED = "bfloat16", "channels-last", "compiled"

_LAYOUTS = {4: torch.channels_last, 5: torch.channels_last_3d}
_CONVOLUTIONS = (nn.Conv2d, nn.Conv3d, nn.ConvTranspose2d, nn.ConvTranspose3d)


class TunedNetwork:
    """A stand-in for a network's `forward`, with some of the three tunings.

    The weights keep their type and layout, and results come back as a plain pass gives them. So
    losses keep their precision, and code outside the network works as it would without tuning.
    """

    def __init__(self, network: nn.Module, device: torch.device, tunings: Collection[str]) -> None:
        self._network, self._device, self._plain = network, device, network.forward
        self._half, self._channels_last = BFLOAT16 in tunings, CHANNELS_LAST in tunings
        self._forward: Callable[..., Any] = self._plain
        if COMPILED in tunings:  # weights are inputs of the code, so the next trial reuses it
            self._forward = torch.compile(self._plain, dynamic=False)
        self._hooks, self._has_run = ExitStack(), False
        self._conversions: list[int] = []
        """The rank of each tensor that was made channels-last since the last pass ended."""
        update_wrapper(self, self._plain, updated=())

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Take the place of `forward`. Outside the block, as in `evaluate`, it is the user's."""
        attributes = vars(self._network)
        own, attributes["forward"] = attributes.get("forward"), self
        hook = partial(_channels_last, self._conversions)
        try:
            with self._hooks:
                for module in self._network.modules() if self._channels_last else ():
                    if isinstance(module, _CONVOLUTIONS):
                        self._hooks.enter_context(module.register_forward_pre_hook(hook))
                yield
        finally:
            del attributes["forward"]
            if own:
                attributes["forward"] = own

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._has_run or not self._channels_last:
            return self._run(*args, **kwargs)
        self._has_run = True
        return self._try_layout(*args, **kwargs)

    def __deepcopy__(self, memo: dict[int, Any]) -> Callable[..., Any]:
        """A copy of the network that an update makes, such as a teacher, runs its own weights."""
        return deepcopy(self._plain, memo)

    def _try_layout(self, *args: Any, **kwargs: Any) -> Any:
        """Make the first pass, and repeat it without channels-last if it fails, as `view` may."""
        inputs = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        versions = [tensor._version for tensor in inputs]
        buffers = [(b, b.clone()) for b in self._network.buffers() if not nn.parameter.is_lazy(b)]
        try:
            return self._run(*args, **kwargs)
        except RuntimeError as error:
            changed_its_input = versions != [tensor._version for tensor in inputs]
            if changed_its_input or isinstance(error, torch.OutOfMemoryError):
                raise
            reason = brief(str(error).partition(" (")[0])
        for buffer, before in buffers:
            buffer.data.copy_(before)
        self._hooks.close()
        self._conversions.clear()
        self._channels_last = False
        result = self._run(*args, **kwargs)
        step_options.current().notify(
            f"{type(self._network).__name__} runs without the channels-last layout, in which it "
            f"failed ({reason})."
        )
        return result

    def _run(self, *args: Any, **kwargs: Any) -> Any:
        # Where the update has an autocast of its own, that one holds.
        half = self._half and not torch.is_autocast_enabled(self._device.type)
        # Autocast's cache of cast weights would outlive a captured graph.
        casts = torch.autocast(self._device.type, torch.bfloat16, half, cache_enabled=False)
        with _own_draws(self._device), casts if half else nullcontext():
            result = self._forward(*args, **kwargs)

        def as_usual(x: Tensor) -> Tensor:
            dtype = torch.float32 if half and x.dtype == torch.bfloat16 else x.dtype
            if x.ndim in self._conversions and not x.is_contiguous():
                return x.to(dtype, memory_format=torch.contiguous_format, copy=True)
            return x.to(dtype)

        result = tree_map_only(Tensor, as_usual, result)
        self._conversions.clear()
        return result


def _channels_last(conversions: list[int], convolution: Any, args: Any) -> Any:
    """cuDNN follows the layout of a convolution's input, and the next layers that of its result."""
    rank, x = len(convolution.kernel_size) + 2, args[0] if args else None
    if not isinstance(x, Tensor) or x.ndim != rank or x.is_contiguous(memory_format=_LAYOUTS[rank]):
        return args
    conversions.append(rank)
    return x.contiguous(memory_format=_LAYOUTS[rank]), *args[1:]


@contextmanager
def _own_draws(device: torch.device) -> Iterator[None]:
    """While precisions are compared, keep a network's draws from shifting those outside it."""
    if not (options := step_options.current()).comparing:
        yield
        return
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(1 if options.perturbed else 0)
        yield
