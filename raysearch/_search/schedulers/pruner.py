"""The public way to write a scheduler: one method that says whether a trial should stop."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Curve:
    """A trial's learning curve so far, as a `Pruner` sees it."""

    number: int
    params: Mapping[str, Any]
    losses: Mapping[int, float]
    """By step, the score that it had there. It is negated under `mode: max`, so lower is better."""

    @property
    def step(self) -> int:
        """The step of its latest report."""
        return max(self.losses)

    @property
    def loss(self) -> float:
        """The loss at its latest report."""
        return self.losses[self.step]


class Pruner(ABC):
    """A scheduler of your own, which decides after each report whether a trial should stop.

    Name a subclass in `search.scheduler`, as `file.py:Class`, or give an instance to `tune`.
    raysearch keeps the budget, finishes the defaults, and resumes the study.

    >>> class BehindTheLeader(Pruner):
    ...     def prune(self, trial, earlier):
    ...         rivals = [each.losses[trial.step] for each in earlier if each.step >= trial.step]
    ...         return any(loss < trial.loss for loss in rivals)
    >>> BehindTheLeader().prune(Curve(1, {}, {10: 0.5}), [Curve(0, {}, {10: 0.4, 20: 0.3})])
    True
    """

    @abstractmethod
    def prune(self, trial: Curve, earlier: Sequence[Curve]) -> bool:
        """Return whether `trial` should stop at its latest report.

        `earlier` holds the trials that started before it and have reported, in order. A resumed
        study asks again about each unfinished trial, so decide from the arguments alone.
        """
