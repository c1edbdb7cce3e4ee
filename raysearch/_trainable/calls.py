"""The two calls that a training function makes."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .._worker.function import Function

_trials: dict[threading.Thread, "Function"] = {}


def report(metrics: Mapping[str, Any], checkpoint: Any = None) -> None:
    """Report from a training function, once an epoch or so. Each report of the metric is a step.

    `checkpoint` holds tensors, arrays and plain values, nested in any way. If the trial is stopped
    or paused here, the call does not return. Outside a study it does nothing.

    >>> report({"loss": 0.3}, checkpoint={"epoch": 1})
    """
    if trial := _current():
        trial.report(metrics, checkpoint)


def get_checkpoint() -> Any:
    """The `checkpoint` of the report at which this trial was paused, on the CPU; else None.

    A function that calls this can be paused, and must go on from what it is given.
    """
    trial = _current()
    return trial.get_checkpoint() if trial else None


@contextmanager
def owned_by(trial: "Function") -> Iterator[None]:
    _trials[threading.current_thread()] = trial
    try:
        yield
    finally:
        del _trials[threading.current_thread()]


def _current() -> "Function | None":
    """The calling thread's trial or, for a thread that a function has started, the newest."""
    return _trials.get(threading.current_thread()) or next(reversed([*_trials.values()]), None)
