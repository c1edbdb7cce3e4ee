"""Ray Tune's own schedulers and searchers, deciding in a study. None of this starts Ray."""

import math
import random
from dataclasses import replace
from pathlib import Path

import optuna
import pytest
from ray.tune.schedulers import ASHAScheduler, HyperBandScheduler, MedianStoppingRule
from ray.tune.search import ConcurrencyLimiter, Searcher
from ray.tune.search.optuna import OptunaSearch

from raysearch._base.errors import InputError
from raysearch._search.run import Run
from raysearch._session.schedulers import make_scheduler, make_searcher
from raysearch._space.loading import load_space
from support import drive, play

pytestmark = pytest.mark.usefixtures("toy")

BOWL = {
    "trainable": "bowl.py:Bowl",
    "steps": 8,
    "report_every": 1,
    "budget": {"trials": 12},
    "params": {"lr": {"loguniform": [1e-4, 1]}, "depth": {"randint": [1, 4]}},
}


def study(reports=None, slots=1, **search):
    return drive(source=BOWL | {"search": search}, reports=reports, slots=slots)


@pytest.mark.parametrize(
    ("given", "alone"),
    [
        ({"name": "ASHAScheduler", "grace_period": 2, "reduction_factor": 2}, ASHAScheduler),
        (ASHAScheduler(grace_period=2, reduction_factor=2, max_t=8), ASHAScheduler),
        ({"name": "median", "grace_period": 2}, MedianStoppingRule),
    ],
)
def test_trials_stop_where_tunes_scheduler_alone_stops_them(given, alone):
    options = {"max_t": 8, "reduction_factor": 2} if alone is ASHAScheduler else {}
    tune = alone("training_iteration", "loss", "min", grace_period=2, **options)
    controller = type("Controller", (), {"get_live_trials": list})
    records = study(scheduler=given, sampler="random").records
    for record in records:
        trial, best = type("Trial", (), {"trial_id": record.name})(), float("inf")
        tune.on_trial_add(controller, trial)
        for report in record.reports[:7]:
            result = {"loss": (best := min(best, report.metrics["loss"]))}
            decision = tune.on_trial_result(
                controller, trial, result | {"training_iteration": report.step}
            )
            assert (decision == "STOP") == (report.step == record.step)
    assert {record.state for record in records} == {"complete", "pruned"}


def test_a_searcher_of_tune_proposes_learns_and_survives_a_kill():
    def sampler():
        tpe = optuna.samplers.TPESampler(seed=0, n_startup_trials=4)
        return ConcurrencyLimiter(OptunaSearch(sampler=tpe), 1)

    study(reports=12, slots=2, sampler=sampler())
    trials = study(slots=2, sampler=sampler()).trials
    assert len({repr(trial.params) for trial in trials}) == 12
    assert {trial.params["depth"] for trial in trials} <= {1, 2, 3, 4}
    assert sum(trial.params["depth"] for trial in trials[6:]) >= 3 * 6


def test_a_users_own_searcher_hears_each_result_and_may_end_the_search():
    Path("mine.py").write_text(
        "from ray.tune.search import Searcher\n"
        "class Mine(Searcher):\n"
        "    def __init__(self, rates):\n"
        "        super().__init__()\n"
        "        self.rates = list(rates)\n"
        "    def suggest(self, trial_id):\n"
        "        return {'lr': self.rates.pop(), 'depth': 2} if self.rates else Searcher.FINISHED\n"
        "    def on_trial_complete(self, trial_id, result=None, error=False):\n"
        "        print(result['loss'], file=open('heard', 'a'))\n"
    )
    found = study(sampler={"name": "mine.py:Mine", "rates": [0.5, 0.01]}, early_stopping=False)
    proposed = [trial for trial in found.trials if trial is not found.baseline]
    assert [trial.params["lr"] for trial in proposed] == [0.01, 0.5]
    assert [*map(float, Path("heard").read_text().split())] == [t.score for t in proposed]


class OnlyFloats(Searcher):
    def set_search_properties(self, metric, mode, config):
        raise ValueError("Integer parameters are not supported.")


@pytest.mark.parametrize(
    ("search", "message"),
    [
        ({"scheduler": HyperBandScheduler()}, "HyperBandScheduler cannot be used"),
        ({"scheduler": {"name": "asha", "grace": 2}}, "unexpected keyword argument 'grace'"),
        (
            {"scheduler": ASHAScheduler(metric="acc")},
            "has the metric 'acc', and the study has 'loss'",
        ),
        ({"sampler": "ray.tune.search.Nothing"}, "Nothing cannot be made"),
        ({"sampler": random.Random(0)}, "Random is no ray.tune.search.Searcher"),
        ({"sampler": OnlyFloats()}, r"OnlyFloats cannot search this space \(Integer parameters"),
    ],
)
def test_what_cannot_be_used_is_refused_before_any_trial(search, message):
    with pytest.raises(InputError, match=message):
        make_scheduler(load_space(BOWL | {"search": search}))


class Hesitant(Searcher):
    """It answers None so many times before each proposal, as BayesOptSearch does for a duplicate."""

    def __init__(self, times):
        super().__init__()
        self.times, self.asked = times, 0

    def suggest(self, trial_id):
        self.asked += 1
        return None if self.asked % (self.times + 1) else {"lr": 1 / self.asked, "depth": 2}

    def on_trial_complete(self, trial_id, result=None, error=False):
        pass


@pytest.mark.parametrize("slots", [1, 2])
def test_a_searcher_that_answers_none_is_asked_again(slots):
    assert len(study(slots=slots, sampler=Hesitant(3)).trials) == 12


def test_a_searcher_that_never_proposes_ends_the_search_with_that_reason():
    space = load_space(BOWL | {"search": {"sampler": Hesitant(math.inf)}})
    scheduler, trials, _ = play(space, lambda run, step: 1.0)
    assert [trial.params for trial in trials] == [space.defaults]
    assert "proposed nothing" in scheduler.ending


def test_a_trial_that_is_stopped_before_it_reports_frees_its_place_in_a_limiter():
    space = load_space(BOWL | {"search": {"sampler": ConcurrencyLimiter(Hesitant(0), 1)}})
    searcher = make_searcher(space, 12, ())
    run = Run(number=0, params=searcher.propose(), seed=0, target=8, state="running")
    searcher.tell(run, [])
    assert (searcher.propose(), searcher.ending) == (None, None)
    searcher.tell(replace(run, state="pruned", stopped=True), [])
    assert searcher.propose()
