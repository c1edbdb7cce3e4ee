"""What a function or a program has to offer the runner."""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Protocol

from .._base.nested import flatten


@dataclass
class Reading:
    """The numbers of one call or line. It is a report if the metric is among them."""

    metrics: dict[str, float]
    checkpoint: Any = None
    resumable: bool = False
    rates: dict[str, float] = field(default_factory=dict)
    """The learning rates that optimisers last applied."""
    generators: Any = None
    """The global random generators' state, with a checkpoint that can be resumed from."""
    at: float = field(default_factory=time.monotonic)


class Failure(Exception):
    """The code failed. Its output says the rest."""


class Unreadable(Failure):
    """No other trial would fare better: the code and the search space do not fit together."""


class Loop(Protocol):
    """A training run that is under way."""

    def readings(self) -> Iterator[Reading]:
        """Ends when the code does, and raises `Failure` if it fails."""

    def take_output(self) -> str:
        """What it has printed since it was last asked."""

    def how_to_report(self) -> str:
        """Advice, for code that never gave the metric."""

    def close(self) -> None:
        """Stop the code, if it still runs."""


def numbers_in(values: Mapping[Any, Any]) -> dict[str, float]:
    """With dotted names for nested ones. Text, pictures and the like are left out."""
    found = {}
    for name, value in flatten(values).items():
        if not isinstance(value, str | bytes):
            with suppress(TypeError, ValueError, RuntimeError, OverflowError):
                found[name] = float(value.item() if hasattr(value, "item") else value)
    return found
