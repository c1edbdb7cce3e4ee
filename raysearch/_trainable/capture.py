"""Runs a function of tensors as one CUDA graph, where that can be done."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import torch
from torch import Tensor

from . import step_options

Update = Callable[..., dict[str, Tensor]]

_WARM_UP = 3


class CudaGraphs:
    """The three things that capturing asks of a device."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._stream = device, _side_stream(device)

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Autograd remembers streams, so the steps before a capture run on the capture's own."""
        main = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(main)
        try:
            with torch.cuda.stream(self._stream):
                yield
        finally:
            main.wait_stream(self._stream)

    @contextmanager
    def watching(self) -> Iterator[list[str]]:
        """Fills a list with the places at which Python waited for the device."""
        waits: list[str] = []
        before = torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(record=True, action="always") as caught:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                yield waits
            finally:
                torch.cuda.set_sync_debug_mode(before)
        found = [w for w in caught or () if "called a synchronizing" in str(w.message)]
        waits += [f"{w.filename}, line {w.lineno}" for w in found]

    def record(self, run: Callable[[], Any]) -> tuple[Any, Callable[[], None]]:
        """What `run` returns, after one real run of it, and a function that repeats it in place."""
        graph, main = torch.cuda.CUDAGraph(), torch.cuda.current_stream(self._device)
        try:
            # A data loader's thread may pin memory meanwhile.
            with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                result = run()
        except Exception:
            # A capture that was cut short leaves its stream current, and the random generator
            # waiting for its end. An empty capture ends that.
            torch.cuda.set_stream(main)
            with suppress(Exception), warnings.catch_warnings(action="ignore"):  # noqa: SIM117
                with torch.cuda.graph(torch.cuda.CUDAGraph(), stream=self._stream):
                    pass
            raise
        graph.replay()
        return result, graph.replay


def graphs_for(device: torch.device) -> CudaGraphs | None:
    return CudaGraphs(device) if device.type == "cuda" else None


class Captured:
    """The first calls are ordinary steps, and show whether a graph can hold the function."""

    def __init__(self, graphs: CudaGraphs) -> None:
        self._graphs, self._calls, self._possible = graphs, 0, True
        self._layout: list[Any] = []
        self._replay: Callable[[], None] | None = None

    def replay(self, batch: Sequence[Tensor]) -> dict[str, Tensor] | None:
        """None if there is no graph for a batch like this."""
        if self._replay is None or _layout(batch) != self._layout:
            return None
        for place, value in zip(self._inputs, batch, strict=True):
            place.copy_(value, non_blocking=True)
        self._replay()
        return {name: value.clone() for name, value in self._outputs.items()}

    def run(self, update: Update, batch: Sequence[Tensor]) -> dict[str, Tensor]:
        if self._replay is None:  # warming up counts only for batches of one shape
            self._calls = self._calls + 1 if _layout(batch) == self._layout else 1
            self._layout = _layout(batch)
        if self._replay is None and self._possible and self._calls > _WARM_UP:
            self._inputs = [value.clone() for value in batch]
            try:
                self._outputs, self._replay = self._graphs.record(lambda: update(*self._inputs))
                return {name: value.clone() for name, value in self._outputs.items()}
            except Exception as error:  # nothing of a capture is run, so the step is still to do
                self._give_up(f"capturing it failed ({type(error).__name__}: {str(error)[:200]})")
        if not (self._possible and self._calls == _WARM_UP and self._replay is None):
            with self._graphs.aside():
                return update(*batch)
        with self._graphs.aside(), self._graphs.watching() as waits:
            outputs = update(*batch)
        if waits:
            self._give_up(f"it waits for the GPU at {waits[0]}")
        return outputs

    def _give_up(self, reason: str) -> None:
        self._possible = False
        step_options.current().notices.append(
            f"The step runs without a CUDA graph, since {reason}."
        )


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def _layout(batch: Sequence[Tensor]) -> list[Any]:
    return [(value.shape, value.dtype) for value in batch]
