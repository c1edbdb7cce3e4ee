"""Says how promising a point is in a study with several objectives or with constraints."""

from collections.abc import Sequence

import numpy as np
from scipy.special import log_ndtr

from ..pareto import Volume
from .evidence import Outcome
from .surrogate import expected_improvement, predict, predict_metric

_DRAWS = 24
_TINY = 1e-12


def log_promise(
    x: np.ndarray,
    merits: np.ndarray,
    noise: np.ndarray,
    outcomes: Sequence[Outcome | None],
    candidates: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the log of each candidate's expected gain, times its chance of being feasible.

    The gain is in merit with one objective, and in hypervolume with several. `merits` are those of
    the first objective. `outcomes` are for the first rows of `x`, with None for a broken trial.
    """
    scored = [outcome for outcome in outcomes if outcome]
    rows = np.array([index for index, outcome in enumerate(outcomes) if outcome])
    losses = np.array([outcome.losses for outcome in scored])
    excesses = np.array([outcome.excesses for outcome in scored])
    log_chance = np.zeros(len(candidates))
    for column in excesses.T:
        if model := _model(x[rows], column, candidates):
            log_chance += log_ndtr(-model[0] / model[1])
    feasible = np.array([(outcome.excesses <= 0).all() for outcome in scored])
    if not feasible.any() and np.ptp(log_chance) > 0:
        return log_chance
    if losses.shape[1] == 1:
        gain = expected_improvement(x, merits, noise, rows[feasible], candidates)
    else:
        first = _on_the_scale_of(losses[:, 0], merits, merits[rows])
        gain = _hypervolume_gain(x, first, noise, rows, losses, feasible, candidates, rng)
    return np.log(gain + _TINY) + log_chance


def _hypervolume_gain(
    x: np.ndarray,
    first: np.ndarray,
    noise: np.ndarray,
    rows: np.ndarray,
    losses: np.ndarray,
    feasible: np.ndarray,
    candidates: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Average the hypervolume that a candidate adds over draws from a model of each objective."""
    everywhere, count = np.vstack([x[rows], candidates]), len(rows)
    flat = np.zeros(len(everywhere)), np.zeros(len(everywhere))
    models = [predict(x, first, noise, everywhere) if np.ptp(first) > 0 else flat]
    models += [_model(x[rows], column, everywhere) or flat for column in losses.T[1:]]
    means, spreads = (np.column_stack(parts) for parts in zip(*models, strict=True))
    volume = Volume(means[:count])
    covered = volume.reach(means[:count][feasible]).max(0, initial=0)
    draws = means[count:] + spreads[count:] * rng.normal(size=(_DRAWS, 1, len(models)))
    return np.maximum(volume.reach(draws) - covered, 0).mean((0, 2))


def _on_the_scale_of(losses: np.ndarray, merits: np.ndarray, own: np.ndarray) -> np.ndarray:
    """Turn merits into the losses of the same rank, since hypervolume needs a real scale."""
    return np.interp(merits, np.sort(own), np.sort(_tamed(losses))[::-1])


def _model(
    x: np.ndarray, values: np.ndarray, candidates: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """Predict a metric at the candidates. Return None if too little is known of it."""
    known = ~np.isnan(values)
    if known.sum() < 2 or np.ptp(tamed := _tamed(values[known])) == 0:
        return None
    return predict_metric(x[known], tamed, candidates)


def _tamed(values: np.ndarray) -> np.ndarray:
    """Pull in the worst values, infinite ones too, so that they do not flatten all the others."""
    finite = values[np.isfinite(values)]
    if not len(finite):
        return np.zeros(len(values))
    best, upper_quartile = np.quantile(finite, [0, 0.75])
    limit = upper_quartile + (upper_quartile - best) / 2
    return np.fmin(values, min(limit, finite.max()) if limit > best else finite.max())
