"""CUDA graphs, and a simulation of them with which a CPU can rehearse the same code."""

import gc
import warnings
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

_aten = torch.ops.aten
# On a GPU, these make Python wait for the device. So does indexing by a mask.
_WAITS = (
    _aten._local_scalar_dense,
    _aten.nonzero,
    _aten.masked_select,
    _aten.lift_fresh,
    _aten.equal,
)
_INDEXING = (_aten.index, _aten.index_put, _aten.index_put_)

_destroyed = 0


class CudaGraphs:
    """Records and replays CUDA graphs on one device."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._stream = device, _side_stream(device)

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Run on the capture's own stream, as ordinary steps must: autograd remembers streams."""
        main = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(main)
        try:
            with torch.cuda.stream(self._stream):
                yield
        finally:
            main.wait_stream(self._stream)

    @contextmanager
    def watching(self) -> Iterator[list[str]]:
        """Fill a list with the places at which Python waited for the device."""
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
        """Run `run` once. Return its result, and a function that repeats it in place."""
        graph, main = _counted(torch.cuda.CUDAGraph()), torch.cuda.current_stream(self._device)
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


class SimulatedGraphs:
    """Records a step's tensor operations on a CPU, and repeats them in place.

    As with a real graph, a replay runs no Python, and reading a tensor's value cannot be recorded.
    It is no faster than the step itself.
    """

    def aside(self) -> AbstractContextManager[None]:
        return nullcontext()

    @contextmanager
    def watching(self) -> Iterator[list[str]]:
        tape = _Tape()
        with tape, _Conversions(tape.waits):
            yield tape.waits

    def record(self, run: Callable[[], Any]) -> tuple[Any, Callable[[], None]]:
        with (tape := _counted(_Tape())):
            return run(), tape.replay


Graphs = CudaGraphs | SimulatedGraphs


def destroyed() -> int:
    """Count the graphs that have been destroyed. None that was recorded before the last is valid.

    Graphs of one stream share cuBLAS's workspace, which torch frees along with any one of them.
    """
    return _destroyed


def _counted(graph: Any) -> Any:
    def count() -> None:
        global _destroyed
        _destroyed += 1

    weakref.finalize(graph, count)
    return graph


def release_memory(device: torch.device) -> None:
    """Give back the memory pools of dropped graphs, which no other allocation can use."""
    if device.type == "cuda":
        gc.collect()
        torch.cuda.empty_cache()


class _Tape(TorchDispatchMode):
    """A recording of tensor operations, which stands for a CUDA graph on a CPU."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Any] = []
        self.waits: list[str] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        by_mask = func.overloadpacket in _INDEXING and any(
            index is not None and index.dtype == torch.bool for index in args[1]
        )
        if by_mask or func.overloadpacket in _WAITS:
            self.waits.append(str(func))
        if func.namespace != "profiler" and not func.is_view:
            # Aliases, since autograd may later hand a tensor's memory to another or reshape it.
            aliases = tree_map_only(Tensor, lambda x: x.data, (args, kwargs or {}, result))
            self.calls.append((func, *aliases))
        return result

    @torch.no_grad()
    def replay(self) -> None:
        for func, args, kwargs, result in self.calls:
            again = tree_leaves(func(*args, **kwargs))
            for old, new in zip(tree_leaves(result), again, strict=True):
                if torch.is_tensor(old) and new is not None and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


class _Conversions(TorchFunctionMode):
    """Notes the reads that a CPU makes without any tensor operation."""

    def __init__(self, waits: list[str]) -> None:
        super().__init__()
        self._waits = waits

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (Tensor.tolist, Tensor.numpy, Tensor.cpu):
            self._waits.append(f".{func.__name__}()")
        return func(*args, **kwargs or {})


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
