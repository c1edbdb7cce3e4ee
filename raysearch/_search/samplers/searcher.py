"""Finds the next parameters: the points to try first, then the grid's or an Optuna sampler's."""

import random
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.samplers import BaseSampler, RandomSampler
from optuna.trial import FrozenTrial, TrialState

from ..._base.errors import StudyError
from ..._space.params.grid import grid_points
from ..._space.params.points import complete_point
from ..._space.params.tree import Choice, Range, fingerprint
from ..._space.space import Space
from ..run import Run
from .axes import Point, all_axes, draw, draw_at_random, locate
from .cube import Cube
from .evidence import EARLIER, OUTCOME, Earlier, Outcome, places_by_objective, quantiles
from .open_storage import OpenStudy, running_trial
from .optuna_samplers import REMEMBERS, optuna_sampler
from .sampler import RungSampler

_REDRAWS = 30
_TRIALS_IN_TIME = 30
"""What the sampler is told to expect of a time budget, which may end a study at any count."""


class Searcher:
    """Proposes each trial's parameters.

    `trials` is about how many there will be. `earlier` has its study's winner first. `sampler` is
    the user's own object, if `search.sampler` names one.
    """

    def __init__(
        self,
        space: Space,
        trials: float,
        earlier: Sequence[Earlier] = (),
        sampler: BaseSampler | None = None,
    ) -> None:
        self._trials = min(trials, _TRIALS_IN_TIME) if space.settings.budget.time else trials
        self._search, self._given = space.settings.search, sampler
        self._first, self._defaults = space.first, space.defaults or {}
        modes = list(space.objectives.values())
        self._study = OpenStudy(modes if sampler else ["min"] * len(modes))
        self._has_trade_offs, self._has_constraints = space.has_trade_offs, bool(space.constraints)
        self._remembers = bool(sampler) or self._search.sampler_name in REMEMBERS
        self._set_tree(space.tree)
        self._tried: set[str] = set()
        self._notes: dict[str, Any] | None = None
        self._queue = deque(self._first_points(space, earlier))
        self._unsampled = [self._defaults, *self._queue]
        self._is_grid = self._search.sampler_name == "grid" or space.searches_nothing
        if self._is_grid:
            grid = list(grid_points(space.tree))
            random.Random(self._search.seed).shuffle(grid)  # a part of it should not be lopsided
            self._queue += grid
        self._told: dict[int, FrozenTrial] = {}
        self._losses: dict[int, Sequence[float]] = {}
        """Each trial's latest loss in each objective, by its place among the sampler's trials."""
        self._rested: set[int] = set()
        for old in earlier:
            trial = self._add(old.params, earlier=True)
            _show(trial, old.losses, broken=not old.losses)
            self._losses[trial.number] = list(old.losses.values())[-1:]

    def tell(self, run: Run, rungs: Iterable[int]) -> None:
        """Take a trial's losses at the rungs. Trials are first told in the order of their numbers.

        One that was scored on another problem is evidence, and may be tried again.
        """
        if run.number not in self._told:
            self._told[run.number] = self._add(run.params, earlier=not run.competes)
            if run.competes:
                self._tried.add(fingerprint(run.params))
        trial, losses = self._told[run.number], dict(zip(rungs, run.losses, strict=False))
        broken = run.broken and not (run.infrastructure_failure or run.stopped)
        _show(trial, losses, broken or not (run.competes or losses))
        if self._given:
            self._losses[trial.number] = (*run.losses[-1:], *(run.others or [()])[-1])
            trial.user_attrs.update(run.user_attrs)
            has_rested = broken or (losses and not run.running)
            if run.competes and has_rested and run.number not in self._rested:
                self._rested.add(run.number)
                self._show_results()
                with self._blaming_the_sampler():
                    self._given.after_trial(self._study, trial, trial.state, trial.values)

    def tell_outcomes(self, outcomes: Mapping[int, Outcome]) -> None:
        """Take what `TradeOffs` makes of the scored trials, in place of what it made before."""
        for number, trial in self._told.items():
            trial.user_attrs.pop(OUTCOME, None)
            if number in outcomes and trial.intermediate_values:
                trial.user_attrs[OUTCOME] = outcomes[number]

    def features(self, numbers: Sequence[int]) -> np.ndarray:
        """Return the parameters of these trials as the rows of a matrix, for a model."""
        trials = [self._told[number] for number in numbers]
        return self._cube.features(np.array([self._cube.encode(trial.params) for trial in trials]))

    def is_new(self, params: Mapping[str, Any]) -> bool:
        return fingerprint(params) not in self._tried

    @property
    def ending(self) -> str | None:
        """Why it has nothing more to propose, if that is so."""
        if self._study.is_stopped and self._queued() is None:
            return "the sampler has nothing more to propose"
        is_covered = self._is_grid and self._queued() is None
        return "the grid is covered" if is_covered else None

    def propose(self) -> dict[str, Any] | None:
        """Return untried parameters, unless a small, discrete space has none left.

        None means that the sampler wants more results first. What the user's own sampler proposes
        is never replaced, since it may hold some values fixed.
        """
        if (params := self._queued()) is not None:
            return params
        params = self._ask_sampler()
        for attempt in () if self._given else range(1, _REDRAWS):
            if params is None or self.is_new(params):
                break
            sampler = RandomSampler(self._seed(self._next_trial().number, attempt))
            params = draw(self._tree, suggest_from(self._study.open(self._next_trial(), sampler)))
        return params

    def suggest(self, number: int, leaf: Range | Choice) -> Any:
        """Return a value that a running trial of an Optuna objective asks for."""
        return draw_at_random(leaf, self._search.seed, number)

    def _first_points(self, space: Space, earlier: Sequence[Earlier]) -> list[dict[str, Any]]:
        points = [point for point in space.first if point != space.defaults]
        return points + [complete_point(space.tree, space.defaults, t.params) for t in earlier[:1]]

    def _set_tree(self, tree: dict[str, Any]) -> None:
        axes, conditions = all_axes(tree)
        self._tree, self._cube = tree, Cube(axes, conditions)
        self._own: RungSampler | None = None
        if self._search.sampler_name == "raysearch":
            defaults = locate(tree, self._defaults, nearest=True)
            self._own = RungSampler(
                seed=self._search.seed,
                trials=self._trials,
                axes=axes,
                conditions=conditions,
                defaults={name: value for name, (value, _) in defaults.items()},
            )

    def _queued(self) -> dict[str, Any] | None:
        while self._queue and not self.is_new(self._queue[0]):
            self._queue.popleft()
        return self._queue[0] if self._queue else None

    def _add(self, params: Mapping[str, Any], earlier: bool) -> FrozenTrial:
        # A sampler's notes are not stored, as CMA-ES's hold pickles. Asking again remakes them.
        is_sampled = not (self._given and (earlier or params in self._unsampled))
        if self._notes is None and self._remembers and is_sampled:
            self._ask_sampler()
        return self._append(locate(self._tree, params, nearest=True), earlier)

    def _append(self, point: Point, earlier: bool) -> FrozenTrial:
        trial = running_trial(
            len(self._study.storage.past),
            params={name: value for name, (value, _) in point.items()},
            distributions={name: distribution for name, (_, distribution) in point.items()},
            system_attrs=self._notes,
            user_attrs={EARLIER: earlier},
        )
        self._study.storage.past.append(trial)
        self._study.storage.current, self._notes = trial, None
        return trial

    def _next_trial(self) -> FrozenTrial:
        """Return a trial to propose, numbered next however many were drawn and dropped."""
        return running_trial(len(self._study.storage.past))

    def _ask_sampler(self) -> dict[str, Any] | None:
        trial = self._next_trial()
        with self._blaming_the_sampler():
            params = draw(self._tree, suggest_from(self._open(trial)))
        self._notes = None if self._own else trial.system_attrs
        return params

    def _open(self, trial: FrozenTrial) -> optuna.Trial:
        if self._own:
            return self._study.open(trial, self._own)
        self._show_results()
        sampler = self._given or optuna_sampler(self._search, self._seed(trial.number))
        return self._study.open(trial, sampler)

    def _show_results(self) -> None:
        """Show each trial that has a result as complete, valued by its place in its study.

        Optuna's samplers ignore failed trials, and most ignore unfinished ones.
        """
        objectives, past = len(self._study.directions), self._study.storage.past
        for earlier in (True, False):
            study = [t for t in past if t.user_attrs.get(EARLIER, False) == earlier]
            known = [t for t in study if t.intermediate_values or t.state.is_finished()]
            if self._given and not self._has_constraints:
                known = [trial for trial in known if trial.intermediate_values]
                rows = self._scores(known)
            elif self._has_trade_offs and not earlier:
                outcomes = [trial.user_attrs.get(OUTCOME) for trial in known]
                rows = places_by_objective(outcomes, objectives).tolist()
            else:
                rows = quantiles([trial.intermediate_values for trial in known])[:, None].tolist()
            signs = [1 if d.name == "MINIMIZE" else -1 for d in self._study.directions]
            for trial, losses in zip(known, rows, strict=True):
                if len(losses) == objectives and not np.isnan(losses).any():
                    trial.state = TrialState.COMPLETE
                    trial.values = [sign * loss for sign, loss in zip(signs, losses, strict=True)]
                else:  # of an earlier trial, only the first objective is known
                    trial.state = TrialState.FAIL

    def _scores(self, trials: Sequence[FrozenTrial]) -> list[list[float]]:
        """Return real losses for the user's own sampler, which may read more than their order.

        They are dealt out by place, so trials of equal length keep their own.
        """
        rows = [list(self._losses[trial.number]) for trial in trials]
        if trials and not self._has_trade_offs:
            places = quantiles([trial.intermediate_values for trial in trials])
            ranks = np.argsort(np.argsort(places, kind="stable"))
            ordered = sorted(rows)
            rows = [ordered[rank] for rank in ranks.tolist()]
        return rows

    @contextmanager
    def _blaming_the_sampler(self) -> Iterator[None]:
        try:
            with warnings.catch_warnings(action="ignore"):
                yield
        except Exception as error:
            if self._own:
                raise
            raise StudyError(
                f"search.sampler: {self._given or self._search.sampler_name} raised "
                f"{type(error).__name__}: {str(error).rstrip('.')}. Change it, or name another "
                "sampler, and run the same command."
            ) from error

    def _seed(self, number: int, attempt: int = 0) -> int:
        """Derive a seed from the trial's number, so that a resumed study repeats no draw."""
        entropy = [self._search.seed, number, attempt]
        return int(np.random.SeedSequence(entropy).generate_state(1)[0])


MakeSearcher = Callable[[Space, float, Sequence[Earlier]], Searcher]


def suggest_from(trial: optuna.Trial) -> Callable[[str, BaseDistribution], Any]:
    def suggest(name: str, d: BaseDistribution) -> Any:
        if isinstance(d, CategoricalDistribution):
            return trial.suggest_categorical(name, d.choices)
        if isinstance(d, IntDistribution):
            return trial.suggest_int(name, d.low, d.high, step=d.step, log=d.log)
        assert isinstance(d, FloatDistribution)
        return trial.suggest_float(name, d.low, d.high, step=d.step, log=d.log)

    return suggest


def _show(trial: FrozenTrial, losses: Mapping[int, float], broken: bool) -> None:
    trial.intermediate_values = {} if broken else dict(losses)
    trial.state = TrialState.FAIL if broken else TrialState.RUNNING
