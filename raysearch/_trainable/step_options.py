"""What the engine tells every `FastStep` of a trial, and how it hears back."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class StepOptions:
    fast: bool = True
    compile: bool = False
    notices: list[str] = field(default_factory=list)
    """Lines for the user. The engine prints each once in a study."""
    on_replay: Callable[[Any], None] = lambda optimizer: None
    """A replayed graph runs no Python, so no optimiser's hooks either."""
    decided: dict[str, Any] = field(default_factory=dict)


_current: ContextVar[StepOptions | None] = ContextVar("tuning", default=None)


def current() -> StepOptions:
    return _current.get() or StepOptions()


@contextmanager
def applied(tuning: StepOptions) -> Iterator[None]:
    token = _current.set(tuning)
    try:
        yield
    finally:
        _current.reset(token)
