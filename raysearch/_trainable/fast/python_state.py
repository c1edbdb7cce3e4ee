"""Watches the Python values that an update uses. A CUDA graph holds each as it was at capture."""

import gc
import pickle
import random
import sys
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from numbers import Number
from operator import getitem, setitem
from types import CellType, CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

_FRAMEWORKS = {"torch", "numpy", "raysearch", *sys.stdlib_module_names}
_BY_TEXT = {"getattr", "hasattr", "vars", "__dict__"}
# Of a longer container or array, such as a data set, only this many items are watched.
_MOST_ITEMS = 2000


class Unwatched:
    """Marks a class whose attributes are our own bookkeeping, though an update may call it."""


class Names:
    """The attribute and global names in the code that an update ran."""

    def __init__(self) -> None:
        self.anywhere: set[str] = set()
        """From the user's code, which may look them up on any object."""
        self.by_class: dict[type, set[str]] = defaultdict(set)
        """From libraries' methods. They count for `self` only, or almost every name would."""
        self.namespaces: dict[int, dict[str, Any]] = {}

    @contextmanager
    def collecting(self) -> Iterator[None]:
        calls: dict[tuple[CodeType, type], dict[str, Any]] = {}

        def note(frame: FrameType, event: str, _: Any) -> None:
            # The garbage collector runs callbacks and finalizers, which are no part of the update.
            if event == "call" and threading.get_ident() not in collectors:
                calls[frame.f_code, type(frame.f_locals.get("self"))] = frame.f_globals

        profiler: Any = sys.getprofile()
        with _threads_that_collect_garbage() as collectors:
            sys.setprofile(note)
            try:
                yield
            finally:
                if hasattr(profiler, "enable"):  # cProfile
                    profiler.enable()
                else:
                    sys.setprofile(profiler)
        for (code, owner), namespace in calls.items():
            names = set(code.co_names)
            if names & _BY_TEXT:
                names |= {text for text in code.co_consts if isinstance(text, str)}
            if _is_framework(namespace.get("__name__")):
                self.by_class[owner] |= names
            else:
                self.anywhere |= names
                self.namespaces[id(namespace)] = namespace


class Probe(NamedTuple):
    """One watched value."""

    path: str
    read: Callable[[], Any]
    value: Any
    place: Hashable = None
    """Identifies a variable, such as an attribute, from one `PythonState` to the next."""
    write: Callable[[Any], None] | None = None


class PythonState:
    """The present values of all that the roots lead to through the given names."""

    def __init__(self, roots: Mapping[str, Any], names: Names, device: torch.device) -> None:
        self._names, self._device = names, device
        self.probes: list[Probe] = []
        self._seen: dict[int, Any] = {}
        self._pending = deque(roots.items())
        for namespace in names.namespaces.values():
            self._attributes("", namespace, names.anywhere)
        while self._pending:
            path, value = self._pending.popleft()
            # A lazy proxy may raise at any look. What it hides is left to the check of replays.
            with suppress(Exception):
                if id(value) not in self._seen and not _is_constant(value):
                    self._seen[id(value)] = value
                    self._visit(path, value)

    def changes(self) -> Iterator[tuple[Probe, Any]]:
        """Yield each probe whose value has changed, with the new value."""
        for probe in self.probes:
            try:
                now = probe.read()
            except (IndexError, ValueError):  # a list has shrunk, or a variable was deleted
                now = None
            if now is not probe.value and not _equal(now, probe.value):
                yield probe, now

    def _visit(self, path: str, value: Any) -> None:
        if isinstance(value, Tensor):
            self._tensor(path, value)
        elif isinstance(value, np.ndarray):
            self._watch(path, lambda: value.flat[:_MOST_ITEMS].tobytes())
        elif isinstance(value, random.Random | np.random.Generator | np.random.RandomState):
            self._watch(path, partial(pickle.dumps, value))
        elif isinstance(value, dict | list | deque | set | tuple):
            self._container(path, value)
        elif isinstance(value, MethodType):
            self._pending += [(path, value.__self__), (path, value.__func__)]
        elif isinstance(value, partial):
            self._pending += [(path, part) for part in (value.func, value.args, value.keywords)]
        elif isinstance(value, FunctionType):
            self._closure(value)
        elif isinstance(value, ModuleType | type):
            if not _is_framework(getattr(value, "__module__", value.__name__)):
                self._attributes(f"{path}.", vars(value), self._names.anywhere)
        elif hasattr(value, "__dict__") and not isinstance(value, Unwatched):
            self._instance(path, value)

    def _tensor(self, path: str, tensor: Tensor) -> None:
        if tensor.layout == torch.strided:
            self._watch(f"{path}.data", tensor.data_ptr)
        if tensor.device != self._device:  # a graph holds the value of a scalar on the CPU
            self._watch(path, partial(getattr, tensor, "_version"))
        if tensor.is_leaf and tensor.is_floating_point():
            self._watch(f"{path}.requires_grad", partial(getattr, tensor, "requires_grad"))
        if tensor.is_leaf and (tensor.requires_grad or isinstance(tensor, torch.nn.Parameter)):
            self._variable(f"{path}.grad", tensor, "grad")

    def _container(self, path: str, container: Any) -> None:
        self._watch(path, container.__len__)
        if isinstance(container, dict):
            for key in islice(container, _MOST_ITEMS):
                label = repr(key) if _is_constant(key) else "..."
                self._item(f"{path}[{label}]", container, key)
        elif not isinstance(container, set):
            for index in range(min(len(container), _MOST_ITEMS)):
                self._item(f"{path}[{index}]", container, index)

    def _closure(self, function: FunctionType) -> None:
        if not _is_framework(function.__globals__.get("__name__")) or hasattr(
            function, "__wrapped__"
        ):
            cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
            for name, cell in cells:
                if cell != CellType():  # it is empty until the variable is assigned
                    self._variable(name, cell, "cell_contents")

    def _instance(self, path: str, instance: Any) -> None:
        kind, anywhere = type(instance), self._names.anywhere
        self._attributes(f"{path}.", vars(instance), anywhere, self._names.by_class.get(kind, ()))
        if not _is_framework(kind.__module__):
            self._watch(f"an attribute of {path}", partial(anywhere.intersection, vars(instance)))
            self._pending += [(base.__name__, base) for base in kind.__mro__]

    def _attributes(
        self, prefix: str, attributes: Mapping[str, Any], *used: Collection[str]
    ) -> None:
        for name in list(attributes):
            if any(name in names for names in used):
                self._item(prefix + name, attributes, name)

    def _item(self, path: str, container: Any, key: Any) -> None:
        by_index = isinstance(container, list | deque | tuple)
        read = partial(getitem, container, key) if by_index else partial(container.get, key)
        write = partial(setitem, container, key) if isinstance(container, dict | list) else None
        self._follow(Probe(path, read, read(), (id(container), key), write))

    def _variable(self, path: str, owner: Any, name: str) -> None:
        read = partial(getattr, owner, name)
        self._follow(Probe(path, read, read(), (id(owner), name), partial(setattr, owner, name)))

    def _follow(self, probe: Probe) -> None:
        self.probes.append(probe)
        if not probe.path.endswith(".grad"):
            self._pending.append((probe.path, probe.value))

    def _watch(self, path: str, read: Callable[[], Any]) -> None:
        self.probes.append(Probe(path, read, read()))


def host_generators(device: torch.device) -> dict[str, Any]:
    """The states of the global random generators that a graph on this device cannot advance."""
    states = {"random": random.getstate(), "numpy.random": pickle.dumps(np.random.get_state())}
    if device.type != "cpu":
        states["torch's CPU generator"] = torch.get_rng_state().tolist()
    return states


@contextmanager
def _threads_that_collect_garbage() -> Iterator[set[int]]:
    """Yield a set that holds a thread from the first callback of a collection to the last."""
    threads: set[int] = set()

    def first(phase: str, _: Any) -> None:
        threads.add(threading.get_ident())

    def last(phase: str, _: Any) -> None:
        if phase == "stop":
            threads.discard(threading.get_ident())

    gc.callbacks[:] = [first, *gc.callbacks, last]
    try:
        yield threads
    finally:
        gc.callbacks.remove(first)
        gc.callbacks.remove(last)


def _is_framework(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _FRAMEWORKS


def _is_constant(value: Any) -> bool:
    return value is None or isinstance(value, Number | str | bytes)


def _equal(first: Any, second: Any) -> bool:
    """Compare plain data by value, as libraries rebuild their settings; all else by identity."""
    if first is second:
        return True
    if isinstance(first, dict) and isinstance(second, dict):
        return _equal(list(first.items()), list(second.items()))
    if isinstance(first, tuple | list) and isinstance(second, tuple | list):
        return len(first) == len(second) and all(map(_equal, first, second))
    by_value = all(_is_constant(value) or isinstance(value, set) for value in (first, second))
    return by_value and first == second
