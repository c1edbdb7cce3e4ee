"""The results of a study, worked out from its record. `public.py` has the part that users get."""

import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ..._base.console import number
from ..._base.nested import MISSING, dig, dotted, flatten, map_leaves, overlaps
from ..._search.baseline import find_baseline
from ..._search.state import TrialState
from ..._space.recipe import Stage, written
from ..._space.settings import ENDLESS
from ..._space.yaml.macros import expand_params
from ..folder import Manifest, StudyFolder, latest_study
from ..notes import Notes
from ..storage import read_record
from ..trial import NO_MODEL, Report, TrialRecord
from ..trial_files import TrialFiles
from ..views.sqlite import sqlite_url
from .verdict import read_confirmed

_OF_A_FINALIST = ("trial", "scores", "mean", "std", "dropped")


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One trial, or one confirmation run."""

    number: int
    """Its number in the study, counted from 0."""
    state: str
    """One of `running`, `paused`, `complete`, `pruned`, `diverged` and `failed`."""
    params: dict[str, Any]
    """The values that it was given, nested as in the search space. If it has a `recipe`, these are
    only the last values, and they do not reproduce it."""
    score: float | None
    """The metric of its scored report, if it has one."""
    steps: int
    """How many steps it has made."""
    metrics: dict[str, float]
    """All numbers of the scored report, with every objective and constrained metric."""
    feasible: bool
    """Whether those metrics meet the study's constraints. A missing metric does not."""
    violations: list[str]
    """A line for each constraint that it does not meet."""
    warnings: list[str]
    """What you should know before you trust its model."""
    seed: int
    """The seed that it trained with."""
    source: str
    """The version of the code that it last ran: a folder under the study's `setup/source`."""
    run_id: str | None
    """The id of its run in MLflow."""
    checkpoint: Path | None
    """The path of the model that gave the score, if that is still kept."""
    pictures: list[Path]
    """The paths of the pictures of the scored report."""
    error: str | None
    """Why it failed or diverged, if it did."""
    confirms: int | None
    """For a confirmation run, the number of the trial that it repeats."""
    competes: bool
    """False if it was scored before a change of code, data or fixed values. It then cannot win."""
    cut_short: bool
    """Whether its code went on past `steps`, and was stopped."""
    stopped: bool
    """Whether you stopped it with `raysearch stop`."""
    parent: int | None
    """For a fork, the number of the trial from whose checkpoint it started."""
    forked_at: int | None
    """For a fork, the step at which it started."""
    recipe: list[dict[str, Any]]
    """If its values changed as it trained, the first `step` and all `params` of each stage."""
    user_attrs: dict[str, Any]
    """What an Optuna objective has passed to `set_user_attr`."""


class StudyResults:
    """A study's trials, winner and record at the moment they were read.

    The attributes that `raysearch.Study` passes on are described there.
    """

    def __init__(
        self,
        folder: StudyFolder,
        manifest: Manifest,
        records: Iterable[TrialRecord],
        notes: Notes,
    ) -> None:
        self.folder, self.manifest, self.notes = folder, manifest, notes
        objective, records = manifest.objective, list(records)
        self.path, self.steps = folder.path, manifest.steps
        if self.steps == ENDLESS:
            self.steps = max([1, *(record.step for record in records)])
        self.metric, self.mode = objective.metric, objective.mode
        self.objectives, self.constraints = objective.objectives, list(objective.constraints)
        self.declared_metrics = [self.metric, *objective.other_metrics]
        self.tracking_uri = manifest.tracking_server or sqlite_url(folder.mlflow)
        self.device_hours = {k: s / 3600 for k, s in notes.get("device_seconds", {}).items()}
        self.commits = notes.get("commits", [])

        def view(record: TrialRecord) -> Trial:
            report, files = objective.report(record), folder.files(record)
            weights = files.path / report.model.file if report and report.model else None
            warnings = [*record.warnings, *(report.warnings if report else ())]
            violations = objective.violations(record)
            return Trial(
                number=record.number,
                state=record.state.value,
                params=record.params,
                score=objective.score(record),
                steps=record.step,
                metrics=objective.values(record),
                feasible=not violations,
                violations=violations,
                warnings=list(dict.fromkeys(warnings)),
                seed=record.seed,
                source=record.source,
                run_id=record.run_id,
                checkpoint=weights if weights and weights.exists() else None,
                pictures=files.pictures(report.step) if report else [],
                error=record.error,
                confirms=record.confirms,
                competes=record.competes,
                cut_short=record.cut_short,
                stopped=record.stopped,
                parent=record.parent,
                forked_at=record.forked_at,
                recipe=[asdict(stage) for stage in record.recipe],
                user_attrs=record.user_attrs,
            )

        searched = [record for record in records if record.confirms is None]
        self.confirmed = read_confirmed(objective, records, notes)
        self.verdict = self.confirmed.verdict if self.confirmed else None
        front = [record.number for record in objective.front(searched)]
        winner = self.verdict.winner if self.verdict else next(iter(front), None)
        self.trials = [view(objective.as_scored(r) if r.number == winner else r) for r in searched]
        self.confirmations = [view(r.as_run()) for r in records if r.confirms is not None]
        self.records = searched + [record for record in records if record.confirms is not None]
        """The trials by number, and then the confirmation runs."""
        numbered = {trial.number: trial for trial in self.trials}
        baseline = find_baseline(records, manifest.defaults)
        self.baseline = None if baseline is None else numbered[baseline]
        ranked = sorted(searched, key=lambda r: (r.number not in front[:1], objective.rank(r)))
        self.ranking = [numbered[record.number] for record in ranked]
        self.front = [numbered[number] for number in front]
        self.best = None if winner is None else numbered[winner]
        if not objective.others and self.best:
            self.front = [self.best]
        leaders = [t for t in self.ranking[:1] if t.competes and t.state == TrialState.COMPLETE]
        self.nearest = leaders[0] if leaders and not self.best else None

    def to_dict(self) -> dict[str, Any]:
        """Return what `raysearch show --json` prints."""
        verdict = self.verdict
        return map_leaves(
            _plain,
            {
                "path": self.path,
                "metric": self.metric,
                "mode": self.mode,
                "objectives": self.objectives,
                "constraints": [asdict(constraint) for constraint in self.constraints],
                "steps": self.steps,
                "best": self.best.number if self.best else None,
                "front": [trial.number for trial in self.front],
                "nearest": self.nearest.number if self.nearest else None,
                "baseline": self.baseline.number if self.baseline else None,
                "tracking_uri": self.tracking_uri,
                "device_hours": self.device_hours,
                "commits": self.commits,
                "trials": [self._as_given(trial) for trial in self.trials],
                "confirmations": [self._as_given(run) for run in self.confirmations],
                "verdict": verdict and asdict(verdict) | {"beyond_noise": verdict.beyond_noise},
                "finalists": [
                    {key: getattr(row, key) for key in _OF_A_FINALIST}
                    for row in (self.confirmed.finalists if self.confirmed else ())
                ],
            },
        )

    @property
    def why_no_winner(self) -> str | None:
        """What to tell the user if trials are complete, but none meets the constraints."""
        if not (trial := self.nearest):
            return None
        return (
            f"No complete trial meets the constraints. The nearest is trial {trial.number}, with "
            f"{self.metric} {number(trial.score)}: {'; '.join(trial.violations)}. Relax the "
            "constraints, widen the ranges or raise the budget, and run the same command."
        )

    @property
    def complete_baseline(self) -> Trial | None:
        return (
            self.baseline if self.baseline and self.baseline.state == TrialState.COMPLETE else None
        )

    def training_keys(self, trial: Trial) -> dict[str, Any]:
        """Return the keys of a file that trains as this trial did: `params`, and any `recipe`."""
        if not (stages := tuple(Stage(**stage) for stage in trial.recipe)):
            return {"params": trial.params}
        return {"params": stages[0].params, "recipe": written(stages, self.steps)}

    def as_scored(self, trial: Trial) -> Trial:
        """Return a trial with only the values that its scored model was trained with."""
        record = self.manifest.objective.as_scored(self.records[trial.number])
        if len(record.recipe) == len(trial.recipe):
            return trial
        return replace(trial, params=record.params, recipe=[asdict(s) for s in record.recipe])

    def scored_report(self, trial: Trial) -> Report | None:
        return self.manifest.objective.report(self.records[trial.number])

    def scored_step(self, trial: Trial) -> int | None:
        report = self.scored_report(trial)
        return report.step if report else None

    def files(self, trial: Trial) -> TrialFiles:
        return self.folder.files(self.records[trial.number])

    def warnings_about(self, trial: Trial) -> list[str]:
        """Add to a trial's own warnings that it has no model, which matters only for a winner."""
        report = self.scored_report(trial)
        has_none = "own_loop" in self.notes and report and report.model is None
        return [*trial.warnings, *[NO_MODEL] * bool(has_none and not trial.checkpoint)]

    def lineage(self, trial: Trial) -> list[Trial]:
        """Return a trial's ancestors, from the one that began at step 0, and then itself."""
        return (
            [trial] if trial.parent is None else [*self.lineage(self.trials[trial.parent]), trial]
        )

    @property
    def delay_of_branching(self) -> str:
        """The name of the value that branching adds to a schedule whose policy is searched."""
        paths = self.manifest.searched if self.manifest.scheduler == "branching" else ()
        return next((dotted((*p[:-1], "delay")) for p in paths if p[-1] == "policy"), "")

    def _as_given(self, trial: Trial) -> dict[str, Any]:
        """Return a trial's fields, with the values that its code got in place of macros."""
        fields, known = asdict(trial), {"steps": self.steps, "seed": trial.seed}
        recipe = [s | {"params": expand_params(s["params"], known)} for s in fields["recipe"]]
        return fields | {"params": expand_params(fields["params"], known), "recipe": recipe}

    @cached_property
    def _searched_paths(self) -> list[list[Any]]:
        """Those of the search space, and those that an Optuna objective has asked for."""
        names = dict.fromkeys(name for record in self.records for name in record.distributions)
        paths = self.manifest.searched
        return [*paths, *([name] for name in names if [name] not in paths)]

    def _searched(self, trial: Trial) -> dict[str, Any]:
        values = {dotted(tuple(path)): dig(trial.params, path) for path in self._searched_paths}
        return {name: value for name, value in values.items() if value is not MISSING}

    def compared(self, trials: Sequence[Trial]) -> list[dict[str, Any]]:
        """Return each trial's searched values, and then the fixed ones in which they differ."""
        searched = [dotted(tuple(path)) for path in self._searched_paths]
        values = [flatten(trial.params) for trial in trials]
        fixed = [
            name
            for name in dict.fromkeys(name for each in values for name in each)
            if not overlaps(name, searched) and len({repr(each.get(name)) for each in values}) > 1
        ]
        labels = {n: n if n == self.delay_of_branching else f"{n} (fixed)" for n in fixed}
        return [
            self._searched(trial) | {labels[name]: each.get(name) for name in fixed}
            for trial, each in zip(trials, values, strict=True)
        ]


def read_study(path: str | os.PathLike[str] | None) -> StudyResults:
    """Read a study, finished or running. With no path, it is the latest here."""
    folder = StudyFolder(Path(path) if path else latest_study())
    manifest = folder.manifest()
    trials, notes = read_record(folder, manifest)
    if not folder.is_running():
        trials = [t if t.ended else replace(t, state=TrialState.PAUSED) for t in trials]
    return StudyResults(folder, manifest, trials, notes)


def _plain(value: Any) -> Any:
    """Make a value strict JSON, which has no paths, NaN or infinity."""
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value
