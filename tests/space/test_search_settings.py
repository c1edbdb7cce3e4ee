from pathlib import Path

import pytest

import raysearch
from raysearch._search.samplers.optuna_samplers import try_sampler
from raysearch._space.loading import load_space

pytestmark = pytest.mark.usefixtures("toy")

DISCRETE = "params.schedule={policy: fixed, base_lr: {choice: [0.1, 0.01]}}"


@pytest.mark.parametrize(
    ("written", "name"),
    [
        ("TPESampler", "tpe"),
        ("CMA-ES", "cmaes"),
        ("optuna.samplers.NSGAIISampler", "nsgaii"),
        ("{name: QMC, scramble: true}", "qmc"),
    ],
)
def test_a_sampler_is_named_as_optuna_or_people_name_it(written, name):
    search = load_space("line.yml", [f"search.sampler={written}"]).settings.search
    assert search.sampler_name == name
    try_sampler(search)


def test_only_a_grid_needs_no_budget():
    grid = load_space("line.yml", [DISCRETE, "search.sampler=BruteForce", "budget={}"])
    assert grid.settings.budget.trainings is None
    assert load_space("line.yml", ["budget={target: 0}"]).settings.budget.trainings == 10


def test_a_point_is_completed_from_the_defaults_and_survives_being_stored():
    points = "[{schedule.base_lr: 0.5}, {schedule: {policy: poly}}, {schedule.base_lr: 0.01}]"
    space = load_space("line.yml", [f"search.try_first={points}"])
    assert [params["schedule"] for params in space.first] == [
        {"base_lr": 0.01, "policy": "fixed"},
        {"base_lr": 0.5, "policy": "fixed"},
        {"base_lr": 0.01, "policy": "poly", "power": 1.25},
    ]
    Path("stored.yml").write_text(space.to_yaml())
    assert load_space("stored.yml").first == space.first


def test_weights_are_averaged_if_a_schedule_is_searched_or_on_request():
    other = ["params.schedule={policy: fixed}", "params.noise={uniform: [0, 1]}"]
    cases = [[], ["search.average_weights=false"], other, [*other, "search.average_weights=true"]]
    assert [load_space("line.yml", c).averages_weights for c in cases] == [True, False, False, True]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["search.sampler=tep"], "no sampler 'tep'. Choose from: raysearch, grid, tpe"),
        (["search.patience=3"], "Did you mean 'budget.patience'"),
        (["search.sampler=PartialFixedSampler"], "plain value under params"),
        (["search.sampler={n_startup_trials: 3}"], "should be a name"),
        (["search.sampler={name: grid, shuffle: true}"], "grid takes no options"),
        (["search.sampler={name: tpe, n_startup: 3}"], "Did you mean 'n_startup_trials'"),
        (["search.sampler={name: tpe, seed: 3}"], "Use search.seed"),
        (["search.sampler={name: tpe, n_ei_candidates: many}"], "TPESampler refuses"),
        (["search.sampler=grid"], "line 7: .*a grid cannot cover a loguniform range"),
        ([DISCRETE, "search.sampler=grid", "params.width={randint: [1, 99999]}"], "199,998 points"),
        ([DISCRETE, "search.sampler=cmaes"], "cmaes learns only ranges"),
        (["search.sampler=random", "search.learn_from=old"], "learns nothing from results"),
        (["search={average_weights: true, early_stopping: false}"], "only judged at rungs"),
        (["search.try_first=[{schedule.base_lr: 1}]", "budget.trials=1"], "take 2 trials"),
        (["search.try_first=[{schedule.base_rl: 1}]"], "Did you mean 'schedule.base_lr'"),
        (["search.try_first=[{schedule.power: 1}]"], "belongs to another branch"),
        (["search.try_first=[{noise: 1}]", "params.noise=2"], "noise is not searched"),
        (["search.try_first={schedule.base_lr: -1}"], "base_lr: should be greater than 0"),
        (["budget.patience=0"], "greater than or equal to 1"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(overrides, message):
    with pytest.raises(raysearch.InputError, match=message):
        try_sampler(load_space("line.yml", overrides).settings.search)
