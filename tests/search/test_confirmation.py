import math
from collections import defaultdict

import numpy as np
import pytest

from raysearch._search.confirmation import Verdict, count_finalists, find_dropped, judge
from support import play, space_of


def test_confirmation_takes_a_third_at_most():
    assert [count_finalists(3, True, n) for n in (12, 17.9, 18, 27, math.inf)] == [0, 0, 1, 2, 3]
    assert count_finalists(3, False, 9) == 1
    assert count_finalists(0, True, math.inf) == 0


def test_the_interval_is_students_on_paired_seeds():
    verdict = judge({0: [11, 22, 33], 4: [10, 20, 30]}, baseline=0)
    assert (verdict.winner, verdict.gain) == (4, 2)
    assert verdict.margin == pytest.approx(4.3027 / math.sqrt(3), abs=1e-3)


def test_a_finalist_that_failed_cannot_win():
    assert judge({0: [5, 5], 1: [1, math.inf]}, baseline=0) == Verdict(0)


def test_pure_noise_is_rarely_called_a_gain():
    noise = np.random.default_rng(0).normal(size=(2000, 4, 3)).tolist()
    verdicts = [judge(dict(enumerate(study)), baseline=0) for study in noise]
    assert 0 < np.mean([v.beyond_noise for v in verdicts]) < 0.05


def test_scores_that_no_seed_changes_prove_nothing():
    assert judge({0: [5, 5, 5], 1: [1, 1, 1]}, baseline=0) == Verdict(1, 4)


def test_only_a_finalist_that_is_clearly_behind_or_has_failed_is_dropped():
    losses = {0: [9, 9.1], 1: [1, 1.2], 2: [1.2, 1.1], 3: [5, 5.1], 4: [math.inf]}
    assert find_dropped(losses, 3, baseline=0) == {3, 4}
    assert find_dropped(losses, 5, baseline=0) == {4}
    assert find_dropped(losses, 3, baseline=0, barred=[1, 2]) == {4}
    assert find_dropped(losses | {2: [1.2]}, 3, baseline=0) == {4}


@pytest.mark.parametrize("runs", [3, 5])
def test_dropping_finalists_makes_no_false_claim_more_likely(runs):
    """Two finalists are as good as the defaults, and one is worse."""
    claims, drops = [], []
    for study in np.random.default_rng(runs).normal(size=(600, 4, runs)):
        losses = dict(enumerate(np.add(study, [[0], [0], [0], [4]]).tolist()))
        dropped = find_dropped(losses, runs, baseline=0)
        kept = {n: each[:-1] if n in dropped else each for n, each in losses.items()}
        claims.append(judge(kept, baseline=0).beyond_noise)
        drops.append(3 in dropped)
    assert np.mean(claims) < 0.05
    assert np.mean(drops) > 0.7


def confirmed(seed, slope):
    """A whole study, in which every run has noise of its own, with a deviation of 1."""
    rng = np.random.default_rng(seed)
    noise = defaultdict(rng.normal)
    search = {"confirm": 3, "seed": seed, "sampler": "random"}
    space = space_of({"x": {"uniform": [0, 1]}}, 2, {"x": 1.0}, budget={"trials": 6}, search=search)
    rules, trials, repeats = play(space, lambda run, _: slope * run.params["x"] + noise[run.key])
    losses = {
        n: [r.score for r in repeats if r.confirms == n]
        for n in rules.notes["confirmation"]["trials"]
    }
    assert len(losses) == 4
    assert len(losses[0]) == 3
    return min(trials, key=lambda trial: trial.score).number != 0, judge(losses, 0).beyond_noise


def test_a_flat_objective_seems_to_gain_in_most_studies_and_is_said_to_in_few():
    seems, claimed = np.mean([confirmed(seed, slope=0) for seed in range(200)], axis=0)
    assert seems > 0.7
    assert claimed <= 0.05


def test_a_real_gain_is_claimed():
    assert np.mean([confirmed(seed, slope=20)[1] for seed in range(20)]) > 0.8
