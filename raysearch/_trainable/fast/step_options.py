"""The options that a worker gives every `FastStep`, and what the steps report back."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any


@dataclass
class StepOptions:
    """The options of a worker's `FastStep`s. Copies made with `replace` share its containers."""

    fast: bool = True
    compile: bool = False
    notices: list[str] = field(default_factory=list)
    """Lines for the user. The engine prints each once in a study."""
    on_replay: Callable[[Any], None] = lambda optimizer: None
    """Called with each optimiser after a replay, which runs no hooks since it runs no Python."""
    decided: dict[str, Any] = field(default_factory=dict)
    """Facts that hold for the whole study. `precision.begin_trial` adds those of the precision."""
    precision: str = "tuned"
    """That of the present trial."""
    tunings: set[str] = field(default_factory=set)
    """The ways in which this worker's steps would depart from plain ones."""
    networks: list[Any] = field(default_factory=list)
    """The types of the layers that the present trial tunes, and the shapes of their weights."""
    proved: set[int] = field(default_factory=set)
    """The signatures of the updates whose graphs have passed their check on this worker."""
    comparing: bool = False
    """Whether this step only serves to compare precisions, and the trial is restarted after it."""
    perturbed: bool = False
    """Whether such a step has other dropout masks, and its weights rounded to bfloat16."""
    on_update: Callable[[Any], None] = lambda optimizer: None
    """Called with each optimiser after an update, whether or not the update made it step."""

    def notify(self, line: str) -> None:
        if line not in self.notices:
            self.notices.append(line)


_current: ContextVar[StepOptions | None] = ContextVar("step_options", default=None)


def current() -> StepOptions:
    return _current.get() or StepOptions()


@contextmanager
def applied(options: StepOptions) -> Iterator[None]:
    token = _current.set(options)
    try:
        yield
    finally:
        _current.reset(token)
