"""Learns from a study's own rungs how far their scores can be trusted."""

import math
from collections.abc import Sequence

import numpy as np

P = dict(prior=0.25, w=6, c=1.5, cb=0.3, most=24, least=0.25, lead=99, deep=1)


def promoted_share(later: Sequence[np.ndarray], trainings: float) -> float:
    reversed_, weight = P["prior"] * P["w"], P["w"]
    for depth, pairs in enumerate(later):
        pairs = pairs[: int(P["most"])]
        if len(pairs) > 1:
            early, late = ((c[:, None] > c) * 1.0 - (c[:, None] < c) for c in pairs.T)
            upper = np.triu(np.ones_like(early, bool), 1)
            upper[int(P["lead"]) :] = False
            w = (len(pairs) - 1) * P["deep"] ** depth
            reversed_ += w * float((1 - early * late)[upper].mean()) / 2
            weight += w
    c = P["c"] + P["cb"] * math.log2(min(20, max(5, trainings)) / 5)
    return min(1.0, max(P["least"], c * reversed_ / weight))
