"""A Hydra program, and a config for its Optuna sweeper."""

import shutil
from pathlib import Path

import pytest

from raysearch import InputError, StudyError
from raysearch._asking import with_parsers
from raysearch._commands.init import write_starter
from raysearch._space.foreign.hydra_sweeps import read_sweep_value
from raysearch._space.loading import load_space
from support import drive

SCRIPT = """import hydra

@hydra.main(config_path="conf", config_name="config", version_base="1.3")
def main(cfg):
    if cfg.optim.lr > 0.5:
        raise ValueError("the real cause")
    BODY
    return (cfg.optim.lr - 0.01) ** 2

main()
"""
SWEEP = """# @package _global_
defaults:
  - override /hydra/sweeper: optuna
  - override /hydra/sweeper/sampler: grid
hydra:
  mode: MULTIRUN
  sweeper:
    direction: minimize
    n_trials: 3
    storage: sqlite:///old.db
    params:
      optim.lr: choice(0.1, 0.01, 0.9)
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {
        "train.py": SCRIPT.replace("BODY", ""),
        "conf/config.yaml": "defaults: [{optim: sgd}, _self_, {search: null}]\nepochs: 3",
        "conf/optim/sgd.yaml": "lr: 0.1\nweight_decay: 0.0001",
        "conf/search/optuna.yaml": SWEEP,
    }.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def test_a_sweepers_config_runs_and_ranks_by_what_main_returns():
    space = load_space("conf/search/optuna.yaml")
    assert "line 10: hydra.sweeper.storage: not used" in space.notices[0]
    study = drive(source=space)
    assert (study.best.params, study.best.score) == ({"optim.lr": 0.01}, 0)
    assert study.best.checkpoint is None  # Hydra's record of the config is no model
    (failed,) = [trial for trial in study.trials if trial.state == "failed"]
    assert failed.error.endswith("ValueError: the real cause")


def test_the_returned_value_is_the_default_metric_but_not_a_misspelt_one():
    Path("train.py").write_text(SCRIPT.replace("BODY", "print('val_acc: 0.5')"))
    space = {"command": "python train.py", "steps": 1, "params": {"optim.lr": 0.01}}
    assert drive(source=space).best.score == 0
    shutil.rmtree("out")
    with pytest.raises(StudyError, match="can be the metric too: returned"):
        drive(source=space | {"metric": "val_acx", "mode": "max"})


def test_a_key_that_the_config_lacks_is_refused_in_hydras_words():
    with pytest.raises(InputError, match=r"Could not override 'optim\.lrr'"):
        with_parsers(load_space({"command": "python train.py", "params": {"optim.lrr": 1}}))


def test_init_drafts_from_the_composed_config():
    write_starter("train.py", ["optim.lr=0.2"])
    space = load_space("train.yml")
    assert space.defaults == {"optim.lr": 0.2, "optim.weight_decay": 0.0001}
    assert (space.settings.command, space.metric) == (["python", "train.py"], "returned")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("interval(0, 1)", {"uniform": [0.0, 1.0]}),
        ("tag(log, interval(1e-5, 0.1))", {"loguniform": [1e-5, 0.1]}),
        ("tag(log, int(interval(start=1, end=64)))", {"lograndint": [1, 64]}),
        ("range(2, 5)", {"randint": [2, 5]}),
        ("range(-5.5, 5.7, step=0.5)", {"quniform": [-5.5, 5.5, 0.5]}),
        ("choice(adam, 'a, b', null, [1, 2])", {"choice": ["adam", "a, b", None, [1, 2]]}),
        ("true,false", {"choice": [True, False]}),
        ("resnet", "resnet"),
    ],
)
def test_the_grammar_of_a_sweep(text, expected):
    assert read_sweep_value(text) == expected


def test_the_older_form_with_two_objectives_in_the_main_config():
    Path("conf/config.yaml").write_text("""hydra:
  sweeper:
    direction: [minimize, maximize]
    sampler: {_target_: optuna.samplers.NSGAIISampler, seed: 5, population_size: 4}
    search_space:
      x: {type: float, low: 0.1, high: 5, log: true}
      y: {type: categorical, choices: [a, b]}
""")
    space = load_space("conf/config.yaml")
    assert space.settings.command == ["python", "train.py"]
    assert space.objectives == {"returned_0": "min", "returned_1": "max"}
    assert space.settings.params == {"x": {"loguniform": [0.1, 5]}, "y": {"choice": ["a", "b"]}}
    search = space.settings.search
    assert (search.sampler, search.seed) == ({"name": "nsgaii", "population_size": 4}, 5)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("choice(0.1, 0.01, 0.9)", "glob(*)", r"line 12: .*glob\(\) cannot be read"),
        ("choice(0.1, 0.01, 0.9)", "interval(1)", "a number for each of start, end"),
        ("choice(0.1, 0.01, 0.9)", "interval(1, 0)", "line 12: .*reversed"),
        ("n_trials: 3", "custom_search_space: train.more", "is not run"),
    ],
)
def test_bad_input(old, new, message):
    Path("conf/search/optuna.yaml").write_text(SWEEP.replace(old, new))
    with pytest.raises(InputError, match=message):
        load_space("conf/search/optuna.yaml")


def test_a_config_that_no_script_loads_needs_a_command():
    Path("train.py").write_text("")
    with pytest.raises(InputError, match="names no program"):
        load_space("conf/search/optuna.yaml")
    assert load_space("conf/search/optuna.yaml", ["command=python train.py"]).folder == Path.cwd()
