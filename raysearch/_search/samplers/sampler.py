"""The default sampler: Bayesian optimisation on the ranks that trials reach at every rung."""

import heapq
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler, RandomSampler
from optuna.study import Study, StudyDirection
from optuna.trial import FrozenTrial, TrialState
from scipy.stats import qmc
from threadpoolctl import ThreadpoolController

from .acquisition import log_promise
from .cube import Conditions, Cube
from .evidence import EARLIER, OUTCOME, quantiles
from .surrogate import expected_improvement, squared_distances

_OPENING_SHARE, _LEAST_OPENING, _MOST_OPENING = 0.4, 4, 20
_ROUND = 5
_SPREAD_POINTS = 512
_NEAR_DEFAULTS = 0.2
_MODEL_POINTS, _NOISE = 48, 0.3
_RECALLED_LATEST, _RECALLED_BEST = 350, 50
_EARLIER_FADES_AFTER = 5
_ANYWHERE, _NEAR_LEADERS, _LEADERS, _WIDEST_MOVE = 100, 60, 4, 0.45
_CLAIMED_SHARE, _CLAIMED_WITH_TRADE_OFFS = 1 / 32, 1 / 8


class RungSampler(BaseSampler):
    """An Optuna sampler that learns from pruned, running and failed trials as well.

    It opens with points that cover the space evenly, every other one drawn near `defaults` if
    they are given. After that a Gaussian process picks among points drawn anywhere and near the
    leaders, and every fifth point still covers the space.

    `trials` is about how many the study will have, which sets the length of the opening. Without
    `axes`, the search space is whatever the trials so far have drawn.
    """

    def __init__(
        self,
        *,
        seed: int | None = None,
        trials: float = 25,
        axes: Mapping[str, BaseDistribution] | None = None,
        conditions: Conditions | None = None,
        defaults: Mapping[str, Any] | None = None,
    ) -> None:
        self._seed = int(np.random.default_rng(seed).integers(2**31))
        self._opening = int(min(_MOST_OPENING, max(_LEAST_OPENING, _OPENING_SHARE * trials)))
        self._axes, self._conditions, self._defaults = axes, conditions or {}, defaults
        self._unseen = RandomSampler(self._seed)
        self._libraries = ThreadpoolController()
        self._cube = Cube({}, {})
        self._spread = np.empty((0, 0))
        self._encoded: dict[tuple[int, int], np.ndarray] = {}

    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        axes = self._axes or {
            name: distribution
            for past in study.get_trials(deepcopy=False)
            for name, distribution in past.distributions.items()
        }
        # A name whose distribution differs from trial to trial cannot be drawn beforehand.
        for past in () if self._axes else study.get_trials(deepcopy=False):
            axes = {n: d for n, d in axes.items() if past.distributions.get(n, d) == d}
        return {name: d for name, d in axes.items() if not d.single()}

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        return self._unseen.sample_independent(study, trial, param_name, param_distribution)

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        if not search_space:
            return {}
        if search_space != self._cube.axes:
            self._cube, self._encoded = Cube(search_space, self._conditions), {}
            self._spread = qmc.Sobol(len(search_space), seed=self._seed).random(_SPREAD_POINTS)
        past = [t for t in study.get_trials(deepcopy=False) if t.number != trial.number]
        earlier = [t for t in past if t.user_attrs.get(EARLIER)]
        own = [t for t in past if not t.user_attrs.get(EARLIER)]
        rng, index, point = np.random.default_rng([self._seed, trial.number]), len(own), None
        sign = -1 if study.directions[0] == StudyDirection.MAXIMIZE else 1
        if len(past) < self._opening:
            if self._defaults and index % 2:
                point = self._cube.near(self._cube.encode(self._defaults), _NEAR_DEFAULTS, rng)
            index //= 2 if self._defaults else 1
        elif (len(past) - self._opening + 1) % _ROUND:
            # The trials hold the cores, and threads that wait for one would take far longer.
            with self._libraries.limit(limits=1, user_api="blas"):
                point = self._most_promising(own, earlier, sign, rng)
        if point is None:
            point = self._spread[index] if index < _SPREAD_POINTS else rng.random(len(search_space))
        return self._cube.decode(point)

    def _most_promising(
        self,
        own: list[FrozenTrial],
        earlier: list[FrozenTrial],
        sign: int,
        rng: np.random.Generator,
    ) -> np.ndarray | None:
        cube, count = self._cube, len(own)
        own, earlier = _recalled(own, sign), _recalled(earlier, sign)
        has_trade_offs = _has_trade_offs(own)
        known, merits = _evidence(own, sign, _MODEL_POINTS, rng)
        points, noise = self._points(known), np.full(len(merits), _NOISE)
        if earlier:  # its scores are on another scale, and count for less as ours come in
            old, old_merits = _evidence(earlier, sign, _MODEL_POINTS // 2, rng)
            faded = _NOISE * (1 + count / _EARLIER_FADES_AFTER)
            noise = np.append(noise, np.full(len(old_merits), faded))
            points, merits = np.vstack([points, self._points(old)]), np.append(merits, old_merits)
        if not len(merits) or np.ptp(merits) < 1e-9:
            return None

        tried = self._points(own)
        dimensions = max(1.0, cube.numbers_in(points))
        share = _CLAIMED_WITH_TRADE_OFFS if has_trade_offs else _CLAIMED_SHARE
        radius = _claim_radius(dimensions, count, share)
        least = min(radius / math.sqrt(dimensions), _WIDEST_MOVE)
        moves = np.geomspace(least, _WIDEST_MOVE, _NEAR_LEADERS)[:, None]
        best = np.arange(len(known)) if has_trade_offs else np.argsort(-merits)
        leaders = points[rng.choice(best[:_LEADERS], _NEAR_LEADERS)]
        nearby = cube.near(leaders, moves, rng)
        candidates = np.vstack([nearby, rng.random((_ANYWHERE, len(cube.axes)))])
        x, features = cube.features(points), cube.features(candidates)
        if has_trade_offs:
            outcomes = [trial.user_attrs.get(OUTCOME) for trial in known]
            promise = log_promise(x, merits, noise, outcomes, features, rng)
        else:
            promise = expected_improvement(x, merits, noise, np.arange(len(known)), features)
        if own:
            gaps = squared_distances(features, cube.features(tried)).min(1)
            free = gaps > radius**2
            promise = np.where(free, promise, -np.inf) if free.any() else gaps
        return candidates[promise.argmax()]

    def _points(self, trials: Sequence[FrozenTrial]) -> np.ndarray:
        keys = [(trial.number, len(trial.params)) for trial in trials]
        for key, trial in zip(keys, trials, strict=True):
            if key not in self._encoded:
                self._encoded[key] = self._cube.encode(trial.params)
        return np.array([self._encoded[key] for key in keys]).reshape(-1, len(self._cube.axes))


def _has_trade_offs(trials: Sequence[FrozenTrial]) -> bool:
    return any(OUTCOME in trial.user_attrs for trial in reversed(trials[-_RECALLED_LATEST:]))


def _place(trial: FrozenTrial) -> float:
    return trial.user_attrs[OUTCOME].place if OUTCOME in trial.user_attrs else math.inf


def _evidence(
    trials: list[FrozenTrial], sign: int, most: int, rng: np.random.Generator
) -> tuple[list[FrozenTrial], np.ndarray]:
    """Return the best trials, in order, and a sample of the rest, with their centred merits."""
    trials = [t for t in trials if t.intermediate_values or t.state.is_finished()]
    # The logarithm spreads out the good places: how bad a bad trial is matters little.
    merits = -np.log(quantiles([_losses(t, sign) for t in trials]))
    merits -= merits.mean() if trials else 0
    kept = np.argsort([*map(_place, trials)] if _has_trade_offs(trials) else -merits, kind="stable")
    if len(kept) > most:
        kept = np.append(kept[: most // 2], rng.choice(kept[most // 2 :], most // 2, False))
    return [trials[index] for index in kept], merits[kept]


def _recalled(trials: list[FrozenTrial], sign: int) -> list[FrozenTrial]:
    """Return the latest trials and the best of the others, so that a long study stays quick."""
    older, latest = trials[:-_RECALLED_LATEST], trials[-_RECALLED_LATEST:]
    if len(older) <= _RECALLED_BEST:
        return trials

    def furthest_and_best(trial: FrozenTrial) -> tuple[float, float]:
        losses = _losses(trial, sign)
        return (-(step := max(losses)), losses[step]) if losses else (math.inf, math.inf)

    if _has_trade_offs(latest):
        return heapq.nsmallest(_RECALLED_BEST, older, _place) + latest
    return heapq.nsmallest(_RECALLED_BEST, older, furthest_and_best) + latest


def _losses(trial: FrozenTrial, sign: int) -> Mapping[Any, float]:
    if trial.state == TrialState.FAIL:
        return {}
    values: Mapping[Any, float] = trial.intermediate_values
    if trial.state == TrialState.COMPLETE:
        values = {**values, math.inf: trial.values[0]}
    return values if sign > 0 else {step: -value for step, value in values.items()}


def _claim_radius(d: float, trials: int, share: float) -> float:
    """Return the distance that a proposal keeps from every trial, running ones included.

    It is the radius of a ball in `d` dimensions, such that the balls of all trials have `share`
    of the cube's volume. So a good trial is followed up by others that differ where the model
    thinks it harmless, and not by near copies, and a long study is still searched finely.
    A front must spread, so its share is larger.
    """
    volume = share / max(trials, _LEAST_OPENING)
    return math.exp((math.log(volume) + math.lgamma(d / 2 + 1)) / d) / math.sqrt(math.pi)
