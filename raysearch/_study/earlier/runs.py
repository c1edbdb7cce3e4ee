"""The runs of another tool, and what a sampler is told of them."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..._base.nested import MISSING, dotted
from ..._search.run import signed
from ..._search.samplers.evidence import Earlier
from ..._space.code_kind import CodeKind
from ..._space.params.tree import Choice, Range, build
from ..._space.space import Space


class Unusable(Exception):
    """The message continues a sentence that begins with the name of the source."""


class ForeignRun(NamedTuple):
    """A run that has finished, or that was pruned."""

    values: dict[str, Any]
    """Its parameters, by their flat names."""
    score: float | None
    """None if it was pruned."""


def as_evidence(runs: Sequence[ForeignRun], space: Space) -> list[Earlier]:
    """Return the runs, best first. A pruned one ties with the worst, since it has no full score."""
    placed = [(params, run.score) for run in runs if (params := _params(run.values, space))]
    if runs and not placed:
        raise Unusable("sets none of the parameters that are searched here. Remove the key.")
    losses = [signed(score, space.mode) for _, score in placed]
    if not (finite := [loss for loss in losses if math.isfinite(loss)]):
        raise Unusable("has no finished run with a score. Let it run, or remove the key.")
    worst, earlier = max(finite), []
    for loss, (params, score) in sorted(zip(losses, placed, strict=True), key=lambda pair: pair[0]):
        has_diverged = score is not None and not math.isfinite(score)
        earlier.append(Earlier(params, {} if has_diverged else {1: min(loss, worst)}))
    return earlier


def _params(values: dict[str, Any], space: Space) -> dict[str, Any]:
    """Nest the values as the space does, or return nothing if it searches none of them."""
    if space.kind is CodeKind.OBJECTIVE:
        return values
    found = []

    def pick(leaf: Range | Choice) -> Any:
        found.append(values.get(leaf.name, values.get(dotted(leaf.path), MISSING)))
        return found[-1]

    params = build(space.tree, pick)
    return params if any(value is not MISSING for value in found) else {}
