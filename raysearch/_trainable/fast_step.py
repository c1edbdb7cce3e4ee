"""One definition of a training step, run as fast as the device allows, on one worker or several."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import SGD, Adam, Optimizer
from torch.utils._pytree import tree_map_only

from . import capture, parallel, step_options

_BFLOAT16, _TRITON = (8, 0), (7, 0)
_COMPILED_SHAPES = 64


class FastStep:
    """Wraps `update(*tensors)`, which makes one update and returns a dict of scalar tensors.

    Make it in `reset`, once the networks are on their device. On a GPU the networks run
    channels-last in bfloat16, compiled in a long study; the optimisers are fused; and the whole
    update is replayed as a CUDA graph. So whatever changes from step to step must be an argument,
    a rate that a scheduler sets, or a tensor that is changed in place.

    `batch` is the length of the global batch, which `shard` and `gather` need with several
    workers. With `bfloat16_on_cpu`, a CPU that computes in bfloat16 uses it too.

    >>> self.fast = FastStep(self.update, [self.model], [self.optimizer])  # doctest: +SKIP
    >>> losses = self.fast(images, labels)  # doctest: +SKIP
    """

    def __init__(
        self,
        update: Callable[..., Mapping[str, Tensor] | None],
        networks: Iterable[nn.Module],
        optimizers: Iterable[Optimizer],
        *,
        batch: int | None = None,
        bfloat16_on_cpu: bool = False,
    ) -> None:
        self._update, self._optimizers, self._batch = update, list(optimizers), batch
        self._device = next(_weights(self._optimizers)).device
        self._groups: list[Any] = []
        self._forwards: dict[nn.Module, Callable[..., Any]] = {}
        self._captured: capture.Captured | None = None
        settings, alone = step_options.current(), parallel.count() == 1
        self._graphs = capture.graphs_for(self._device) if settings.fast and alone else None
        self._compiles = settings.fast and settings.compile and alone
        half = settings.fast and bfloat16_on_cpu and _cpu_has_bfloat16()
        if settings.fast and self._device.type == "cuda":
            half, compilable = _gpu_abilities(self._device)
            self._compiles &= compilable
            torch.backends.cudnn.benchmark = True
        for network in networks:
            if settings.fast and self._device.type == "cuda":
                _channels_last(network)
            if half or self._compiles:
                self._forwards[network] = _tuned(network, self._device, half, self._compiles)

    def __call__(self, *batch: Tensor) -> dict[str, Tensor]:
        """One update. The tensors are moved to the device first."""
        groups = [optimizer.param_groups for optimizer in self._optimizers]
        if list(map(id, groups)) != list(map(id, self._groups)):  # new, or loaded since
            self._groups = groups
            for optimizer in self._optimizers:
                _prepare(optimizer, self._device, self._graphs is not None)
            self._captured = capture.Captured(self._graphs) if self._graphs else None
        if self._captured and (outputs := self._captured.replay(batch)) is not None:
            for optimizer in self._optimizers:
                step_options.current().on_replay(optimizer)
            return outputs
        batch = tuple(value.to(self._device, non_blocking=True) for value in batch)
        return self._captured.run(self._run, batch) if self._captured else self._run(*batch)

    def shard(self, whole: Any) -> Any:
        """This worker's part of a tensor, array or list that spans the global batch."""
        return whole if parallel.count() == 1 else whole[parallel.rank() :: parallel.count()]

    def gather(self, shard: Tensor) -> Tensor:
        """Every worker's part, back in the batch's order. No gradient passes."""
        if parallel.count() == 1:
            return shard.detach()
        return parallel.gathered(shard.to(self._device), self._length())

    def _length(self) -> int:
        if (self._batch or 0) < parallel.count():
            raise ValueError(
                f"{parallel.count()} workers cannot share a batch of {self._batch}. Give FastStep "
                "the global `batch`, of at least one sample a worker."
            )
        return self._batch or 0

    def _run(self, *batch: Tensor) -> dict[str, Tensor]:
        several = parallel.count() > 1
        share = len(self.shard(range(self._length()))) / self._length() if several else 1.0
        with ExitStack() as stack:
            for network, forward in self._forwards.items():
                stack.enter_context(_replaced(network, forward))
            if self._compiles:  # if compiling fails, the network runs as it is
                limits = {"recompile_limit": _COMPILED_SHAPES, "suppress_errors": True}
                stack.enter_context(torch._dynamo.config.patch(limits))
            if several:
                stack.enter_context(parallel.as_one(share))
            values = self._update(*batch) or {}
        outputs = {name: torch.as_tensor(value).detach() for name, value in values.items()}
        if several:
            outputs = {k: v.to(self._device, torch.float32).mean() for k, v in outputs.items()}
            parallel.average(list(outputs.values()), share)
        return outputs


def _weights(optimizers: Iterable[Optimizer]) -> Iterator[Tensor]:
    return (p for o in optimizers for group in o.param_groups for p in group["params"])


def _cpu_has_bfloat16() -> bool:
    features: Mapping[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    return bool(features.get("avx512_bf16") or features.get("amx_bf16"))


def _gpu_abilities(device: torch.device) -> tuple[bool, bool]:
    """Whether it computes in bfloat16, and whether torch can compile for it."""
    version = torch.cuda.get_device_capability(device)
    if version < _BFLOAT16:
        tail = "" if version >= _TRITON else ", and is not compiled"
        name = torch.cuda.get_device_name(device)
        step_options.current().notices.append(
            f"{name} has no bfloat16: the step is in float32{tail}."
        )
    return version >= _BFLOAT16, version >= _TRITON


def _channels_last(network: nn.Module) -> None:
    layouts = {4: torch.channels_last, 5: torch.channels_last_3d}
    for weight in network.parameters():
        if weight.ndim in layouts:
            weight.data = weight.data.contiguous(memory_format=layouts[weight.ndim])


def _tuned(network: nn.Module, device: torch.device, half: bool, compiles: bool) -> Any:
    """Results come back in float32, so that losses and all else keep their precision."""
    forward = network.forward
    if compiles:
        # Weights are inputs of the compiled code, so the next trial's network reuses it.
        cache = Path(torch.hub.get_dir(), "raysearch", "compiled")
        os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(cache))
        forward = torch.compile(forward, dynamic=False)

    def run(*args: Any, **kwargs: Any) -> Any:
        # Autocast's cache of cast weights would outlive a captured graph.
        with torch.autocast(device.type, torch.bfloat16, half, cache_enabled=False):
            result = forward(*args, **kwargs)
        return tree_map_only(
            Tensor, lambda x: x.float() if x.dtype == torch.bfloat16 else x, result
        )

    return run


@contextmanager
def _replaced(network: nn.Module, forward: Callable[..., Any]) -> Iterator[None]:
    """Within the update only: evaluation stays in float32, and compiles nothing."""
    own = vars(network).get("forward")
    vars(network)["forward"] = forward
    try:
        yield
    finally:
        del vars(network)["forward"]
        vars(network).update({"forward": own} if own else {})


def _prepare(optimizer: Optimizer, device: torch.device, for_graphs: bool) -> None:
    """Also after a checkpoint, which holds the settings of the device that wrote it."""
    for group in optimizer.param_groups:
        if isinstance(optimizer, Adam | SGD):  # an empty group too, or Adam refuses the capture
            rate = float(group["lr"])
            group["lr"] = torch.tensor(rate, device=device) if for_graphs else rate
            group |= {"fused": True, "foreach": None} if for_graphs else {}
            if "capturable" in group:
                group["capturable"] = for_graphs and device.type == "cuda"
        for weight in group["params"]:
            for key, value in (state := optimizer.state.get(weight, {})).items():
                if key == "step" and group.get("fused"):
                    state[key] = torch.as_tensor(value).to(weight.device, torch.float32)
                elif torch.is_tensor(value) and value.shape == weight.shape and value.ndim > 1:
                    # A fused optimiser pairs values by their place in memory.
                    state[key] = torch.empty_like(weight, dtype=value.dtype).copy_(value)
