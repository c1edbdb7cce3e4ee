"""Turns a trial's record into what the scheduler needs, at the same cost however long it is."""

from collections.abc import Sequence

from .._search.run import Run
from .._search.state import TrialState
from .._study.objective import Objective
from .._study.trial import TrialRecord


class Standings:
    """A converter from trials' records to the scheduler's `Run`s. It caches each rung's loss."""

    def __init__(self, objective: Objective, rungs: Sequence[int]) -> None:
        self._objective, self._rungs = objective, rungs
        self._rung_losses: dict[str, list[float]] = {}
        self._rung_others: dict[str, list[tuple[float, ...]]] = {}
        self._seconds_of: dict[str, tuple[int, float]] = {}

    def of(self, trial: TrialRecord) -> Run:
        is_complete = trial.state == TrialState.COMPLETE
        scored = self._objective.report(trial)
        is_refused = trial.pruned_itself and not trial.reports  # so the sampler avoids its values
        return Run(
            number=trial.number,
            params=trial.params,
            seed=trial.seed,
            target=trial.target,
            confirms=trial.confirms,
            varied=trial.varied,
            outside_budget=trial.outside_budget,
            state=TrialState.FAILED if is_refused else trial.state,
            step=trial.step,
            losses=self._losses(trial),
            others=self._others(trial),
            feasible=not self._objective.violations(trial, so_far=not is_complete),
            resumable=trial.resumable,
            infrastructure_failure=trial.infrastructure_failure,
            competes=trial.competes,
            stopped=trial.stopped or (trial.pruned_itself and not is_refused),
            score=self._objective.score(trial),
            scored_at=scored.step if scored else None,
            may_win_early=self._objective.may_win_early(trial),
            seconds=self._training_seconds(trial),
            latest=self._objective.latest(trial),
            recent=self._objective.recent(trial),
            noise=0.0 if trial.state == TrialState.RUNNING else self._objective.noise(trial),
            parent=trial.parent,
            inherited=trial.inherited,
            recipe=trial.recipe,
            distributions=trial.distributions,
            user_attrs=trial.user_attrs,
        )

    def _losses(self, trial: TrialRecord) -> tuple[float, ...]:
        """Return the loss at each rung reached. That of a rung passed is worked out only once."""
        objective, (*rungs, steps) = self._objective, self._rungs
        passed = [rung for rung in rungs if rung <= trial.step]
        known = self._rung_losses.get(trial.name, [])[: len(passed)]
        known += [objective.at_rung(trial, rung, steps) for rung in passed[len(known) :]]
        self._rung_losses[trial.name] = known
        if trial.state != TrialState.COMPLETE:
            return tuple(known)
        # Code may end by itself. Its final score then stands at all later rungs.
        return (*known, *[objective.loss(trial)] * (len(rungs) + 1 - len(known)))

    def _others(self, trial: TrialRecord) -> tuple[tuple[float, ...], ...]:
        """Return the further objectives and the excesses at each rung reached."""
        objective, (*rungs, _) = self._objective, self._rungs
        if not (objective.others or objective.constraints):
            return ()
        passed = [rung for rung in rungs if rung <= trial.step]
        if trial.state == TrialState.COMPLETE:  # what it gave at its end holds for every rung
            passed += [trial.step] * (len(self._rungs) - len(passed))
            return tuple(objective.others_at(trial, step) for step in passed)
        known = self._rung_others.get(trial.name, [])[: len(passed)]
        known += [objective.others_at(trial, rung) for rung in passed[len(known) :]]
        self._rung_others[trial.name] = known
        return tuple(known)

    def _training_seconds(self, trial: TrialRecord) -> float:
        count, seconds = self._seconds_of.get(trial.name, (0, 0.0))
        if count > len(trial.reports):
            count, seconds = 0, 0.0
        seconds += sum(report.seconds for report in trial.reports[count:])
        self._seconds_of[trial.name] = len(trial.reports), seconds
        return seconds
