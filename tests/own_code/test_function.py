"""Functions, given from Python as a notebook gives them."""

import importlib
import json
import logging
import os
import shutil
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import psutil
import pytest
import ray.train
import torch
from ray import tune

import raysearch
from raysearch._driver.jobs import job_for
from raysearch._ray.trainer import train_once
from raysearch._report.data import ReportData
from raysearch._report.spaces import Spaces
from raysearch._space.loading import load_space
from scripts import exported
from support import cli, drive, own_metrics, reports_of, runner_for, train_worker

pytestmark = pytest.mark.usefixtures("toy")

WEAK_THEN_STRONG = {"try_first": [{"x": 8}, {"x": 9}, {"x": 2}]}
PARAMS = {"x": {"randint": [1, 9], "default": 5}}


def study_of(function, params=PARAMS, trials=4, **keys):
    keys = {"steps": 4, "budget": {"trials": trials}, "search": WEAK_THEN_STRONG} | keys
    return drive(source={"trainable": function, "params": params, "shares": ["log"], **keys})


def events():
    return Path("log/events").read_text().splitlines()


def test_a_function_that_resumes_is_paused_and_goes_on_from_its_checkpoint():
    def train(config):
        first = raysearch.get_checkpoint() or 0
        for epoch in range(first, 4):
            with Path("log/events").open("a") as file:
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
            with Path("log/events").open("a") as file:
                print(config["x"], file=file)

    study = study_of(train)
    assert events() == [*"5892"]
    assert [t.state for t in study.trials] == ["complete", "complete", "pruned", "complete"]
    assert own_metrics(study.best) == {"other": 1, "loss": 2}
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
    with closing(runner_for(space)) as runner:
        outcomes = reports_of(runner, space.defaults, 4)
    assert [o.report.curves["lr"] for o in outcomes] == [[(0, 4)], [(1, 3)], [(2, 2)], [(3, 1)]]


def test_each_trial_has_new_globals_and_modules_and_a_cache_is_kept():
    Path("parts").mkdir()  # a namespace package
    Path("parts/state.py").write_text("seen = []")
    Path("job.py").write_text("""
import logging, os, random, raysearch
from parts import state
own = []

@raysearch.cache
def load(name):
    print(name, file=open("log/events", "a"))
    return random.random()

def train(config):
    logging.getLogger("job").addHandler(logging.FileHandler("job.log"))
    logging.getLogger("job").error(config["x"])
    leaked = "JOB_RAN" in os.environ
    os.environ["JOB_RAN"] = "1"
    load("data")
    for _ in range(4):
        from parts import state as again
        own.append(1), again.seen.append(1)
        raysearch.report({"loss": config["x"] + len(own) + len(state.seen) + leaked})
""")
    study = study_of("job.py:train", search=WEAK_THEN_STRONG | {"score": "last"})
    assert [t.score - t.params["x"] for t in study.trials] == [2 * t.steps for t in study.trials]
    assert events() == ["data"]
    logs = [file.read_text() for file in sorted(study.path.glob("trials/*/files/job.log"))]
    assert logs == ["5\n", "8\n", "9\n", "2\n"]
    assert (logging.getLogger("job").handlers, os.environ.get("JOB_RAN")) == ([], None)


def test_a_function_stays_in_the_folder_that_it_moved_to():
    def train(config):
        Path("deeper").mkdir()
        os.chdir("deeper")
        for _ in range(4):
            raysearch.report({"loss": Path.cwd().name != "deeper"})

    assert study_of(train, trials=1, search={"score": "last"}).best.score == 0


def test_a_users_package_with_compiled_parts_can_be_imported_from_in_later_trials():
    Path("ops").mkdir()
    shutil.copy(compiled := Path(psutil._psutil_linux.__file__), "ops")
    Path("ops/__init__.py").write_text(f"from . import {compiled.name.partition('.')[0]}")
    for x in (5, 8, 9, 2):
        Path(f"ops/part{x}.py").write_text(f"value = {x}")

    def train(config):
        return importlib.import_module(f"ops.part{config['x']}").value

    study = study_of(train, steps=None)
    for name in [name for name in sys.modules if name.partition(".")[0] == "ops"]:
        del sys.modules[name]
    assert [trial.score for trial in study.trials] == [5, 8, 9, 2]


def test_a_notebooks_model_is_new_in_each_trial():
    weight = torch.zeros(1)

    @raysearch.cache
    def load():
        with Path("log/events").open("a") as file:
            print("loaded", file=file)

    study = study_of(lambda config: load() or weight.add_(config["x"]).item(), steps=None)
    assert [trial.score for trial in study.trials] == [5, 8, 9, 2]
    assert events() == ["loaded"]


def test_the_score_is_that_of_the_best_report_with_a_checkpoint():
    def train(config):
        for epoch, loss in enumerate([0.9, 0.3, 0.2, 0.21]):
            raysearch.report({"loss": loss}, checkpoint={"epoch": 3} if epoch == 3 else None)

    facts = exported(study_of(train, trials=1, search={}))
    assert (facts["score"], facts["step"], facts["certain"]) == (0.21, 4, True)
    assert raysearch.load_checkpoint(Path("model", facts["model"])) == {"epoch": 3}


@pytest.mark.parametrize("saves_first", [True, False])
def test_a_file_that_a_function_saves_itself_is_held_too(saves_first):
    def train(config):
        for loss in (3, 1, 2, 4):
            if saves_first:
                torch.save(loss, "net.pt")
            raysearch.report({"loss": loss})
            if not saves_first:
                torch.save(loss, "net.pt")

    facts = exported(study_of(train, trials=1, search={}))
    assert (facts["score"], facts["model"]) == (1, "files/net.pt")
    assert torch.load("model/files/net.pt") == 1


@pytest.mark.parametrize("api", [tune, ray.train], ids=["tune", "train"])
def test_rays_own_calls_report_pause_and_resume(api):
    report = api.report  # as `from ray.tune import report` would leave it

    def train(config):
        first = 0
        if checkpoint := api.get_checkpoint():
            first = json.loads(Path(checkpoint.path, "state/epoch").read_text())
        assert api.get_context().get_experiment_name()
        for epoch in range(first, 4):
            with Path("log/events").open("a") as file, tempfile.TemporaryDirectory() as folder:
                print(config["x"], first, epoch, file=file, flush=True)
                Path(folder, "state").mkdir()
                Path(folder, "state/epoch").write_text(str(epoch + 1))
                saved = api.Checkpoint.from_directory(folder)
                report({"loss": config["x"] + abs(epoch - 2)}, checkpoint=saved)

    facts = exported(study_of(train))
    assert [line for line in events() if line[0] == "2"] == ["2 0 0", "2 0 1", "2 2 2", "2 2 3"]
    assert (facts["score"], Path("model/checkpoint/state/epoch").read_text()) == (2, "3")
    assert api.report is report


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
    data = ReportData.read(study.path)
    Path("winner.yml").write_text(Spaces(data, data.winner).winner())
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


RANK = """
import sys, pathlib, torch.distributed as dist
from dataclasses import replace
from raysearch._space.loading import load_space
from raysearch._worker.job import Job
from raysearch._worker.messages import *
from raysearch._worker.runners import make_runner

rank, work, folder = int(sys.argv[1]), sys.argv[2], pathlib.Path("out/trials/t").resolve()
dist.init_process_group("gloo", f"file://{work}/rendezvous", rank=rank, world_size=2)
job = replace(Job.of(load_space("loop.yml"), True), work=work)
runner = make_runner(job, Device(rank=rank, workers=2))
*results, end = runner.run(Segment(trial="t", params={}, seed=0, stop=2, folder=folder))
reports = [result for result in results if isinstance(result, Reported)]
assert (end, [r.report.metrics for r in reports]) == (Completed(), [{"loss": 2}, {"loss": 1}]), end
if rank == 0:
    print(*sorted(file.name for file in reports[-1].checkpoint.weights.iterdir()))
dist.destroy_process_group()
"""
LOOP = """
import pathlib, tempfile, raysearch, torch.distributed as dist

def train():
    rank = dist.get_rank()
    pathlib.Path(f"from{rank}").touch()
    dist.barrier()
    assert pathlib.Path(f"from{1 - rank}").exists()
    for loss in (2, 1):
        with tempfile.TemporaryDirectory() as folder:
            pathlib.Path(folder, f"shard{rank}").write_text("weights")
            raysearch.report({"loss": loss + 100 * rank}, pathlib.Path(folder))
"""


def test_two_ranks_share_a_folder_and_make_one_report_and_one_checkpoint(toy, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    Path("loop.py").write_text(LOOP)
    Path("loop.yml").write_text("trainable: loop.py:train\nsteps: 2")
    Path("out").mkdir()
    with job_for(load_space("loop.yml"), True, toy / "out") as job, ThreadPoolExecutor() as pool:
        ranks = list(pool.map(lambda rank: cli("-c", RANK, rank, job.work, python=True), "01"))
    assert [rank.returncode for rank in ranks] == [0, 0], [rank.stderr for rank in ranks]
    assert ranks[0].stdout.endswith("shard0 shard1\n")
    assert {file.name for file in Path("out/trials/t/files").iterdir()} == {"from0", "from1"}
