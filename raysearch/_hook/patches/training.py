"""Patches the training libraries, so that the active observer hears of each update and each save.

The patches stay for good, and do nothing while no observer is active.
"""

from __future__ import annotations

import functools
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

from .. import observer as observers
from ..observer import Observer, absolute
from .imports import after_import

_stepping: set[int] = set()
"""The threads that are inside a step. An optimiser that wraps another makes one update, not two."""
_graphs_with_steps: weakref.WeakSet[Any] = weakref.WeakSet()
_capturing: list[Any] = []


@functools.lru_cache(maxsize=None)
def observe_libraries() -> None:
    observers.listen()
    for name, patch in (
        ("torch", _patch_torch),
        ("safetensors.torch", _patch_safetensors),
        ("keras", _patch_keras),
        ("tf_keras", _patch_keras),
    ):
        after_import(name, unless_it_fails(patch))


def unless_it_fails(patch: Callable[[Any], None]) -> Callable[[Any], None]:
    """A version of a library that a patch does not fit must still be imported."""

    def attempt(module: Any) -> None:
        try:
            patch(module)
        except Exception:
            if observers.active:
                observers.active.tell_fault()

    return attempt


def _wrap(owner: Any, name: str, around: Callable[..., Any]) -> None:
    """Replace a function with `around(observer, function, ...)` for when an observer is active."""
    function = getattr(owner, name)

    @functools.wraps(function)
    def observed(*args: Any, **options: Any) -> Any:
        if observers.active is None:
            return function(*args, **options)
        return around(observers.active, function, *args, **options)

    observed._raysearch = True  # type: ignore[attr-defined]
    setattr(owner, name, observed)


def _patch_torch(torch: Any) -> None:
    _wrap(torch.optim.Optimizer, "__init__", _build)
    _wrap(torch.optim.Optimizer, "__setstate__", _load)
    _wrap(torch.optim.Optimizer, "add_param_group", _add_group)
    _wrap(torch.nn.Module, "load_state_dict", _load_weights)
    _wrap(torch.nn.Module, "eval", _eval)
    _wrap(torch, "save", _save)
    torch.serialization.save = torch.save  # pickle finds a function by the module that defined it
    homes = (getattr(torch, "amp", None), getattr(torch.cuda, "amp", None))
    scaler = next((home.GradScaler for home in homes if hasattr(home, "GradScaler")), None)  # type: ignore[union-attr]
    if scaler:
        _wrap(scaler, "step", _scaled_step)
    if hasattr(torch.cuda, "CUDAGraph"):
        _wrap(torch.cuda.CUDAGraph, "capture_begin", _begin_capture)
        _wrap(torch.cuda.CUDAGraph, "capture_end", _end_capture)
        _wrap(torch.cuda.CUDAGraph, "replay", _replay)


def _observe_steps(kind: Any) -> None:
    if not hasattr(kind.step, "_raysearch"):
        _wrap(kind, "step", _step)


def _build(observer: Observer, init: Any, optimizer: Any, *args: Any, **options: Any) -> None:
    _observe_steps(type(optimizer))
    init(optimizer, *args, **options)
    observer.optimizer_built(optimizer)


def _load(observer: Observer, set_state: Any, optimizer: Any, state: Any) -> None:
    """Runs for `load_state_dict`, and for an optimiser that was pickled whole."""
    _observe_steps(type(optimizer))
    set_state(optimizer, state)
    observer.optimizer_loaded(optimizer)
    if observer.imposer:
        observer.imposer.loaded(optimizer)


def _load_weights(observer: Observer, load: Any, *args: Any, **options: Any) -> Any:
    """A score that has not reached its log yet is of the weights that are now replaced."""
    observer.before_output()
    return load(*args, **options)


def _eval(observer: Observer, set_mode: Any, network: Any) -> Any:
    result = set_mode(network)
    observer.validation_begins(network)
    return result


def _add_group(observer: Observer, add: Any, optimizer: Any, param_group: Any) -> None:
    inherits_rate = isinstance(param_group, dict) and "lr" not in param_group
    add(optimizer, param_group)
    if observer.imposer:
        observer.imposer.built(optimizer, inherits_rate)


def _step(observer: Observer, step: Any, optimizer: Any, *args: Any, **options: Any) -> Any:
    thread = threading.get_ident()
    if thread in _stepping:
        return step(optimizer, *args, **options)
    if _capturing:
        _graphs_with_steps.update(_capturing)
    observer.before_update(optimizer)
    if observer.imposer:
        args, options = observer.imposer.before_step(optimizer, args, options)
    _stepping.add(thread)
    try:
        result = step(optimizer, *args, **options)
    finally:
        _stepping.discard(thread)
    observer.after_update(optimizer)
    return result


def _scaled_step(
    observer: Observer, step: Any, scaler: Any, optimizer: Any, *a: Any, **k: Any
) -> Any:
    """A step that is skipped for an overflow is progress all the same, as it is for a scheduler."""
    before = observer.updates
    result = step(scaler, optimizer, *a, **k)
    if observer.updates == before:
        _step(observer, lambda optimizer: None, optimizer)
    return result


def _begin_capture(observer: Observer, begin: Any, graph: Any, *args: Any, **options: Any) -> None:
    begin(graph, *args, **options)
    _capturing[:] = [graph]


def _end_capture(observer: Observer, end: Any, graph: Any) -> None:
    _capturing.clear()
    end(graph)


def _replay(observer: Observer, replay: Any, graph: Any) -> None:
    """A CUDA graph makes the updates that it has captured without calling the optimiser."""
    updates = graph in _graphs_with_steps
    if updates:
        observer.before_update()
    replay(graph)
    if updates:
        observer.after_update()


def _save(observer: Observer, save: Any, obj: Any, f: Any, *args: Any, **options: Any) -> Any:
    """Given a path, `torch.save` opens it in C++, of which no audit event tells."""
    path = absolute(f)
    if path:
        observer.before_write(path)
    result = save(obj, f, *args, **options)
    path = path or absolute(getattr(f, "name", None))
    if path:
        observer.saved(path, obj)
    return result


def _patch_safetensors(module: Any) -> None:
    def save(
        observer: Observer, save_file: Any, tensors: Any, filename: Any, *a: Any, **k: Any
    ) -> Any:
        return _save(observer, save_file, tensors, filename, *a, **k)

    _wrap(module, "save_file", save)


def _patch_keras(keras: Any) -> None:
    """Keras compiles its optimisers' steps, but tells its callbacks of each from Python."""

    def begin_batch(observer: Observer, begin: Any, *args: Any, **options: Any) -> Any:
        observer.before_update()
        observer.after_update()
        return begin(*args, **options)

    callbacks = getattr(keras, "callbacks", None) or sys.modules[f"{keras.__name__}.callbacks"]
    _wrap(callbacks.CallbackList, "on_train_batch_begin", begin_batch)
