"""What the driver and a worker say to each other.

The driver sends a `Segment`. The worker answers with any number of `Progress` results, and then
exactly one `End`.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self

from .._base.nested import flatten
from .._space.params.suggested import Written
from .._space.recipe import Recipe, changes, stage_at
from .._study.problem.reads import FilesRead
from .._study.trial import Report
from .._study.trial_files import Checkpoint, TrialFiles

UNLOADABLE = "its checkpoint does not fit the code"

Changed = Mapping[str, tuple[Any, Any]]
"""The old and the new value of each parameter that changes, by its dotted name."""


class Device(NamedTuple):
    """What a worker may compute on. CUDA_VISIBLE_DEVICES already holds its GPUs and no others."""

    name: str = "cpu"
    """The name that torch has for it, such as `cuda:0`."""
    threads: int | None = None
    rank: int = 0
    workers: int = 1
    """How many train the trial together."""


@dataclass(frozen=True, kw_only=True)
class Segment:
    """The one unit of work: run these parameters from this checkpoint to that step."""

    trial: str
    params: dict[str, Any]
    seed: int
    start: int = 0
    stop: int
    checkpoint: Checkpoint | None = None
    """That of the report at `start`, or one that the trial has made since, at Ctrl-C."""
    folder: Path
    """The trial's folder. On another node it is a copy, whose changes the backend sends back."""
    best_loss: float = math.inf
    """The trial's score so far, signed so that lower is better."""
    decided: dict[str, Any] = field(default_factory=dict)
    """What `Decided` results have fixed for the whole study."""
    changed: Changed = field(default_factory=dict)
    """The values that change at `start`."""
    patience_s: float | None = None
    """For `raysearch check`: the code is not paused, and its next report is awaited so long."""
    plain: bool = False
    """Whether to run as with `fast: false`, since the trial has failed with a tuned step."""
    answer: Any = None
    """The answer to the question with which the trial's last segment ended."""

    @property
    def files(self) -> TrialFiles:
        return TrialFiles(self.folder)

    def following(self, recipe: Recipe) -> Self:
        """Give the segment the values that a recipe has at its start, and end it where they end."""
        if not recipe:
            return self
        stage, before = stage_at(recipe, self.start), stage_at(recipe, max(0, self.start - 1))
        old = flatten(before.params)
        new = changes(before.params, stage.params)
        return replace(
            self,
            params=stage.params,
            stop=min([self.stop, *(later.step for later in recipe if later.step > self.start)]),
            changed={name: (old.get(name), value) for name, value in new.items()},
        )


class Beat(NamedTuple):
    """A heartbeat, which says where a slot's first worker is."""

    trial: str | None
    step: int
    work: int = 0
    """It grows for as long as the worker computes."""
    stack: str = ""


class Usage(NamedTuple):
    """What a trial took of its GPU, over one report's steps."""

    step_s: float
    memory: float
    """The peak, as a share of the GPU's memory."""


@dataclass(frozen=True)
class Reported:
    """A report. Its checkpoint lies at paths from `TrialFiles.stage`."""

    report: Report
    checkpoint: Checkpoint | None = None
    pictures: dict[str, bytes] = field(default_factory=dict)
    usage: Usage | None = None
    write: Callable[[], dict[str, bytes]] | None = None
    """Writes the checkpoint and returns the pictures, if that was left for another thread."""
    epoch: tuple[float, float | None] | None = None
    """The epoch that a program said it was in, and of how many."""
    rates: tuple[float, ...] = ()
    """The highest rates that a function's or a program's optimisers have applied, and the last."""
    samples: list[list[float]] = field(default_factory=list)
    """For such code, a few values of the weights."""

    def written(self) -> Self:
        return replace(self, pictures=self.write(), write=None) if self.write else self


@dataclass(frozen=True)
class ModelSaved:
    """The model of an earlier report, staged as a folder.

    The report becomes resumable if the checkpoint has a `resume` part.
    """

    step: int
    checkpoint: Checkpoint
    file: str
    """The model's main file, relative to `checkpoint.weights`."""
    certain: bool = True
    path: str = ""
    """What `${checkpoint}` is for it, relative to `checkpoint.weights`."""


@dataclass(frozen=True)
class ModelsWithdrawn:
    """The files that were sent for these steps have turned out not to be their models."""

    steps: tuple[int, ...]


@dataclass(frozen=True)
class Drawn:
    """The pictures of an earlier report, as PNGs by name. A program may draw after it reports."""

    step: int
    pictures: dict[str, bytes]


@dataclass(frozen=True)
class Resumed:
    """How a program went on from its checkpoint. None means that it could not be seen."""

    has_same_weights: bool | None
    repeats_epoch: bool | None

    @property
    def faults(self) -> list[str]:
        faults = []
        if self.has_same_weights is False:
            faults.append(
                "After `resume`, it did not go on from the weights that it had saved. Check that "
                "those words make it load ${checkpoint}."
            )
        if self.repeats_epoch:
            faults.append(
                "After `resume`, it trained its last epoch again. That counts as a step, and so it "
                "is stopped before its own end. Have it go on with the next epoch."
            )
        return faults


@dataclass(frozen=True)
class OldValuesKept:
    """A program has gone on with the old values of these parameters, which change at `step`."""

    names: tuple[str, ...]
    step: int


@dataclass(frozen=True)
class Notice:
    """A line for the user, which is printed once in a run."""

    text: str


@dataclass(frozen=True)
class Attributes:
    """All user attributes that an Optuna objective has set on its trial."""

    values: dict[str, Any]


@dataclass(frozen=True)
class Decided:
    """A choice that must be the same for all trials. Its value is plain JSON.

    The first one is stored with the study. A trial that has decided otherwise starts over.
    """

    key: str
    value: Any


@dataclass(frozen=True)
class Completed:
    """The trial has made all of its steps, or its code has come to its own end."""

    warnings: tuple[str, ...] = ()
    cut_short: bool = False
    metrics: dict[str, float] = field(default_factory=dict)
    """Numbers given after the last report, such as a test score. They join the scored report."""
    returned: dict[str, float] = field(default_factory=dict)
    """What an Optuna objective has returned. It replaces the values of its last report."""


@dataclass(frozen=True)
class Paused:
    """The trial is at the segment's stop, and any slot can resume it from its checkpoint."""


@dataclass(frozen=True)
class Suggestion:
    """An Optuna objective's question for the value of a parameter."""

    name: str
    distribution: Written


@dataclass(frozen=True)
class EarlierTrials:
    """An Optuna objective's question for the trials of its study, as Optuna would hold them."""


@dataclass(frozen=True)
class Waiting:
    """The trial is at the segment's stop and cannot resume, so its code is kept alive.

    The driver answers at once, on the same slot: with a segment to a later step, or with an empty
    one, to which the worker replies `Stopped`.
    """

    question: Suggestion | EarlierTrials | None = None
    """What it waits for instead, wherever it is. The next segment holds the answer."""


@dataclass(frozen=True)
class Stopped:
    """The code was stopped for good, as the driver asked."""

    own_reason: str | None = None
    """Why an Optuna objective has pruned itself, if the driver did not ask."""


@dataclass(frozen=True)
class Interrupted:
    """The study is stopping. The checkpoint, if any, is of a step since the last report."""

    step: int = 0
    checkpoint: Checkpoint | None = None


@dataclass(frozen=True)
class StartOver:
    """This run of the trial does not count. Its reports are dropped, and it runs again."""


class Cause(Enum):
    """Why a trial failed."""

    CODE = auto()
    DIVERGED = auto()
    OUT_OF_MEMORY = auto()
    INFRASTRUCTURE = auto()
    """The error says nothing of the trial's settings."""
    SETUP = auto()
    """The code and the space do not fit together. The study stops, unless a trial has reported."""
    FATAL = auto()
    """No other trial may run. The study stops at once."""


@dataclass(frozen=True)
class Failed:
    """The trial has failed."""

    error: str
    cause: Cause = Cause.CODE
    needs_restart: bool = False
    """After this error, only a new process can train."""
    was_tuned: bool = False
    """Whether a `FastStep` departed from plain PyTorch, so that the error may be of our making."""


Progress = (
    FilesRead
    | Reported
    | ModelSaved
    | ModelsWithdrawn
    | Drawn
    | Resumed
    | OldValuesKept
    | Notice
    | Attributes
    | Decided
)
End = Completed | Paused | Waiting | Stopped | Interrupted | StartOver | Failed
Result = Progress | End

OnStep = Callable[[int], bool]
"""Hears of each step made, and returns whether the study is stopping."""


class Runner(Protocol):
    """Runs one segment after another in a worker."""

    def run(self, segment: Segment) -> Iterator[Result]: ...

    def close(self) -> None:
        """Stop any code that is still alive."""
