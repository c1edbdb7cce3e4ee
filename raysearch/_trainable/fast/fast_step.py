"""One definition of a training step, run as fast as the device allows, on one worker or several."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from . import capture, gpu_memory, parallel, precision, step_options
from .graphs import release_memory
from .optimizers import DeviceRates, fit_to_gradients, prepare
from .python_state import Unwatched
from .tuned_network import BFLOAT16, CHANNELS_LAST, COMPILED, TunedNetwork

_COMPILED_SHAPES = 64


class FastStep(Unwatched):
    """A training step made fast: it wraps `update(*tensors)`, which makes one update.

    `update` returns a dict of scalar tensors.
    Make this in `reset`, once the networks are on their device. On a GPU the networks run
    channels-last in bfloat16, compiled in a long study; the optimisers are fused; and the whole
    update is replayed as a CUDA graph. The graph is checked against ordinary steps, and is given up
    with a notice unless all that changes from step to step is an argument, a learning rate, or a
    tensor that is changed in place. A trial that fails with these tunings resumes without them.

    `batch` is the length of the global batch, which `shard` and `gather` need with several
    workers. With `bfloat16_on_cpu`, a CPU that computes in bfloat16 uses it too.

        self.fast = FastStep(self.update, [self.model], [self.optimizer])
        losses = self.fast(images, labels)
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
        self._update, self._batch = update, batch
        self._networks, self._optimizers = list(networks), list(optimizers)
        self._device = next(self._weights()).device
        options = step_options.current()
        # A replay runs no hooks, and gradients are compared and averaged by hooks.
        may_replay = options.fast and parallel.count() == 1 and not options.comparing
        self._graphs = capture.graphs_for(self._device) if may_replay else None
        self._captured: capture.Captured | None = None
        self._precision: str | None = None
        self._groups: list[Any] = []
        self._tunings = self._possible_tunings(bfloat16_on_cpu) if options.fast else set()
        options.tunings.update(self._tunings)
        if self._tunings:
            options.networks += map(_architecture, self._networks)
        if self._graphs:
            options.tunings.add("fused")
            for optimizer in self._optimizers:
                optimizer.register_step_pre_hook(partial(fit_to_gradients, self._device))
        capture.drop_graphs()  # the last trial's would live on, as garbage in a cycle

    def __call__(self, *batch: Tensor) -> dict[str, Tensor]:
        """Make one update. The tensors are moved to the device first."""
        options = step_options.current()
        if is_first := self._precision != options.precision:
            self._set_precision(options.precision)
        if options.perturbed:
            precision.round_weights(self._weights())
        groups = [group for optimizer in self._optimizers for group in optimizer.param_groups]
        if list(map(id, groups)) != list(map(id, self._groups)):  # new, added to or loaded
            self._groups = groups
            self._start_over()
        # At first, cuDNN and the compiler try kernels out in whatever memory is free.
        with gpu_memory.uncounted() if is_first and self._tunings else nullcontext():
            outputs = self._make_update(batch)
        for optimizer in self._optimizers:
            options.on_update(optimizer)
        return outputs

    def shard(self, whole: Any) -> Any:
        """Return this worker's part of a tensor, array or list that spans the global batch."""
        return whole if parallel.count() == 1 else whole[parallel.rank() :: parallel.count()]

    def gather(self, shard: Tensor) -> Tensor:
        """Put every worker's part back in the batch's order. No gradient passes."""
        if parallel.count() == 1:
            return shard.detach()
        return parallel.gathered(shard.to(self._device), self._length())

    def _make_update(self, batch: tuple[Tensor, ...]) -> dict[str, Tensor]:
        if not (self._captured and self._captured.active):
            return self._run(*(value.to(self._device, non_blocking=True) for value in batch))
        with self._rates.applied():
            outputs = self._captured(self._run, batch)
        if self._rates.edited and self._captured.active:
            self._captured.give_up("the update itself changes a learning rate")
        return outputs

    def _weights(self) -> Iterator[Tensor]:
        return (p for o in self._optimizers for group in o.param_groups for p in group["params"])

    def _possible_tunings(self, bfloat16_on_cpu: bool) -> set[str]:
        half, compilable = precision.abilities(
            self._device, bfloat16_on_cpu or capture.is_simulated()
        )
        possible = {
            BFLOAT16: half,
            COMPILED: compilable and step_options.current().compile and parallel.count() == 1,
            # Never on a CPU, where instance norm at batch 1 then has wrong gradients (torch 2.14).
            CHANNELS_LAST: self._device.type == "cuda",
        }
        return {name for name, is_possible in possible.items() if is_possible}

    def _set_precision(self, chosen: str) -> None:
        left_out = {precision.UNCOMPILED: {COMPILED}, precision.FLOAT32: self._tunings}
        tunings = self._tunings - left_out.get(chosen, set())
        self._precision, self._compiles = chosen, COMPILED in tunings
        self._groups = []
        networks = dict.fromkeys(self._networks if self._tunings else ())
        self._tuned = [TunedNetwork(network, self._device, tunings) for network in networks]
        if CHANNELS_LAST in self._tunings:
            torch.backends.cudnn.benchmark = True

    def _start_over(self) -> None:
        for optimizer in self._optimizers:
            prepare(optimizer, self._device, self._graphs is not None)
        if self._graphs:
            roots: dict[str, Any] = {"self": getattr(self._update, "__self__", None)}
            for index, optimizer in enumerate(self._optimizers):
                roots[f"optimizers[{index}]"] = optimizer
            roots |= {"update": self._update, "networks": self._networks}
            self._captured = capture.Captured(self._graphs, self._device, self._optimizers, roots)
            self._rates = DeviceRates(self._optimizers, self._device)
            release_memory(self._device)  # of the graph before this one, or of the last trial's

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
            for network in self._tuned:
                stack.enter_context(network.applied())
            if self._compiles:  # if compiling fails, the network runs as it is
                limits = {"recompile_limit": _COMPILED_SHAPES, "suppress_errors": True}
                stack.enter_context(torch._dynamo.config.patch(limits))
            if several:
                stack.enter_context(parallel.as_one(self._weights(), share))
            values = self._update(*batch) or {}
        outputs = {name: torch.as_tensor(value).detach() for name, value in values.items()}
        if several:
            outputs = {k: v.to(self._device, torch.float32).mean() for k, v in outputs.items()}
            parallel.average(list(outputs.values()), share)
        return outputs


def _architecture(network: nn.Module) -> list[Any]:
    weights = [w for w in network.parameters() if not nn.parameter.is_lazy(w)]
    return [*(type(layer).__name__ for layer in network.modules()), *(w.shape for w in weights)]
