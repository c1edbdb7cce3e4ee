"""Runs whole studies of a `Trainable` class in memory, under our schedulers and under peers.

Each search returns its trials, with the defaults first. All of them pay for the defaults.
"""

import copy
import json
import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import optuna
import torch
from optuna.distributions import CategoricalDistribution
from optuna.samplers import RandomSampler, TPESampler
from torch.optim.optimizer import register_optimizer_step_pre_hook

from raysearch import Trainable
from raysearch._driver.standings import Standings
from raysearch._search.samplers.axes import all_axes, draw, locate
from raysearch._search.state import TrialState
from raysearch._session.schedulers import make_scheduler
from raysearch._space.params.points import complete_point
from raysearch._space.space import Space
from raysearch._study.objective import Objective
from raysearch._study.trial import AVERAGED, Model, Report, TrialRecord
from raysearch._worker import generators
from raysearch._worker.classes import snapshot
from raysearch._worker.classes.averaging import WeightAverage
from raysearch._worker.messages import Segment

optuna.logging.set_verbosity(optuna.logging.ERROR)


class Trainer:
    """Runs the segments of one study as a worker would, and keeps its checkpoints in memory."""

    def __init__(self, kind: type[Trainable], space: Space) -> None:
        torch.set_num_threads(1)
        params = kind.Params.model_validate(space.defaults)
        self.model: Any = snapshot.set_up(kind, params, torch.device("cpu"), space.steps)
        self.space, self.objective = space, Objective(space.metric, space.mode)
        self.averaged_at: tuple[int, ...] = ()
        self._last: dict[int, Any] = {}
        self._best: dict[int, Any] = {}

    def run(self, trial: TrialRecord) -> TrialRecord:
        """Train to the trial's target, and return it with its new reports and state."""
        every = self.space.report_every
        self._load(trial, self._last.get(trial.number))
        for start in range(trial.step, trial.target, every):
            report = self._train(start, start + every)
            if not math.isfinite(report.metrics[self.space.metric]):
                return replace(trial, state=TrialState.DIVERGED)
            trial = replace(trial, reports=(*trial.reports, report))
            if self.objective.report(trial) is report:
                self._best[trial.number] = self._checkpoint()
        self._last[trial.number] = self._checkpoint()
        is_complete = trial.step >= self.space.steps
        return replace(trial, state=TrialState.COMPLETE if is_complete else TrialState.PAUSED)

    def fork(self, trial: TrialRecord, parent: TrialRecord) -> TrialRecord:
        for checkpoints in (self._last, self._best):
            checkpoints[trial.number] = checkpoints[parent.number]
        return replace(trial, parent=parent.number, forked_at=parent.step, reports=parent.reports)

    def winner(self, trials: list[TrialRecord]) -> TrialRecord:
        """Return the best model that the trials hold, by the rule of a finished study."""
        ended = [t if t.ended else replace(t, state=TrialState.PRUNED) for t in trials]
        return self.objective.front(ended)[0]

    def load_best(self, trial: TrialRecord) -> Any:
        """Return the trainable, with the model that gave a trial its score."""
        self._load(replace(trial, recipe=()), self._best[trial.number])
        return self.model

    def _checkpoint(self) -> Any:
        return copy.deepcopy(self.model.state_dict()), torch.get_rng_state()

    def _load(self, trial: TrialRecord, checkpoint: Any) -> None:
        segment = Segment(
            trial=trial.name, params=trial.params, seed=0, start=trial.step, stop=0, folder=Path()
        ).following(trial.recipe)
        snapshot.restart(self.model, self.model.Params.model_validate(segment.params), trial.seed)
        if checkpoint:
            state, random = copy.deepcopy(checkpoint)
            snapshot.load_state(self.model, state, segment.changed)
            torch.set_rng_state(random)

    def _train(self, start: int, stop: int) -> Report:
        model, metric, average = self.model, self.space.metric, WeightAverage(start, stop)
        with register_optimizer_step_pre_hook(average.watch):
            for step in range(start, stop):
                model.step(step)
                if stop in self.averaged_at:
                    average.after(step + 1)
        curves = {}
        if average:
            with average.applied():
                curves[AVERAGED + metric] = [(stop, model.evaluate()[metric])]
        return Report(step=stop, metrics=model.evaluate(), curves=curves, model=Model("in memory"))


def steps_spent(trials: list[TrialRecord]) -> int:
    return sum(trial.step - trial.inherited for trial in trials)


def _budget(space: Space) -> float:
    return (space.settings.budget.trainings or 0) * space.steps


def with_scheduler(trainer: Trainer) -> list[TrialRecord]:
    """Search with the scheduler that the space names."""
    space, trials = trainer.space, dict[int, TrialRecord]()
    scheduler = make_scheduler(space)
    standings = Standings(trainer.objective, scheduler.plan.rungs)
    trainer.averaged_at = scheduler.plan.pauses if space.averages_weights else ()
    while run := scheduler.decide():
        trial = trials.get(run.number) or TrialRecord(
            number=run.number, params=run.params, seed=run.seed, target=0, recipe=run.recipe
        )
        if run.parent is not None and run.number not in trials:
            trial = trainer.fork(trial, trials[run.parent])
        trials[run.number] = trainer.run(replace(trial, target=run.target))
        scheduler.observe(standings.of(trials[run.number]))
    assert steps_spent([*trials.values()]) <= _budget(space)
    return list(trials.values())


Snapshots = list[list[TrialRecord]]
"""A peer's trials after each segment. Peers know no budget, so one study serves for every one."""


def within(snapshots: Snapshots, steps: float) -> list[TrialRecord]:
    return [trials for trials in snapshots if steps_spent(trials) <= steps][-1]


def with_optuna(trainer: Trainer, prunes: bool) -> Snapshots:
    """Optuna's default is TPE with the median pruner. Without pruning, the search is random."""

    space, objective, seed = trainer.space, trainer.objective, trainer.space.settings.search.seed
    study = optuna.create_study(sampler=TPESampler(seed=seed) if prunes else RandomSampler(seed))
    study.enqueue_trial({n: v for n, (v, _) in locate(space.tree, space.defaults or {}).items()})
    snapshots: Snapshots = [[]]
    while steps_spent(snapshots[-1]) < _budget(space):
        with warnings.catch_warnings(action="ignore"):
            asked = study.ask()
            params = draw(space.tree, asked._suggest)
        trial = TrialRecord(number=asked.number, params=params, seed=seed, target=0)
        while not trial.ended:
            target = trial.step + space.report_every if prunes else space.steps
            trial = trainer.run(replace(trial, target=target))
            asked.report(objective.loss(trial), target)
            if prunes and not trial.ended and asked.should_prune():
                trial = replace(trial, state=TrialState.PRUNED)
        if trial.state == TrialState.COMPLETE:
            study.tell(asked, objective.loss(trial))
        else:
            study.tell(asked, state=optuna.trial.TrialState.PRUNED)
        snapshots.append([*snapshots[-1], trial])
    return snapshots


def with_priorband(trainer: Trainer) -> Snapshots:
    """NePS's PriorBand (Mallik et al., 2023), with the defaults as its prior and its first trial.

    Its fidelity is the number of reports, and a promoted trial resumes from its checkpoint.
    """
    import neps

    space, seed, every = (
        trainer.space,
        trainer.space.settings.search.seed,
        trainer.space.report_every,
    )
    axes, priors = all_axes(space.tree)[0], dict[str, Any]()
    for option in _policies(space):  # a parameter of another policy has a default too
        point = complete_point(space.tree, space.defaults, {"schedule": {"policy": option}})
        priors |= locate(space.tree, point)
    priors |= locate(space.tree, space.defaults or {})

    def parameter(axis: Any, prior: Any) -> Any:
        if isinstance(axis, CategoricalDistribution):
            return neps.HPOCategorical(list(axis.choices), prior=prior)
        return neps.HPOFloat(axis.low, axis.high, log=axis.log, prior=prior)

    parameters = {name: parameter(axis, priors[name][0]) for name, axis in axes.items()}
    parameters["reports"] = neps.HPOInteger(1, space.steps // every, is_fidelity=True)
    optimizer = neps.AskAndTell(
        neps.algorithms.priorband(
            neps.SearchSpace(parameters), sample_prior_first="highest_fidelity"
        )
    )
    draws = torch.Generator().manual_seed(seed)
    trials: dict[str, TrialRecord] = {}
    snapshots: Snapshots = [[]]
    while steps_spent(snapshots[-1]) < _budget(space):
        # NePS draws from the global generators, which every trial has just seeded alike.
        generators.seed(int(torch.randint(2**31, (), generator=draws)))
        asked = optimizer.ask()
        name, _, _ = asked.metadata.id.partition("_")
        params = _params_of(space, asked.config)
        new = TrialRecord(number=len(trials), params=params, seed=seed, target=0)
        trial = trials.get(name, new)
        if not trial.broken:
            trial = trainer.run(replace(trial, target=asked.config["reports"] * every))
        optimizer.tell(asked, math.inf if trial.broken else trainer.objective.loss(trial))
        trials[name] = trial
        snapshots.append(list(trials.values()))
    return snapshots


def _params_of(space: Space, config: dict[str, Any]) -> dict[str, Any]:
    return draw(space.tree, lambda axis, _: config[axis])


def _policies(space: Space) -> tuple[Any, ...]:
    return space.tree["schedule"]["policy"].values


class Saved:
    """Results by name. With a file, each is written at once, and is never measured again."""

    def __init__(self, file: Path | None) -> None:
        self._file = file
        self._results = json.loads(file.read_text()) if file and file.exists() else {}

    def get(self, name: str, measure: Callable[[], Any]) -> Any:
        if name not in self._results:
            self._results[name] = measure()
            if self._file:
                draft = self._file.with_suffix(".part")
                draft.write_text(json.dumps(self._results, indent=1))
                draft.replace(self._file)
        return self._results[name]
