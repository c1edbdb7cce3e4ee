"""What is recorded about a trial."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

from .._base.nested import with_value
from .._search.state import TrialState
from .._space.recipe import Recipe, Stage

AVERAGED = "averaged/"
"""The prefix of the curve that holds the scores of a trial's averaged weights."""

LAST_REPORTED = "last_reported"
"""The metric that keeps an Optuna objective's last report, if it has returned another value."""

Checksums = dict[str, list[int]]
"""The size and the CRC-32 of files, by their paths in a trial's folder."""
NO_MODEL = (
    "It saved no model together with a report, so only its parameters can be taken away. If it "
    "does save one, name that file in `checkpoint:`, or pass it to raysearch.report."
)


def trial_name(number: int, confirmation: bool = False) -> str:
    return f"{'confirm' if confirmation else 'trial'}-{number:04d}"


@dataclass(frozen=True)
class Model:
    """The model that was saved with a report."""

    file: str
    """Its main file, relative to the trial's folder. It is deleted once a better one is saved."""
    certain: bool = True
    """False if the model may belong to a neighbouring report."""
    checksums: Checksums = field(default_factory=dict, compare=False)
    """Those of its checkpoint's folders. A safetensors file of ours holds its own."""


@dataclass(frozen=True, kw_only=True)
class Report:
    """A trial's metrics at a step. The names of its fields are stored keys."""

    step: int
    """The number of steps made so far."""
    metrics: dict[str, float]
    curves: dict[str, list[tuple[int, float]]] = field(default_factory=dict)
    """Training losses and rates since the report before; at a rung, the averaged weights' score."""
    warnings: list[str] = field(default_factory=list)
    seconds: float = 0.0
    """The time spent since the report before."""
    time: float = 0.0
    resumable: bool = True
    """Whether the trial could resume from here after a pause."""
    model: Model | None = None
    usage: dict[str, float] = field(default_factory=dict)
    """The `MEASURED` metrics. They lie apart, since no two runs give the same."""

    @property
    def values(self) -> dict[str, float]:
        """All metrics. The code's own come first, and win over ours of the same name."""
        return self.metrics | {k: v for k, v in self.usage.items() if k not in self.metrics}

    def value(self, name: str) -> float | None:
        return self.metrics.get(name, self.usage.get(name))


@dataclass(frozen=True, kw_only=True)
class TrialRecord:
    """A trial or a confirmation run. The names of its fields are stored keys."""

    number: int
    params: dict[str, Any]
    seed: int
    target: int
    """The step that it was last sent to."""
    state: TrialState = TrialState.RUNNING
    reports: tuple[Report, ...] = ()
    saved: int | None = None
    """The step of a checkpoint that it made at Ctrl-C, since its last report."""
    error: str | None = None
    infrastructure_failure: bool = False
    """It failed through a lost node, file or disk, or its checkpoint: not through its settings."""
    confirms: int | None = None
    """For a confirmation run, the trial that it repeats. Such runs are numbered apart."""
    varied: dict[str, Any] = field(default_factory=dict)
    """The values that replace those of `params` in a confirmation, such as a fold."""
    outside_budget: bool = False
    """`raysearch confirm` ran it."""
    source: str = ""
    """The version of the trainable's source that it last ran."""
    problem: str = ""
    """The fingerprint of all that was not searched when it was scored."""
    inputs: str = ""
    """The id, in `problems.json`, of the files that it has read."""
    competes: bool = True
    """False if it was scored on another problem, so that it only guides the sampler."""
    cut_short: bool = False
    """Its code outran `steps` and was stopped."""
    warnings: list[str] = field(default_factory=list)
    """Those about the whole trial. Each report has its own too."""
    stopped: bool = False
    """The user stopped it, so it is never promoted."""
    request: str | None = None
    """For an added point, the id of the request that it answers."""
    parent: int | None = None
    forked_at: int | None = None
    """The step of the checkpoint that it started from. `parent` is that trial, if it is here. A
    fork's reports begin with its parent's."""
    recipe: Recipe = ()
    """Its parameters over time, if they change. `params` are then the last."""
    origin: Checksums = field(default_factory=dict)
    """The checksums of the model that it started from, if that came from another study."""
    distributions: dict[str, Any] = field(default_factory=dict)
    """For an Optuna objective, the distribution of each value that it has asked for."""
    user_attrs: dict[str, Any] = field(default_factory=dict)
    """For an Optuna objective, what it has passed to `set_user_attr`."""
    pruned_itself: bool = False
    """Its Optuna objective raised `TrialPruned` unasked, or missed one of its own constraints."""
    run_id: str | None = None
    started: float = 0.0
    cache: dict[Any, Any] = field(default_factory=dict, init=False, compare=False, repr=False)
    """What `Objective` has worked out from the reports. `dataclasses.replace` empties it."""

    @property
    def name(self) -> str:
        return trial_name(self.number, self.confirms is not None)

    @property
    def step(self) -> int:
        """The step of its last report, or else the one that it started from."""
        if self.reports:
            return self.reports[-1].step
        return 0 if self.inherited else self.forked_at or 0

    @property
    def inherited(self) -> int:
        """The steps that its parent made for it."""
        return 0 if self.parent is None else self.forked_at or 0

    @property
    def stages(self) -> Recipe:
        return self.recipe or (Stage(0, self.params),)

    def with_params(self, change: Callable[[dict[str, Any]], dict[str, Any]]) -> Self:
        """Apply a change to its parameters, in every stage."""
        recipe = tuple(Stage(stage.step, change(stage.params)) for stage in self.recipe)
        return replace(self, params=change(self.params), recipe=recipe)

    def as_run(self) -> Self:
        """Return it with the values that its code is given."""
        trial = self
        for name, value in self.varied.items():
            trial = trial.with_params(partial(with_value, name=name, value=value))
        return trial

    @property
    def reached(self) -> int:
        """The step that it would resume from."""
        return self.saved or self.step

    @property
    def resumable(self) -> bool:
        return not self.reports or self.reports[-1].resumable

    @property
    def broken(self) -> bool:
        return self.state in (TrialState.FAILED, TrialState.DIVERGED)

    @property
    def ended(self) -> bool:
        return self.state not in (TrialState.RUNNING, TrialState.PAUSED)


def extends(trial: TrialRecord, earlier: TrialRecord) -> bool:
    """Whether a trial still has the reports that it had earlier, so that it was not set back."""
    if not earlier.reports:
        return True
    last, count = earlier.reports[-1], len(earlier.reports)
    return [(r.step, r.time) for r in trial.reports[count - 1 : count]] == [(last.step, last.time)]
