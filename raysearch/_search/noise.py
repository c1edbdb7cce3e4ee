"""Measures how far a trial's reports stray from its learning curve, from the reports alone."""

import math
from collections.abc import Iterable, Sequence

Point = tuple[int, float]
"""A step, and the loss that was reported there."""


def report_noise(points: Sequence[Point]) -> float:
    """Estimate the standard deviation of one report's loss. It is 0 for fewer than three.

    A learning curve is convex, whether it levels off or overfits. So a report that lies above the
    line between its neighbours was put there by noise, which does that to half of them. A steep
    curve hides some of its noise, so the estimate errs towards believing the reports.
    """
    variances = []
    for (left, before), (step, loss), (right, after) in zip(
        points, points[1:], points[2:], strict=False
    ):
        share = (step - left) / (right - left)
        excess = max(0.0, loss - ((1 - share) * before + share * after))
        # The line carries the noise of both neighbours too.
        variances.append(2 * excess * excess / (1 + (1 - share) ** 2 + share**2))
    noise = math.sqrt(sum(variances) / max(1, len(variances)))
    return noise if math.isfinite(noise) else 0.0


def pooled(noises: Iterable[float]) -> float:
    """Combine the deviations of several trials, each of which rests on few reports."""
    noises = list(noises)
    return math.hypot(*noises) / math.sqrt(len(noises))
