"""Branching on curves that are noisy, or that overfit."""

import math
import random
import statistics
from pathlib import Path

import pytest

from raysearch._search.leaders import by_recent_reports
from raysearch._search.noise import report_noise
from raysearch._search.run import Run
from raysearch._space.forks import fork_steps
from raysearch._space.loading import load_space
from support import drive

pytestmark = pytest.mark.usefixtures("toy")

CLASS = """
import random, raysearch

class Curve(raysearch.Trainable):
    class Params(raysearch.Params):
        x: float = 0.5

    forkable = ("x",)

    def reset(self, params, seed):
        self.x, self.done = params.x, 0

    def step(self, step):
        self.done += 1

    def evaluate(self):
        x, step = self.x, self.done
        return {"loss": LOSS}

    def state_dict(self):
        return {"done": self.done}

    def load_state_dict(self, state):
        self.done = state["done"]
"""
SPACE = """
trainable: curve.py:Curve
steps: 10
budget: {trainings: 8}
search: {scheduler: branching, sampler: random}
params: {x: {uniform: [0, 1]}}
"""


def fork_steps_under(loss):
    Path("curve.py").write_text(CLASS.replace("LOSS", loss))
    Path("curve.yml").write_text(SPACE)
    trials = drive(source="curve.yml").trials
    assert 70 <= sum(trial.steps - (trial.forked_at or 0) for trial in trials) <= 80
    return {trial.forked_at for trial in trials} - {None}


def test_a_convex_curve_has_no_noise_and_a_flat_one_shows_all_of_its_own():
    assert report_noise([(step, 1 / step + step / 9) for step in range(1, 11)]) == 0
    draw = random.Random(0)
    flat = [[(step, draw.gauss(0, 0.3)) for step in range(10)] for _ in range(300)]
    variance = statistics.fmean(report_noise(points) ** 2 for points in flat)
    assert math.sqrt(variance) == pytest.approx(0.3, rel=0.05)


@pytest.mark.parametrize(("noise", "leader"), [(0.01, 0), (0.2, 1)])
def test_one_lucky_report_chooses_the_leader_only_beyond_the_noise(noise, leader):
    runs = [
        Run(number=n, params={}, seed=0, target=4, latest=latest, recent=recent, noise=noise)
        for n, (latest, recent) in enumerate([(0.4, 0.9), (0.5, 0.55), (2, 0.1)])
    ]
    assert by_recent_reports(runs)[0].number == leader


def test_forks_that_matter_are_made_at_every_fork_step():
    assert fork_steps_under("x + 1 / step") == {4, 6, 8}


def test_forks_within_the_noise_give_their_budget_back():
    assert fork_steps_under("x / 1000 + step % 2 - step / 100") == {4}


def test_nothing_is_forked_once_training_only_hurts():
    assert fork_steps_under("x + step") == set()


def test_a_programs_schedule_is_forked_once():
    params = {"schedule": {"policy": "cosine", "base_lr": {"loguniform": [0.01, 1]}}}
    keys = {"command": ["sh"], "resume": ["-r"], "steps": 10, "params": params}
    assert fork_steps(load_space(keys | {"search": {"forkable": ["schedule"]}}), "branching") == (
        4,
    )
