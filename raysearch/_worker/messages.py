"""What the driver and a worker say to each other."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from .._driver.resources import SlotPlan
from .._search.plan import Plan, plan_search
from .._space.settings import Settings
from .._space.space import Space
from .._study.trial import Report
from .._study.trial_files import Checkpoint

Place = tuple[str, str]
"""A worker's node, and the GPUs that it sees."""

UNLOADABLE = "its checkpoint does not fit the code"

# Compiling takes minutes, and saves milliseconds a step.
_COMPILE_STEPS, _COMPILE_S = 20_000, 1800


@dataclass(frozen=True)
class OwnJob:
    """What else it takes to run a function or a program."""

    settings: Settings
    mode: str
    rungs: tuple[int, ...]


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
    fast: bool
    compile: bool | None
    """None: on a GPU only."""
    own: OwnJob | None = None

    @classmethod
    def of(cls, space: Space, needs_metric: bool) -> Self:
        plan = plan_search(space)
        return cls(
            trainable=space.settings.trainable,
            folder=str(space.folder),
            steps=space.steps,
            report_every=space.report_every,
            metric=space.metric,
            needs_metric=needs_metric,
            seed=space.settings.search.seed,
            averaged_at=plan.pauses if space.averages_weights else (),
            fast=space.settings.resources.fast,
            compile=_compiles(space, plan),
            own=OwnJob(space.settings, space.mode, plan.rungs) if space.own_loop else None,
        )


def _compiles(space: Space, plan: Plan) -> bool | None:
    budget, asked = space.settings.budget, space.settings.resources.compile
    if asked != "auto":
        return asked
    steps = min(
        (budget.trainings or math.inf) * space.steps, plan.most_trials * plan.steps_per_trial
    )
    return None if steps >= _COMPILE_STEPS and (budget.time or math.inf) >= _COMPILE_S else False


@dataclass(frozen=True, kw_only=True)
class SlotOrder:
    """All that it takes to start a slot."""

    slot: str
    plan: SlotPlan
    job: Job
    scratch: Path
    on_loopback: bool
    guest_at: Place | None
    excluded: tuple[str, ...]
    """Nodes that cannot train."""
    parcel: tuple[str, Any] | None


class Beat(NamedTuple):
    """What a slot's first worker is at."""

    trial: str | None
    step: int
    work: int = 0
    """It grows for as long as the worker computes."""
    stack: str = ""


@dataclass
class SlotStatus:
    place: Place | None = None
    """Known once it is ready for work."""
    nodes: set[str] = field(default_factory=set)
    """Of all its workers."""
    pulse: Beat | None = None
    ended: str | None = None


class Usage(NamedTuple):
    """Of a GPU, over one report's steps."""

    step_s: float
    memory: float
    """The peak, as a share of all."""


@dataclass(frozen=True, kw_only=True)
class Segment:
    """The one operation: run these parameters from this checkpoint to that step."""

    trial: str
    params: dict[str, Any]
    seed: int
    start: int = 0
    stop: int
    checkpoint: Checkpoint | None = None
    """That of the report at `start`, or one that Ctrl-C had the trial make since."""
    folder: str | None = None
    """The trial's folder on the driver's machine."""


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """What came of the steps up to a report: the report, or the reason that the trial ends."""

    trial: str
    report: Report | None = None
    checkpoint: Checkpoint | None = None
    saved: int | None = None
    """In place of a report: the study is stopping, and the checkpoint is of this step."""
    pictures: dict[str, bytes] = field(default_factory=dict)
    output: str = ""
    error: str | None = None
    diverged: bool = False
    blameless: bool = False
    """The error says nothing of the trial's settings."""
    fatal: bool = False
    """The error would end every trial."""
    held: bool = False
    """The code cannot resume, so it waits alive for the segment that `Driver.judge` gives."""
    ended: bool = False
    """The code came to its own end. With neither this nor a report or an error, it was stopped."""
    spoils: bool = False
    """After this error, only a new process can train."""
    files: dict[str, bytes] = field(default_factory=dict)
    """What it saved in its trial folder, if that is on another node."""
    out_of_memory: bool = False
    usage: Usage | None = None
    notices: tuple[str, ...] = ()
    encode: Callable[[], tuple[Checkpoint, dict[str, bytes]]] | None = None
    """Makes the checkpoint and the pictures, if that was left for another thread."""

    def finished(self) -> Self:
        if self.encode is None:
            return self
        checkpoint, pictures = self.encode()
        return replace(self, checkpoint=checkpoint, pictures=pictures, encode=None)

    def closes(self, segment: Segment) -> bool:
        """Whether the slot is free after it."""
        return not self.held and (self.report is None or self.report.step == segment.stop)
