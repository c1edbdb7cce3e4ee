"""Judges the finalists on fresh seeds or folds, since the best of many trials is partly luck."""

import math
import statistics
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

MAX_FINALISTS = 3
MAX_SHARE = 1 / 3
_SURE = 0.975

RunKey = tuple[int, int, str]
Losses = Mapping[int, Sequence[float]]
"""Each finalist's results so far, in the order of the seeds. A failed run is infinite."""


class _Run(Protocol):
    @property
    def number(self) -> int: ...
    @property
    def confirms(self) -> int | None: ...
    @property
    def seed(self) -> int: ...
    @property
    def varied(self) -> dict[str, Any]: ...


def run_key(run: _Run) -> RunKey:
    """Say whose values a run has, and what it ran on. A trial counts as a run of itself."""
    return run.number if run.confirms is None else run.confirms, run.seed, repr(run.varied)


@dataclass(frozen=True, kw_only=True)
class Confirmation:
    """The plan of which trials run again, and on what. The names of its fields are stored keys."""

    trials: list[int]
    baseline: int | None
    seeds: list[int]
    varied: list[dict[str, Any]] = field(default_factory=list)
    """For each seed, the values that replace the finalists' own, such as a fold. Or empty."""
    among: int
    """How many trials were complete when the finalists were chosen."""
    constraints: list[str] = field(default_factory=list)
    asked: bool = False
    """`raysearch confirm` made it, so the search's budget does not pay for it."""
    origins: list[int] = field(default_factory=list)
    """In a study of its own, each trial's number in the study that was searched."""
    made_from: str = ""
    """In a study of its own, a fingerprint of that study, those trials and the overrides."""

    @property
    def conditions(self) -> list[tuple[int, dict[str, Any]]]:
        return list(zip(self.seeds, self.varied or [{}] * len(self.seeds), strict=True))

    def keys_of(self, trial: int) -> list[RunKey]:
        return [(trial, seed, repr(varied)) for seed, varied in self.conditions]

    def stands(self, complete: int, constraints: Iterable[object]) -> bool:
        """Say whether the study is still the one that the finalists were chosen from."""
        is_same = complete <= self.among if self.origins else complete == self.among
        return is_same and self.constraints == [str(each) for each in constraints]


@dataclass(frozen=True)
class Verdict:
    winner: int
    """The number of the finalist with the best mean."""
    gain: float | None = None
    """The winner's mean advantage over the defaults, seed for seed."""
    margin: float | None = None
    """Half the width of the gain's 95% interval, which is widened because the winner was picked
    among several finalists."""

    @property
    def beyond_noise(self) -> bool:
        """Whether the gain is larger than its margin."""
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


def find_dropped(
    losses: Losses, runs: int, baseline: int | None, barred: Container[int] = ()
) -> set[int]:
    """Return the finalists that need not make all their `runs`: they failed, or are far behind.

    Each round is judged by the rounds up to it, so the order in which runs end does not matter.
    Folds may suit different finalists, so none is judged by fewer than half of its runs. The
    defaults stay however they do, since the gain is measured against them.
    """
    alive = set(losses)
    for count in range(1, runs):
        failed = {n for n in alive if math.inf in losses[n][:count]}
        alive -= failed
        if any(len(losses[n]) < count for n in alive):
            break
        if count >= max(2, runs / 2):
            alive -= _behind({n: losses[n][:count] for n in alive}, barred) - {baseline}
    return set(losses) - alive


def _behind(losses: Losses, barred: Container[int]) -> set[int]:
    """Test each finalist against the leader, with the noise pooled as in a two-way ANOVA."""
    means = {number: statistics.fmean(each) for number, each in losses.items()}
    if len(losses) < 2 or all(number in barred for number in losses):
        return set()
    centred = [[loss - means[number] for loss in each] for number, each in losses.items()]
    rounds = list(zip(*centred, strict=True))
    noise = sum(statistics.variance(each) for each in rounds) / (len(rounds) - 1)
    quantile = _student((len(losses) - 1) * (len(rounds) - 1), _SURE)
    lead = min(mean for number, mean in means.items() if number not in barred)
    limit = lead + quantile * math.sqrt(2 * noise / len(rounds))
    return {number for number, mean in means.items() if mean > limit}


def judge(losses: Losses, baseline: int | None, barred: Container[int] = ()) -> Verdict:
    """Pick the finalist with the best mean, and compare it with the defaults.

    One that was dropped or is `barred` cannot win. The interval is widened for all of them, so
    dropping makes no false claim more likely.
    """
    runs = max(map(len, losses.values()))
    able = [number for number in losses if number not in barred and len(losses[number]) == runs]
    winner = min(able, key=lambda number: sum(losses[number]))
    if baseline is None or baseline == winner or len(losses.get(baseline, ())) < runs:
        return Verdict(winner)
    gains = [a - b for a, b in zip(losses[baseline], losses[winner], strict=True)]
    if not all(map(math.isfinite, gains)):
        return Verdict(winner)
    if len(set(losses[baseline])) == len(set(losses[winner])) == 1:  # no noise was measured
        return Verdict(winner, gains[0])
    quantile = _student(runs - 1, 1 - (1 - _SURE) / (len(losses) - 1))
    margin = quantile * statistics.stdev(gains) / math.sqrt(runs)
    return Verdict(winner, statistics.fmean(gains), margin)


def _student(freedom: int, probability: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(freedom, probability))
