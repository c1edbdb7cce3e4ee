import math

import numpy as np
import pytest

from raysearch._search.confirmation import Verdict, count_finalists, judge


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
    assert 0 < np.mean([v.gain is not None and v.gain > v.margin for v in verdicts]) < 0.05
