"""How much each parameter decides a trial's place.

A forest learns the places from the parameters. A parameter's importance is how much worse the
forest predicts trials that it has not seen once that parameter is shuffled. Optuna's own measures
always share out a whole, so they cannot say that a few noisy trials show nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._space.tree import Range
from .data import Entry, Leaf
from .scales import is_number, to_share

LEAST_TRIALS = 10

_FOLDS, _TREES, _SHUFFLES = 5, 40, 4
_MOST_ROWS = 1000


@dataclass(frozen=True)
class Importance:
    shares: dict[Leaf, float]
    """They add up to 1, largest first."""
    explained: float
    """The share of the variance of unseen trials' places that the forest predicts."""


def measure_importance(leaves: Sequence[Leaf], entries: Sequence[Entry]) -> Importance | None:
    """None if there are too few trials, or nothing that tells them apart."""
    rng = np.random.default_rng(0)
    rows = [entries[index] for index in rng.permutation(len(entries))[:_MOST_ROWS]]
    places = np.array([entry.place for entry in rows])
    blocks = {leaf: block for leaf in leaves if (block := _columns(leaf, rows, rng)) is not None}
    if len(rows) < LEAST_TRIALS or not blocks or np.ptp(places) == 0:
        return None
    from sklearn.ensemble import ExtraTreesRegressor

    x = np.hstack([*blocks.values()])
    owner = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks.values()])
    error, shuffled_errors = 0.0, np.zeros(len(blocks))
    for fold in range(_FOLDS):
        held = np.arange(len(x)) % _FOLDS == fold
        forest = ExtraTreesRegressor(_TREES, min_samples_leaf=2, random_state=0)
        forest.fit(x[~held], places[~held])
        error += np.square(forest.predict(x[held]) - places[held]).sum()
        own = np.tile(x[held], (_SHUFFLES, 1))
        others = x[rng.integers(len(x), size=len(own))]
        mixed = np.vstack([np.where(owner == index, others, own) for index in range(len(blocks))])
        misses = forest.predict(mixed).reshape(len(blocks), _SHUFFLES, -1) - places[held]
        shuffled_errors += np.square(misses).sum(2).mean(1)
    losses = np.maximum(shuffled_errors - error, 0)
    if not losses.any():
        return None
    shares = dict(zip(blocks, (losses / losses.sum()).tolist(), strict=True))
    ordered = dict(sorted(shares.items(), key=lambda pair: -pair[1]))
    return Importance(ordered, max(0.0, float(1 - error / (len(x) * places.var()))))


def _columns(leaf: Leaf, rows: Sequence[Entry], rng: np.random.Generator) -> np.ndarray | None:
    """A trial of another branch borrows a value at random, so that its absence tells nothing."""
    seen = [row.values[leaf] for row in rows if leaf in row.values]
    if len(options := sorted(set(map(repr, seen)))) < 2 or len(seen) < _FOLDS:
        return None
    values = [row.values.get(leaf, seen[rng.integers(len(seen))]) for row in rows]
    if isinstance(leaf, Range):
        return np.array([[to_share(leaf, v) if is_number(leaf, v) else -1.0] for v in values])
    return np.array([[repr(v) == option for option in options] for v in values], dtype=float)
