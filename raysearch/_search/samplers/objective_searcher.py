"""Answers an Optuna objective's `suggest_*` calls, as its trials make them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import optuna
from optuna.samplers import BaseSampler

from ..._base.nested import MISSING, flatten
from ..._space.params.suggested import leaf_of, widen
from ..._space.params.tree import Choice, Range
from ..._space.space import Space
from ..run import Run
from .axes import draw, locate
from .evidence import Earlier
from .searcher import Searcher, suggest_from


class ObjectiveSearcher(Searcher):
    """A searcher whose space is all that the trials have asked for so far.

    A trial begins with no parameters but those of a given point. Optuna's samplers then serve it
    one at a time, as they would in Optuna. The default sampler chooses a whole point of the known
    space beforehand, and a name that is new, or whose range leaves that value out, is drawn at
    random.
    """

    def __init__(
        self,
        space: Space,
        trials: float,
        earlier: Sequence[Earlier] = (),
        sampler: BaseSampler | None = None,
    ) -> None:
        self._runs: dict[int, Run] = {}
        self._unplaced: dict[int, Mapping[str, Any]] = {}
        """The values of each trial of another problem, by its place among the sampler's trials."""
        self._open_trials: dict[int, optuna.Trial] = {}
        self._plans: dict[int, dict[str, Any]] = {}
        self._plan: dict[str, Any] | None = None
        """The default sampler's point for the trial that has just been proposed."""
        super().__init__(space, trials, earlier, sampler)
        self._set_tree({})
        self._winner = flatten(earlier[0].params) if earlier else {}

    def is_new(self, params: Mapping[str, Any]) -> bool:
        """A point gives only some of a trial's values."""
        trials = (run.params for run in self._runs.values())
        return not any(params.items() <= values.items() for values in trials)

    def propose(self) -> dict[str, Any] | None:
        if (params := self._queued()) is not None:
            return params
        self._plan = self._ask_sampler() if self._own and self._tree else {}
        return {}

    def tell(self, run: Run, rungs: Iterable[int]) -> None:
        is_new, before = run.number not in self._told, self._runs.get(run.number)
        if is_new:
            self._told[run.number] = self._add(run.params, earlier=not run.competes)
        if run.competes:
            if is_new and self._plan is not None:
                self._plans[run.number], self._plan = self._plan, None
            elif is_new and run.distributions:
                self._remake_notes(run)
            self._runs[run.number] = run
            if before is None or (before.distributions, before.step) != (
                run.distributions,
                run.step,
            ):
                self._place(run)
        super().tell(run, rungs)
        if not run.running:
            self._open_trials.pop(run.number, None)

    def suggest(self, number: int, leaf: Range | Choice) -> Any:
        name, trial = leaf.name, self._told[number]
        # The earlier study's winner is repeated by the first trial that is no given point.
        is_repeat = sum(other < number for other in self._runs) == len(self._first)
        if is_repeat and (value := leaf.nearest(self._winner.get(name, MISSING))) is not MISSING:
            return value
        if self._own:
            value = self._plans.get(number, {}).get(name, MISSING)
            if _can_draw(leaf, value):
                return leaf.nearest(value)
            return super().suggest(number, leaf)
        with self._blaming_the_sampler():
            if number not in self._open_trials:
                self._open_trials[number] = self._open(trial)
            return draw({name: leaf}, suggest_from(self._open_trials[number]))[name]

    def _first_points(self, space: Space, earlier: Sequence[Earlier]) -> list[dict[str, Any]]:
        return space.first

    def _add(self, params: Mapping[str, Any], earlier: bool) -> optuna.trial.FrozenTrial:
        """Add a trial, whose values are placed once their distributions are known."""
        trial = self._append({}, earlier)
        if earlier:
            self._unplaced[trial.number] = flatten(params)
            _put(trial, self._tree, self._unplaced[trial.number])
        elif any(point.items() <= params.items() for point in self._first):
            trial.system_attrs["fixed_params"] = dict(params)
        return trial

    def _remake_notes(self, run: Run) -> None:
        """Ask again for a trial of an earlier run, so that the sampler gets to where it was."""
        if self._remembers:
            with self._blaming_the_sampler():
                draw(_tree_of(run), suggest_from(self._open(self._told[run.number])))

    def _place(self, run: Run) -> None:
        if widen(self._tree, run.distributions):
            self._set_tree(self._tree)
            for number, values in self._unplaced.items():
                _put(self._study.storage.past[number], self._tree, values)
        if self._own:  # others keep their distance from where a trial is about to go
            planned = {} if run.step else self._plans.get(run.number, {})
            _put(self._told[run.number], self._tree, planned | run.params)
        else:
            _put(self._told[run.number], _tree_of(run), run.params)


def _tree_of(run: Run) -> dict[str, Any]:
    return {name: leaf_of(name, written) for name, written in run.distributions.items()}


def _put(trial: optuna.trial.FrozenTrial, tree: dict[str, Any], values: Mapping[str, Any]) -> None:
    point = locate(tree, values, nearest=True)
    trial.params = {name: value for name, (value, _) in point.items()}
    trial.distributions = {name: distribution for name, (_, distribution) in point.items()}


def _can_draw(leaf: Range | Choice, value: Any) -> bool:
    if isinstance(leaf, Choice):
        return value in leaf.values
    return type(value) in (int, float) and leaf.low <= value <= leaf.high
