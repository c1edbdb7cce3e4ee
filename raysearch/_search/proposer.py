"""Asks Optuna for the next parameters, showing it what each trial has reached so far."""

import json
from collections.abc import Container, Mapping
from typing import Any

import numpy as np
import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import FrozenTrial, TrialState

from .axes import draw, locate

_RANDOM_FIRST = 6
_REDRAWS = 30


class _Evidence(optuna.storages.InMemoryStorage):
    """A storage whose past we replace at will. A real one cannot change a finished trial."""

    def __init__(self, trials: Mapping[int, FrozenTrial]) -> None:
        super().__init__()
        self.evidence = trials

    def get_all_trials(
        self, study_id: int, deepcopy: bool = True, states: Container[TrialState] | None = None
    ) -> list[FrozenTrial]:
        return [t for t in self.evidence.values() if states is None or t.state in states]


class Proposer:
    def __init__(self, tree: dict[str, Any], seed: int) -> None:
        self._tree, self._seed = tree, seed
        self._evidence: dict[int, FrozenTrial] = {}
        self._tried: set[str] = set()

    def tell(
        self,
        number: int,
        params: Mapping[str, Any],
        losses: Mapping[int, float],
        state: str,
    ) -> None:
        """`losses` are by rung. TPE ranks an unfinished trial by its rung, then its loss there.

        It ignores failed trials and would propose them again, so they count as pruned at step 0.
        """
        self._tried.add(json.dumps(params, sort_keys=True))
        point = locate(self._tree, params)
        if state == "complete":
            told = TrialState.COMPLETE
        else:
            told = TrialState.RUNNING if state == "running" and not losses else TrialState.PRUNED
        trial = optuna.trial.create_trial(
            state=told,
            value=losses[max(losses)] if state == "complete" else None,
            params={name: value for name, (value, _) in point.items()},
            distributions={name: distribution for name, (_, distribution) in point.items()},
            intermediate_values={} if state in ("failed", "diverged") else dict(losses),
        )
        trial.number = number + 1  # the trial being proposed is 0
        self._evidence[number] = trial

    def is_new(self, params: Mapping[str, Any]) -> bool:
        return json.dumps(params, sort_keys=True) not in self._tried

    def propose(self, number: int) -> dict[str, Any]:
        """Parameters that have not been tried, unless a small, discrete space has none left."""
        # Seeding by trial number keeps a resumed study from repeating its first draws.
        seeds = np.random.SeedSequence([self._seed, number]).generate_state(_REDRAWS).tolist()
        params = self._ask(
            optuna.samplers.TPESampler(n_startup_trials=_RANDOM_FIRST, seed=seeds[0])
        )
        for seed in seeds[1:]:
            if self.is_new(params):
                break
            params = self._ask(optuna.samplers.RandomSampler(seed))
        return params

    def _ask(self, sampler: optuna.samplers.BaseSampler) -> dict[str, Any]:
        trial = optuna.create_study(storage=_Evidence(self._evidence), sampler=sampler).ask()

        def suggest(name: str, d: BaseDistribution) -> Any:
            if isinstance(d, CategoricalDistribution):
                return trial.suggest_categorical(name, d.choices)
            if isinstance(d, IntDistribution):
                return trial.suggest_int(name, d.low, d.high, step=d.step, log=d.log)
            assert isinstance(d, FloatDistribution)
            return trial.suggest_float(name, d.low, d.high, step=d.step, log=d.log)

        return draw(self._tree, suggest)
