"""Which trial is the baseline: the run of the defaults, from which every gain is measured."""

from collections.abc import Iterable
from typing import Any, Protocol


class _Trial(Protocol):
    @property
    def number(self) -> int: ...
    @property
    def params(self) -> dict[str, Any]: ...
    @property
    def parent(self) -> int | None: ...
    @property
    def confirms(self) -> int | None: ...
    @property
    def competes(self) -> bool: ...


def find_baseline(trials: Iterable[_Trial], defaults: dict[str, Any] | None) -> int | None:
    """Return the number of the first trial of today's problem that ran the defaults throughout.

    A fork that ends with those values began with others, and a confirmation run is no trial.
    """
    searched = (t for t in trials if t.competes and t.confirms is None and t.parent is None)
    return min((trial.number for trial in searched if trial.params == defaults), default=None)
