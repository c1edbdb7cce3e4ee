"""The calls that a training function makes."""

import functools
import io
import pickle
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ParamSpec, Protocol, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class Trial(Protocol):
    """The worker's side of these calls."""

    def report(self, metrics: Mapping[str, Any], checkpoint: Any) -> None: ...

    def get_checkpoint(self) -> Any: ...


_trials: dict[threading.Thread, Trial] = {}
_results: dict[bytes, Any] = {}


def report(metrics: Mapping[str, Any], checkpoint: Any = None) -> None:
    """Report from a function or a program, once an epoch or so. A report of the metric is a step.

    `checkpoint` holds tensors, arrays and plain values, nested in any way, or is the `Path` of a
    file or a folder to keep a copy of. A program gives a path. If the trial is stopped or paused
    here, the call does not return. Outside a study it does nothing.

    >>> report({"loss": 0.3}, checkpoint={"epoch": 1})
    """
    if trial := current_trial():
        trial.report(metrics, checkpoint)
    elif hook := sys.modules.get("_raysearch_hook.program"):
        hook.report(metrics, checkpoint)


def get_checkpoint() -> Any:
    """Return the `checkpoint` of the report at which this trial was paused, or else None.

    Tensors are on the CPU. A function that calls this can be paused, and must resume from it.
    """
    trial = current_trial()
    return trial.get_checkpoint() if trial else None


def cache(function: Callable[P, T]) -> Callable[P, T]:
    """Make a function run once in each worker for the same arguments, and not in every trial.

    Each trial starts with its globals as new, so this is the way to keep data that is slow to load.
    All trials get the same object, and must not change it.

    >>> @cache
    ... def load_images(size):
    ...     return [0] * size
    >>> load_images(2) is load_images(2)
    True
    """

    @functools.wraps(function)
    def cached(*args: P.args, **kwargs: P.kwargs) -> T:
        return _call_once(function, args, kwargs)

    return cached


def has_cached() -> bool:
    return bool(_results)


def clear_cache() -> None:
    _results.clear()


@contextmanager
def owned_by(trial: Trial) -> Iterator[None]:
    """Lead this thread's calls to the trial."""
    _trials[threading.current_thread()] = trial
    try:
        yield
    finally:
        del _trials[threading.current_thread()]


def current_trial() -> Trial | None:
    """Return the calling thread's trial or, for a thread that a function started, the newest."""
    return _trials.get(threading.current_thread()) or next(reversed([*_trials.values()]), None)


def _call_once(function: Callable[..., T], args: tuple[Any, ...], kwargs: dict[str, Any]) -> T:
    """A trial's copy of the function is a new object, so it is known by its name and its code."""
    code = function.__code__
    constants = [value for value in code.co_consts if not isinstance(value, type(code))]
    closure = [cell.cell_contents for cell in function.__closure__ or ()]
    name = function.__module__, function.__qualname__, code.co_code, constants
    try:
        key = _pickled((name, closure, args, sorted(kwargs.items())))
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise TypeError(
            f"{function.__name__} is cached, so give it plain values: {error}"
        ) from None
    if key not in _results:
        _results[key] = function(*args, **kwargs)
    return _results[key]


def _pickled(value: Any) -> bytes:
    """Equal values give equal bytes, whether or not parts of them are one object."""
    buffer = io.BytesIO()
    pickler = pickle.Pickler(buffer)
    pickler.fast = True
    pickler.dump(value)
    return buffer.getvalue()
