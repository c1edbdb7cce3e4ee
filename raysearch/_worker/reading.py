"""What a function or a program has to offer the runner."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from .._base.nested import flatten
from .clock import Moment

if TYPE_CHECKING:
    from .._study.trial_files import Checkpoint
    from .saves.save import Save


class Epoch(NamedTuple):
    """The epoch that the code itself says it is in."""

    number: float
    total: float | None = None


@dataclass
class Reading:
    """The numbers of one call or line. It is a report if the metric is among them."""

    metrics: dict[str, float]
    checkpoint: "Checkpoint | None" = None
    """What a function passed with them, already staged."""
    at: Moment = field(default_factory=Moment)
    epoch: Epoch | None = None
    model: "list[Save] | None" = None
    """The files that these numbers are known to be of."""
    rates: dict[str, float] = field(default_factory=dict)
    """The learning rates that optimisers last applied."""
    scheduled: int | None = None
    """How far an imposed schedule had come."""
    peak_rates: list[float] = field(default_factory=list)
    """The highest that they have applied in this run."""
    losses: dict[str, float] = field(default_factory=dict)
    """Under `evaluate`, the means of the training's own numbers since the last report."""
    span: int = 1
    """How many steps it completes. `evaluate` need not score every saving."""
    samples: list[list[float]] = field(default_factory=list)
    """A few values of the weights at that moment."""


class Failure(Exception):
    """The code failed. Its output says the rest."""


class Unreadable(Failure):
    """The code and the search space do not fit together, so no other trial would fare better."""


class Loop(Protocol):
    """A training run that is under way."""

    @property
    def decided(self) -> dict[str, Any]:
        """What this run has fixed for the whole study."""

    @property
    def is_void(self) -> bool:
        """Whether this run only served to find something out, and is then run again."""

    @property
    def warnings(self) -> list[str]: ...

    def advance(self) -> list[Reading] | None:
        """Returns the next readings, which may be none yet, or None once the code has ended well.

        Code that waits for the worker stands still until the next call. Raises `Failure`.
        """

    def held_back(self) -> list[Moment]:
        """Returns the moments of the values that may yet be returned as reports."""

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
