"""Replays an update as one CUDA graph, once the graph has been shown to make the same update."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor
from torch.optim import Optimizer

from ..._base.errors import brief
from . import gpu_memory, step_options
from .footprint import Footprint, Memory
from .graphs import CudaGraphs, Graphs, SimulatedGraphs, destroyed, release_memory
from .python_state import Names, Probe, PythonState, host_generators

Outputs = dict[str, Tensor]
Update = Callable[..., Outputs]
Batch = Sequence[Tensor]

SIMULATE = "RAYSEARCH_SIMULATE_GRAPHS"
"""Set this variable to 1, and steps on a CPU are tuned, captured and replayed too."""

DIFFERS = "a replay made a different update from an ordinary step"

_CHECKED_UPDATES = 3
STEPS_TO_REPLAY = 5 + _CHECKED_UPDATES
"""The steps that warm up, capture and check, before the first that is only replayed."""
# A replay may differ from the ordinary update by so many times the difference between two replays,
# plus this share of the update's size.
_TIMES_NOISE, _SHARE_OF_UPDATE = 3, 1e-3
# In an older torch, a capture that fails leaves the allocator capturing for good: it gives no
# memory back, and its clean-up may end the process (pytorch pull request 180395).
_RECOVERS_FROM = "2.14"

_live: WeakSet["Captured"] = WeakSet()


def is_simulated() -> bool:
    return os.environ.get(SIMULATE) == "1"


def graphs_for(device: torch.device) -> Graphs | None:
    if device.type != "cuda":
        return SimulatedGraphs() if is_simulated() else None
    if torch.__version__ < _RECOVERS_FROM:
        step_options.current().notify(
            f"The step runs without a CUDA graph, which needs torch {_RECOVERS_FROM} or later."
        )
        return None
    return CudaGraphs(device)


def drop_graphs() -> None:
    """Destroy every graph at once. A step that is still in use captures its own again."""
    for captured in list(_live):
        captured.drop_graph()


class Captured:
    """Takes an update through warm-up, capture and a check, and then replays it.

    Every call makes one update and runs the update's Python at most once, so giving up the graph
    at any stage leaves the trial's result as it would have been. `roots` are the objects from which
    the update's Python state can be reached, by name.
    """

    def __init__(
        self,
        graphs: Graphs,
        device: torch.device,
        optimizers: Sequence[Optimizer],
        roots: Mapping[str, Any],
    ) -> None:
        self._graphs, self._device = graphs, device
        self._optimizers, self._roots = optimizers, roots
        self._layout: list[Any] = []
        self._graph: _Graph | None = None
        self._stage = "first"
        self._upset = False
        """Whether the Python state has changed once, as it may after `evaluate`, since a replay."""
        _live.add(self)

    @property
    def active(self) -> bool:
        return self._stage != "given up"

    def __call__(self, update: Update, batch: Batch) -> Outputs:
        if self._graph and self._destroyed != destroyed():
            drop_graphs()
        if self.active and any(value.requires_grad for value in batch):
            self.give_up("an argument of the update needs a gradient")
        layout = [(value.shape, value.dtype) for value in batch]
        if layout != self._layout and self._graph:
            return self._plain(update, batch)
        if layout != self._layout and self.active:  # warming up counts for batches of one shape
            self._layout, self._stage = layout, "first"
        stages = {
            "first": self._first,
            "trace": self._trace,
            "inspect": self._inspect,
            "watch": self._watch,
            "capture": self._capture,
            "replay": self._replay,
            "given up": self._plain,
        }
        return stages[self._stage](update, batch)

    def give_up(self, reason: str) -> None:
        self._stage, self._graph = "given up", None
        step_options.current().notify(f"The step runs without a CUDA graph, since {reason}.")
        release_memory(self._device)

    def drop_graph(self) -> None:
        if self._graph:
            self._stage, self._graph = "watch", None

    def _plain(
        self, update: Update, batch: Batch, within: AbstractContextManager[Any] | None = None
    ) -> Outputs:
        batch = [value.to(self._device, non_blocking=True) for value in batch]
        with self._graphs.aside(), within or nullcontext():
            return update(*batch)

    def _first(self, update: Update, batch: Batch) -> Outputs:
        """Let the update compile, and make whatever it makes on first use."""
        self._stage = "trace"
        return self._plain(update, batch)

    def _trace(self, update: Update, batch: Batch) -> Outputs:
        """Learn which names the update's code uses."""
        self._stage, self._names = "inspect", Names()
        with torch.compiler.set_stance("force_eager"):
            return self._plain(update, batch, self._names.collecting())

    def _inspect(self, update: Update, batch: Batch) -> Outputs:
        """Learn which tensors the update writes, and whether it changes anything else."""
        self._stage, footprint = "watch", Footprint()
        state, generators = self._state(), host_generators(self._device)
        with torch.compiler.set_stance("force_eager"):
            outputs = self._plain(update, batch, footprint)
        changes = list(state.changes())
        # A variable that is given a new tensor, and whose old one is not read, is only a result.
        self._results = {
            probe.place
            for probe, now in changes
            if probe.write
            and isinstance(now, Tensor)
            and isinstance(probe.value, Tensor | None)
            and not footprint.uses(probe.value)
        }
        footprint.used.clear()
        self._footprint = footprint
        drawn = [
            name for name, now in host_generators(self._device).items() if now != generators[name]
        ]
        if drawn:
            self.give_up(f"the update draws from {drawn[0]}")
        elif any(tensor.device != self._device for tensor in footprint.written.values()):
            self.give_up("the update changes a tensor on the CPU")
        elif footprint.writes(batch):  # a graph would change its own copy
            self.give_up("the update changes one of its arguments")
        else:
            self._left_unchanged(changes)
        return outputs

    def _watch(self, update: Update, batch: Batch) -> Outputs:
        """Find out whether the update waits for the device, which a capture cannot."""
        self._stage = "capture"
        batch = [value.to(self._device) for value in batch]
        with self._graphs.watching() as waits:
            outputs = self._plain(update, batch)
        if waits:
            self.give_up(f"it waits for the GPU at {waits[0]}")
        return outputs

    def _capture(self, update: Update, batch: Batch) -> Outputs:
        inputs, state = [value.to(self._device, copy=True) for value in batch], self._state()
        self._destroyed = destroyed()
        try:
            outputs, launch = self._graphs.record(lambda: update(*inputs))
        except Exception as error:
            # No kernel of a capture is run, so the update is still to do.
            _assign([(probe, probe.value) for probe, _ in state.changes()])
            self.give_up(f"capturing it failed ({type(error).__name__}: {brief(error)})")
            return self._plain(update, batch)
        changes = list(state.changes())
        if self._left_unchanged(changes):
            self._stage, self._graph = "replay", _Graph(launch, inputs, outputs, state, changes)
            proved = self._footprint.signature in step_options.current().proved
            self._checks_left, self._moved = 0 if proved else _CHECKED_UPDATES, False
        return _copies(outputs)

    def _replay(self, update: Update, batch: Batch) -> Outputs:
        assert self._graph
        if changed := self._graph.outdated():
            # A flag that `evaluate` has changed is set again by an ordinary update.
            if self._upset:
                self.give_up(f"{changed} changes during the trial")
            self._upset = True
            return self._plain(update, batch)
        self._upset = False
        if self._checks_left:
            with gpu_memory.uncounted():  # a check holds two sets of activations
                return self._check(update, batch)
        outputs = self._graph.replay(batch)
        for optimizer in self._optimizers:
            step_options.current().on_replay(optimizer)
        return outputs

    def _check(self, update: Update, batch: Batch) -> Outputs:
        """Replay the update twice and undo it, then make it with no graph, and compare."""
        assert self._graph
        memory = Memory(self._footprint, self._optimizers, self._device)
        before = memory.save()
        self._graph.launch(batch)
        replayed = memory.save()
        memory.restore(before)
        self._graph.launch(batch)
        noise = memory.distances(replayed)
        memory.restore(before)
        try:
            outputs: Outputs | None = self._plain(update, batch)
        except torch.OutOfMemoryError:
            outputs = None  # the error's traceback holds memory until this block ends
        if outputs is None:
            memory.restore(before)
            self.give_up("the GPU has no room to check the graph against an ordinary step")
            return self._plain(update, batch)
        gaps, sizes = memory.distances(replayed), memory.distances(before)
        self._moved = self._moved or any(size for g, size in sizes.items() if "weights" in g)
        self._checks_left -= 1
        if any(gaps[g] > _TIMES_NOISE * noise[g] + _SHARE_OF_UPDATE * sizes[g] for g in gaps):
            self.give_up(
                f"{DIFFERS}. Whatever changes between steps must be an argument of the update, "
                "or a tensor that is changed in place"
            )
        elif not self._checks_left:
            if self._moved:  # at a rate of 0, any two updates agree
                step_options.current().proved.add(self._footprint.signature)
            release_memory(self._device)
        return outputs

    def _state(self) -> PythonState:
        return PythonState(self._roots, self._names, self._device)

    def _left_unchanged(self, changes: list[tuple[Probe, Any]]) -> bool:
        """Tell whether an update changed nothing but its results. If it did, try once more."""
        paths = [probe.path for probe, _ in changes if probe.place not in self._results]
        if paths and self._upset:
            self.give_up(f"the update changes Python state ({paths[0]})")
        elif paths:
            self._stage, self._upset = "inspect", True
        return not paths


class _Graph:
    """A recorded update, with the Python state that it assumes and the variables that it sets."""

    def __init__(
        self,
        launch: Callable[[], None],
        inputs: Batch,
        outputs: Outputs,
        state: PythonState,
        results: list[tuple[Probe, Any]],
    ) -> None:
        self._launch, self._inputs, self._outputs = launch, inputs, outputs
        self._state, self._results = state, results
        places = {probe.place for probe, _ in results}
        state.probes = [probe for probe in state.probes if probe.place not in places]

    def outdated(self) -> str | None:
        """Name a Python value that is no longer what the graph assumes."""
        for probe, _ in self._results:
            # A gradient that is there is added to, and one that is None is replaced.
            if (probe.read() is None) != (probe.value is None):
                return probe.path
        return next((probe.path for probe, _ in self._state.changes()), None)

    def launch(self, batch: Batch) -> None:
        for place, value in zip(self._inputs, batch, strict=True):
            place.copy_(value, non_blocking=True)
        self._launch()

    def replay(self, batch: Batch) -> Outputs:
        self.launch(batch)
        _assign(self._results)
        return _copies(self._outputs)


def _assign(values: list[tuple[Probe, Any]]) -> None:
    for probe, value in values:
        if probe.write:
            probe.write(value)


def _copies(outputs: Outputs) -> Outputs:
    return {name: value.clone() for name, value in outputs.items()}
