"""What the driver and a worker say to each other."""

from dataclasses import dataclass, field
from typing import Any, Self

from .._search.plan import plan_search
from .._space.space import Space
from .._study.trial import Report
from .._study.trial_files import Checkpoint


@dataclass(frozen=True, kw_only=True)
class Job:
    """What is the same for every trial of a study."""

    trainable: str
    folder: str
    steps: int
    report_every: int
    metric: str
    needs_metric: bool
    seed: int
    averaged_at: tuple[int, ...]
    """The steps at which the mean of the recent weights is scored too."""

    @classmethod
    def of(cls, space: Space, needs_metric: bool) -> Self:
        return cls(
            trainable=space.settings.trainable,
            folder=str(space.folder),
            steps=space.steps,
            report_every=space.report_every,
            metric=space.metric,
            needs_metric=needs_metric,
            seed=space.settings.search.seed,
            averaged_at=plan_search(space).pauses if space.averages_weights else (),
        )


@dataclass(frozen=True, kw_only=True)
class Segment:
    """The one operation: run these parameters from this checkpoint to that step."""

    trial: str
    params: dict[str, Any]
    seed: int
    start: int = 0
    stop: int
    checkpoint: Checkpoint | None = None


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """What came of the steps up to a report: the report, or the reason that the trial ends."""

    trial: str
    report: Report | None = None
    checkpoint: Checkpoint | None = None
    pictures: dict[str, bytes] = field(default_factory=dict)
    output: str = ""
    error: str | None = None
    diverged: bool = False
