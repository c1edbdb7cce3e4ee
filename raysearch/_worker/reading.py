"""What a function or a program has to offer the runner."""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from .._base.nested import flatten

if TYPE_CHECKING:
    from .._study.trial_files import Checkpoint


@dataclass
class Reading:
    """The numbers of one call or line. It is a report if the metric is among them."""

    metrics: dict[str, float]
    checkpoint: "Checkpoint | None" = None
    """What a function passed with them, already staged."""
    rates: dict[str, float] = field(default_factory=dict)
    """The learning rates that optimisers last applied."""
    at: float = field(default_factory=time.time)
    """When the code gave them."""


class Failure(Exception):
    """The code failed. Its output says the rest."""


class Unreadable(Failure):
    """The code and the search space do not fit together, so no other trial would fare better."""


class Loop(Protocol):
    """A training run that is under way."""

    decided: dict[str, Any]
    """What this run has fixed for the whole study."""
    counts_updates: bool
    """Whether this run only measures the length of a schedule, and is then run again."""
    warnings: list[str]

    def advance(self) -> list[Reading] | None:
        """Returns the next readings, which may be none yet, or None once the code has ended well.

        Raises `Failure` if it has failed.
        """

    def is_sound(self) -> bool:
        """Returns whether the code still runs or has ended well."""

    def how_to_report(self) -> str:
        """Returns advice for code that never gave the metric."""

    def close(self) -> None:
        """Stops the code, if it still runs."""


def numbers_in(values: Mapping[Any, Any]) -> dict[str, float]:
    """Returns the numbers among the values, with dotted names for nested ones."""
    found = {}
    for name, value in flatten(values).items():
        if not isinstance(value, str | bytes):
            with suppress(TypeError, ValueError, RuntimeError, OverflowError):
                found[name] = float(value.item() if hasattr(value, "item") else value)
    return found
