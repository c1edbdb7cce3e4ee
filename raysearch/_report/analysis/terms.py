"""Finds a study's loss terms, and pairs each with its weight by their names."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ..._base.nested import dotted
from ..._space.params.tree import Range
from ..data import Leaf
from ..series import TRAIN
from .scales import ordered_options

_LOSS = {"loss", "losses", "penalty", "term"}
_WEIGHT = _LOSS | {"weight", "weights", "w", "lambda", "lam", "coef", "coeff", "coefficient"}
_FILLER = _WEIGHT | {"train", "training", "factor", "scale", "gain", "epoch", "step"}
_HELD_OUT = {"val", "valid", "validation", "eval", "test"}
_NOT_WEIGHTS = {"lr", "decay", "schedule"}


@dataclass(frozen=True)
class LossTerms:
    """A study's loss terms and their weights."""

    names: list[str]
    """The curves that are terms of the loss, or the whole of it. Those with a weight come first."""
    weights: dict[Leaf, str | None]
    """Each searched weight with its term, or with None if no term of its name was reported."""


def find_terms(leaves: Sequence[Leaf], curves: Iterable[str]) -> LossTerms:
    """Pair `loss.cycle`, `lambda_cycle` or `cycle_weight` with `train/cycle` or `cycle_loss`."""
    words = {name: _words(name) for name in curves}
    training = [name for name in words if not words[name] & (_HELD_OUT | _NOT_WEIGHTS)]
    losses = [name for name in training if name.startswith(TRAIN) or words[name] & _LOSS]
    weights: dict[Leaf, str | None] = {}
    for leaf in leaves:
        own = _words(dotted(leaf.path))
        if own & _NOT_WEIGHTS or not (isinstance(leaf, Range) or ordered_options(leaf)):
            continue
        # Blocks such as `model.` say where the weight lies, and not what it weighs.
        subject = _words(str(leaf.path[-1])) - _FILLER or own - _FILLER
        if own & _WEIGHT:
            fitting = [name for name in training if subject and subject <= words[name]]
            weights[leaf] = min(
                fitting,
                key=lambda name: (len(words[name] - _FILLER), name not in losses),
                default=None,
            )
        elif term := next(
            (n for n in losses if own == words[n] - _FILLER and words[n] & _LOSS), None
        ):
            weights[leaf] = term
    paired = [term for term in weights.values() if term]
    return LossTerms([*dict.fromkeys([*paired, *losses])], weights)


def _words(name: str) -> set[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return set(re.findall(r"[^\W_]+", spaced.lower()))
