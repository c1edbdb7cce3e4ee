"""Judges the finalists on fresh seeds, since the best of many noisy trials is partly luck."""

import math
import statistics
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass

MAX_FINALISTS = 3
MAX_SHARE = 1 / 3


@dataclass(frozen=True)
class Verdict:
    winner: int
    gain: float | None = None
    """The winner's mean advantage over the defaults, seed for seed."""
    margin: float | None = None
    """Half the width of its 95% interval, widened for having picked among finalists."""

    @property
    def beyond_noise(self) -> bool:
        return self.gain is not None and self.margin is not None and self.gain > self.margin


def count_finalists(seeds: int, baseline: bool, trainings: float) -> int:
    """Count the trials besides the defaults that can be confirmed in a third of `trainings`."""
    if not seeds:
        return 0
    defaults = 1 if baseline else 0
    runs = min(trainings * MAX_SHARE + 1e-9, seeds * (MAX_FINALISTS + defaults))
    return max(0, int(runs // seeds) - defaults)


def count_runs(seeds: int, baseline: bool, finalists: int) -> int:
    if not finalists:
        return 0
    return (finalists + 1 if baseline else finalists) * seeds


def fresh_seeds(seed: int, count: int) -> list[int]:
    """Return the seeds to confirm on. A trial that repeats a point takes an odd offset."""
    return [seed + 2 * (index + 1) for index in range(count)]


def least_trainings(seeds: int, baseline: bool) -> int:
    """Return the smallest budget in which one finalist can be confirmed."""
    return round(count_runs(seeds, baseline, 1) / MAX_SHARE)


def judge(
    losses: Mapping[int, Sequence[float]], baseline: int | None, barred: Container[int] = ()
) -> Verdict:
    """Pick the finalist with the best mean, and compare it with the defaults.

    `losses` holds each finalist's result on the same seeds; a failed run is infinite. Those that
    are `barred` cannot win.
    """
    winner = min((n for n in losses if n not in barred), key=lambda number: sum(losses[number]))
    if baseline not in losses or winner == baseline:
        return Verdict(winner)
    assert baseline is not None
    gains = [a - b for a, b in zip(losses[baseline], losses[winner], strict=True)]
    if not all(map(math.isfinite, gains)):
        return Verdict(winner)
    if len(gains) < 2:
        return Verdict(winner, gains[0])
    from scipy.special import stdtrit

    quantile = float(stdtrit(len(gains) - 1, 1 - 0.025 / (len(losses) - 1)))
    margin = quantile * statistics.stdev(gains) / math.sqrt(len(gains))
    return Verdict(winner, statistics.fmean(gains), margin)
