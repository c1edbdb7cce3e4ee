"""Finds the next parameters: the points to try first, then the grid's or an Optuna sampler's."""

import copy
import random
import warnings
from collections import deque
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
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

from ..._space.params.grid import grid_points
from ..._space.params.points import complete_point
from ..._space.params.tree import fingerprint
from ..._space.space import Space
from ..run import Run
from .axes import all_axes, draw, locate
from .cube import Cube
from .evidence import EARLIER, OUTCOME, Earlier, Outcome, places_by_objective, quantiles
from .optuna_samplers import REMEMBERS, optuna_sampler
from .sampler import RungSampler

_REDRAWS = 30
_TRIALS_IN_TIME = 30
"""What the sampler is told to expect of a time budget, which may end a study at any count."""


class _Evidence(optuna.storages.InMemoryStorage):
    """A storage whose past we change at will. A real one cannot change a finished trial."""

    def __init__(self) -> None:
        super().__init__()
        self.past: list[FrozenTrial] = []

    def get_all_trials(
        self, study_id: int, deepcopy: bool = True, states: Container[TrialState] | None = None
    ) -> list[FrozenTrial]:
        return [t for t in self.past if states is None or t.state in states]

    def get_trial(self, trial_id: int) -> FrozenTrial:
        """Return the trial being proposed, numbered next however many were drawn and dropped."""
        trial = copy.copy(super().get_trial(trial_id))
        trial.number = len(self.past)
        return trial


class Searcher:
    """Proposes each trial's parameters.

    `trials` is about how many there will be. `earlier` has its study's winner first.
    """

    def __init__(self, space: Space, trials: float, earlier: Sequence[Earlier] = ()) -> None:
        trials = min(trials, _TRIALS_IN_TIME) if space.settings.budget.time else trials
        self._tree, self._search = space.tree, space.settings.search
        self._storage = _Evidence()
        self._study = optuna.create_study(
            storage=self._storage,
            sampler=RandomSampler(),
            directions=["minimize" for _ in space.objectives],
        )
        self._has_trade_offs = space.has_trade_offs
        axes, conditions = all_axes(space.tree)
        self._cube = Cube(axes, conditions)
        self._tried: set[str] = set()
        self._notes: dict[str, Any] | None = None
        self._own: RungSampler | None = None
        self._queue = deque(point for point in space.first if point != space.defaults)
        self._queue += [complete_point(space.tree, space.defaults, t.params) for t in earlier[:1]]
        if self._search.sampler_name == "grid":
            grid = list(grid_points(space.tree))
            random.Random(self._search.seed).shuffle(grid)  # a part of it should not be lopsided
            self._queue += grid
        elif self._search.sampler_name == "raysearch":
            defaults = locate(space.tree, space.defaults or {}, nearest=True)
            self._own = RungSampler(
                seed=self._search.seed,
                trials=trials,
                axes=axes,
                conditions=conditions,
                defaults={name: value for name, (value, _) in defaults.items()},
            )
        self._told: dict[int, FrozenTrial] = {}
        for trial in earlier:
            _show(self._add(trial.params, earlier=True), trial.losses, broken=not trial.losses)

    def tell(self, run: Run, rungs: Iterable[int]) -> None:
        """Take a trial's losses at the rungs. Trials are first told in the order of their numbers.

        One that was scored on another problem is evidence, and may be tried again.
        """
        if run.number not in self._told:
            self._told[run.number] = self._add(run.params, earlier=not run.competes)
            if run.competes:
                self._tried.add(fingerprint(run.params))
        losses = dict(zip(rungs, run.losses, strict=False))
        broken = run.broken and not (run.infrastructure_failure or run.stopped)
        _show(self._told[run.number], losses, broken or not (run.competes or losses))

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
        is_covered = self._search.sampler_name == "grid" and self._queued() is None
        return "the grid is covered" if is_covered else None

    def propose(self) -> dict[str, Any] | None:
        """Return untried parameters, unless a small, discrete space has none left.

        None means that the sampler wants more results first.
        """
        if (params := self._queued()) is not None:
            return params
        params = self._ask_sampler()
        for attempt in range(1, _REDRAWS):
            if params is None or self.is_new(params):
                break
            params, _ = self._ask(RandomSampler(self._seed(attempt)))
        return params

    def _queued(self) -> dict[str, Any] | None:
        while self._queue and not self.is_new(self._queue[0]):
            self._queue.popleft()
        return self._queue[0] if self._queue else None

    def _add(self, params: Mapping[str, Any], earlier: bool) -> FrozenTrial:
        # A sampler's notes are not stored, as CMA-ES's hold pickles. Asking again remakes them.
        if self._notes is None and self._search.sampler_name in REMEMBERS:
            self._ask_sampler()
        point = locate(self._tree, params, nearest=True)
        trial = optuna.trial.create_trial(
            state=TrialState.RUNNING,
            params={name: value for name, (value, _) in point.items()},
            distributions={name: distribution for name, (_, distribution) in point.items()},
            system_attrs=self._notes,
            user_attrs={EARLIER: earlier},
        )
        trial.number = trial._trial_id = len(self._storage.past)
        self._storage.past.append(trial)
        self._notes = None
        return trial

    def _ask_sampler(self) -> dict[str, Any] | None:
        if self._own:
            return self._ask(self._own)[0]
        # Optuna's samplers ignore failed trials, and most ignore unfinished ones. So each trial
        # with a result is shown as complete, with its place among those of its study as its value.
        objectives = len(self._study.directions)
        for earlier in (True, False):
            study = [t for t in self._storage.past if t.user_attrs.get(EARLIER, False) == earlier]
            known = [t for t in study if t.intermediate_values or t.state.is_finished()]
            if self._has_trade_offs and not earlier:
                places = places_by_objective([t.user_attrs.get(OUTCOME) for t in known], objectives)
            else:
                places = quantiles([trial.intermediate_values for trial in known])[:, None]
            for trial, values in zip(known, places.tolist(), strict=True):
                if len(values) == objectives:
                    trial.state, trial.values = TrialState.COMPLETE, values
                else:  # of an earlier trial, only the first objective is known
                    trial.state = TrialState.FAIL
        with warnings.catch_warnings(action="ignore"):
            params, self._notes = self._ask(optuna_sampler(self._search, self._seed(0)))
        return params

    def _seed(self, attempt: int) -> int:
        """Derive a seed from the trial's number, so that a resumed study repeats no draw."""
        entropy = [self._search.seed, len(self._storage.past), attempt]
        return int(np.random.SeedSequence(entropy).generate_state(1)[0])

    def _ask(self, sampler: BaseSampler) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the parameters, and the notes that the sampler left on their trial."""
        self._study.sampler = sampler
        trial = self._study.ask()

        def suggest(name: str, d: BaseDistribution) -> Any:
            if isinstance(d, CategoricalDistribution):
                return trial.suggest_categorical(name, d.choices)
            if isinstance(d, IntDistribution):
                return trial.suggest_int(name, d.low, d.high, step=d.step, log=d.log)
            assert isinstance(d, FloatDistribution)
            return trial.suggest_float(name, d.low, d.high, step=d.step, log=d.log)

        return draw(self._tree, suggest), self._storage.get_trial_system_attrs(trial._trial_id)


MakeSearcher = Callable[[Space, float, Sequence[Earlier]], Searcher]


def _show(trial: FrozenTrial, losses: Mapping[int, float], broken: bool) -> None:
    trial.intermediate_values = {} if broken else dict(losses)
    trial.state = TrialState.FAIL if broken else TrialState.RUNNING
