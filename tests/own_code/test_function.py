"""Functions, given from Python as a notebook gives them."""

import threading
from pathlib import Path

import pytest
import ray.train
import torch
from ray import tune

import raysearch
from raysearch._ray.trainer import train_once
from raysearch._report.data import Facts
from raysearch._report.spaces import Spaces
from raysearch._space.space import load_space
from raysearch._worker.messages import Segment
from support import drive, runner_for, train_worker

pytestmark = pytest.mark.usefixtures("toy")

WEAK_THEN_STRONG = {"try_first": [{"x": 8}, {"x": 9}, {"x": 2}]}
PARAMS = {"x": {"randint": [1, 9], "default": 5}}


def study_of(function, params=PARAMS, trials=4, **keys):
    keys = {"steps": 4, "budget": {"trials": trials}, "search": WEAK_THEN_STRONG} | keys
    return drive(source={"trainable": function, "params": params, **keys})


def events():
    return Path("events").read_text().splitlines()


def test_a_function_that_resumes_is_paused_and_goes_on_from_its_checkpoint():
    def train(config):
        first = raysearch.get_checkpoint() or 0
        for epoch in range(first, 4):
            with Path("events").open("a") as file:
                print(config["x"], first, epoch, file=file)
            raysearch.report({"loss": torch.tensor(config["x"] - epoch / 8)}, checkpoint=epoch + 1)

    study = study_of(train)
    assert [line for line in events() if line[0] == "2"] == ["2 0 0", "2 0 1", "2 2 2", "2 2 3"]
    assert (study.best.score, raysearch.load_checkpoint(study.best.checkpoint)) == (1.625, 4)


def test_one_that_cannot_resume_is_stopped_past_its_handlers_or_let_go_on():
    def train(config):
        try:
            for _ in range(4):
                print("an epoch")
                raysearch.report({"other": 1})
                raysearch.report({"loss": config["x"]}, checkpoint={"never": "asked for"})
        except Exception:
            raise AssertionError from None
        finally:
            with Path("events").open("a") as file:
                print(config["x"], file=file)

    study = study_of(train)
    assert events() == [*"5892"]
    assert [t.state for t in study.trials] == ["complete", "complete", "pruned", "complete"]
    assert study.best.metrics == {"other": 1, "loss": 2}
    assert (study.path / "trials/trial-0003/output.txt").read_text() == "an epoch\n" * 4
    assert "trial" not in [thread.name for thread in threading.enumerate()]


def test_an_objective_returns_its_score_and_a_failure_ends_one_trial():
    study = study_of(lambda config: 1 / (config["x"] - 8), steps=None)
    assert [trial.score for trial in study.trials] == [-1 / 3, None, 1, -1 / 6]
    assert study.trials[1].error == "ZeroDivisionError: division by zero"
    assert study.steps == 1


def test_a_misspelt_metric_is_named():
    with pytest.raises(raysearch.StudyError, match="Did you mean 'val_loss'"):
        study_of(lambda config: raysearch.report({"val_loss": 1}))


def test_a_schedule_arrives_ready_and_its_rates_are_logged():
    def train(config):
        optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)])
        scheduler = config["schedule"].scheduler(optimizer, config["epochs"])
        for _ in range(config["epochs"]):
            optimizer.step()
            scheduler.step()
            raysearch.report({"loss": 1})

    params = {"epochs": "${steps}", "schedule": {"policy": "poly", "power": 1, "base_lr": 4}}
    space = load_space({"trainable": train, "steps": 4, "params": params})
    outcomes = runner_for(space).run(Segment(trial="t", params=space.defaults, seed=0, stop=4))
    assert [o.report.curves["lr"] for o in outcomes] == [[(0, 4)], [(1, 3)], [(2, 2)], [(3, 1)]]


def test_outside_a_study_the_calls_do_nothing():
    assert (raysearch.report({"loss": 1}), raysearch.get_checkpoint()) == (None, None)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (tune.loguniform(1e-4, 1), {"loguniform": [1e-4, 1]}),
        (tune.randint(1, 5), {"randint": [1, 4]}),
        (tune.lograndint(1, 9), {"lograndint": [1, 8]}),
        (tune.qrandint(10, 30, 10), {"quniform": [10, 30, 10]}),
        (tune.quniform(0.1, 0.7, 0.1), {"quniform": [0.1, 0.7, 0.1]}),
        (tune.choice([(1, 2), (3, 4)]), {"choice": [[1, 2], [3, 4]]}),
        (tune.grid_search([1, 2]), {"choice": [1, 2]}),
        (tune.randn(), "params.a.b: a search needs bounds"),
        (tune.choice([torch.optim.SGD]), "params.a.b.choice holds a type"),
    ],
)
def test_rays_distributions(given, expected):
    source = {"trainable": lambda config: 0, "params": {"a": {"b": given}}}
    if isinstance(expected, str):
        with pytest.raises(raysearch.InputError, match=expected):
            load_space(source)
    else:
        space = load_space(source)
        assert space.settings.params == {"a": {"b": expected}}
        assert space.defaults is None
        assert (space.settings.search.sampler == "grid") == isinstance(given, dict)


def test_a_class_from_a_notebook_outlives_its_session():
    class Counter(raysearch.Trainable):
        class Params(raysearch.Params):
            x: int = 5

        def reset(self, params, seed):
            self.total, self.x = 0, params.x

        def step(self, step):
            self.total += self.x

        def evaluate(self):
            return {"loss": self.total}

        def state_dict(self):
            return {"total": self.total}

        def load_state_dict(self, state):
            self.total = state["total"]

    study = study_of(Counter, steps=1)
    facts = Facts(study.path)
    Path("winner.yml").write_text(Spaces(facts, facts.winner).winner())
    Path(load_space(study.path / "setup/space.yml").settings.trainable.partition(":")[0]).unlink()
    assert raysearch.load_model(study.path).total == 2
    assert load_space("winner.yml").defaults == {"x": 2}


def test_the_trainer_reports_checkpoints_and_resumes_from_one(tmp_path):
    trainer = raysearch.trainer("line.yml", overrides=["steps=4"])
    assert isinstance(trainer, ray.train.torch.TorchTrainer)
    with train_worker() as whole:
        train_once(trainer.train_loop_config)
    assert [metrics["step"] for metrics, _ in whole] == [2, 4]
    for name, content in whole[0][1].items():
        (tmp_path / name).write_bytes(content)
    with train_worker(ray.train.Checkpoint.from_directory(tmp_path)) as resumed:
        train_once(trainer.train_loop_config)
    assert [metrics for metrics, _ in resumed] == [whole[1][0]]
