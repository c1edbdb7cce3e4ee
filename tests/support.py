"""Helpers that several test files share."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import psutil
import pytest

from raysearch import Trainable
from raysearch._asking import with_parsers
from raysearch._driver.backend import Delivered
from raysearch._driver.local import LocalBackend
from raysearch._launch import describe_study
from raysearch._search.run import Run, signed
from raysearch._session.displays import Displays
from raysearch._session.schedulers import make_scheduler
from raysearch._session.session import Session
from raysearch._session.workers import Workers, in_this_process
from raysearch._space.loading import load_space
from raysearch._space.objectives import MEASURED
from raysearch._space.params.distributions import read_tree
from raysearch._space.settings import Settings
from raysearch._space.space import Space
from raysearch._space.yaml.document import Document
from raysearch._trainable.readers.state_file import read_state, save_state
from raysearch._worker.job import Job
from raysearch._worker.messages import Device, Failed, Reported, Segment
from raysearch._worker.runners import make_runner

_SCRATCH = tempfile.TemporaryDirectory(prefix="raysearch-tests-")
ROOT = Path(__file__).parents[1]
TOY = ROOT / "tests" / "toy"
RAYSEARCH = [sys.executable, "-m", "raysearch"]


def shared(path):
    if not (found := ROOT.parent / "shared" / path).exists():
        pytest.skip(f"../shared/{path} is absent")
    return found


def cli(*arguments, python=False, **options):
    """Run raysearch, or Python itself with these helpers importable."""
    program = [sys.executable] if python else RAYSEARCH
    if python:
        path = [str(ROOT / "tests"), *filter(None, [os.environ.get("PYTHONPATH")])]
        options["env"] = os.environ | {"PYTHONPATH": os.pathsep.join(path)}
    return subprocess.run(
        [*program, *map(str, arguments)], capture_output=True, text=True, timeout=400, **options
    )


def wait_for(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.2)
    return result


def runner_for(space, *arguments, **options):
    return make_runner(Job.of(with_parsers(space), True), Device(), *arguments, **options)


def segment_of(params, stop, seed=0, **keys):
    """A segment with a new folder."""
    folder = Path(tempfile.mkdtemp(dir=_SCRATCH.name))
    return Segment(**{"trial": "t", "folder": folder} | keys, params=params, seed=seed, stop=stop)


def reports_of(runner, params, stop, seed=0, **keys):
    """Run a segment that must not fail, and return its `Reported` results."""
    results = list(runner.run(segment := segment_of(params, stop, seed, **keys)))
    assert not isinstance(results[-1], Failed), (results[-1], segment.files.last_lines(40))
    return [result for result in results if isinstance(result, Reported)]


def own_metrics(trial):
    """Without those that the worker measures."""
    return {name: value for name, value in trial.metrics.items() if name not in MEASURED}


def contents(checkpoint):
    return [part.read_bytes() for part in checkpoint.parts]


def through_a_file(state):
    """A state as it comes back from a checkpoint."""
    with tempfile.NamedTemporaryFile() as file:
        save_state(state, Path(file.name))
        return read_state(Path(file.name))


def living(processes):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            found += [process] * (process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return found


def steps_made(folder):
    """For each of the toy's trials, the defaults first, every step in its `steps.log`."""
    made = {}
    for line in (folder / "steps.log").read_text().splitlines():
        params, _, step = line.rpartition(" ")
        made.setdefault(params, []).append(int(step))
    return [made[params] for params in sorted(made, key=lambda p: '"base_lr":0.01,' not in p)]


def most_redone(made):
    return max(before + 1 - after for steps in made for before, after in pairwise([-1, *steps]))


def curves(reports):
    return [
        (r.step, r.metrics["loss"], {name: [*map(tuple, c)] for name, c in r.curves.items()})
        for r in reports
    ]


def assert_unbroken(study, space, mlflow=None):
    """Each trial's curves are those of one run of its settings in a fresh worker."""
    for trial in study.records:
        results = reports_of(runner_for(space), trial.params, trial.step, trial.seed)
        alone = curves(result.report for result in results)
        assert curves(trial.reports) == alone
        if mlflow:
            logged = mlflow.get_metric_history(trial.run_id, "loss")
            assert sorted((m.step, m.value) for m in logged) == [point[:2] for point in alone]


def on_small_disk(folder, size, command):
    """A command for which `folder` is a real file system of that size, in a namespace of its own."""
    folder.mkdir()
    own = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c"]
    own += [f'mount -t tmpfs -o size={size} none "$0" && exec "$@"', str(folder)]
    if not shutil.which("unshare") or subprocess.run([*own, "true"]).returncode:
        pytest.skip("mounting a small disk needs user namespaces")
    return [*own, *command]


class Killed(BaseException):
    pass


class MortalBackend(LocalBackend):
    """It stops the study dead after so many reports and failures, if `left` is set."""

    left = None

    def receive(self, timeout_s):
        if self.left == 0:
            raise Killed
        events = super().receive(timeout_s)
        results = [event.result for event in events if isinstance(event, Delivered)]
        if self.left:
            self.left -= sum(isinstance(result, Reported | Failed) for result in results)
        return events


def mortal(slots, reports, job):
    backend = MortalBackend(job, slots)
    backend.left = reports
    return closing(backend)


def killable():
    """A session that is killed tidies nothing up."""
    close = Session._close

    def close_unless_killed(*arguments):
        if not isinstance(sys.exception(), Killed):
            close(*arguments)

    return mock.patch.object(Session, "_close", close_unless_killed)


def session_of(overrides, source, workers):
    space = with_parsers(source if isinstance(source, Space) else load_space(source, overrides))
    folder, manifest = describe_study(space, "tune", "out")
    space = replace(space, scheduler=manifest.scheduler)
    return Session(space, folder, manifest, time.monotonic(), workers, Displays)


def driver_of(*overrides, source="line.yml", slots=1, retry=False, keep_scores=False):
    return session_of(overrides, source, in_this_process(slots)).open(retry, keep_scores)


def drive(
    *overrides,
    source="line.yml",
    slots=1,
    reports=None,
    retry=False,
    keep_scores=False,
    watcher=None,
):
    """Run a study in `out` through a real session, in this process and without MLflow.

    With `reports`, it stops dead after so many.
    """
    session = session_of(overrides, source, Workers(slots, partial(mortal, slots, reports)))
    store = session.open(retry, keep_scores).store
    if watcher:
        store.watch(watcher)
    with suppress(Killed), killable():
        session.train(retry)
    return store.view()


@contextmanager
def train_worker(checkpoint=None):
    """Stands for a Ray Train worker, which takes a minute to start. Yields what is reported to it."""
    import torch
    from ray.train.v2._internal.execution import context, train_fn_utils

    reported = []

    def report(metrics, checkpoint, *_):
        files = {file.name: file.read_bytes() for file in Path(checkpoint.path).iterdir()}
        reported.append((metrics, files))

    ranks = {"get_world_size": lambda: 1, "get_world_rank": lambda: 0, "get_local_rank": lambda: 0}
    worker = SimpleNamespace(report=report, get_checkpoint=lambda: checkpoint, **ranks)
    with (
        mock.patch.object(context, "_train_context", worker),
        mock.patch.object(
            train_fn_utils, "_train_fn_utils", train_fn_utils.DistributedTrainFnUtils()
        ),
        mock.patch("ray.train.torch.get_device", lambda: torch.device("cpu")),
    ):
        yield reported


@contextmanager
def browser_page():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("no Chromium on PATH")
    loopback_only = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=[loopback_only])
        context = browser.new_context(viewport={"width": 1500, "height": 1000})
        context.set_default_timeout(90_000)
        yield context.new_page()
        browser.close()


def space_of(params, steps=10, defaults=None, points=(), mode="min", **settings):
    """A space for the rules alone: it has no trainable, and reports at every step."""
    return Space(
        name="rules",
        folder=Path(),
        settings=Settings(trainable="", **settings),
        spec=Trainable,
        metric="loss",
        mode=mode,
        steps=steps,
        report_every=1,
        tree=read_tree(Document({"params": params})),
        defaults=defaults,
        points=points,
    )


def play(space, score, slots=1, step_s=0.0, earlier=(), watcher=None, scheduler=None):
    """Run a study's rules in memory, with `score(run, step)` in place of training.

    Returns the rules, the trials and the confirmation runs. A score of None fails the trial.
    """
    rules, runs, running, now = scheduler or make_scheduler(space, earlier, slots), {}, [], 0.0

    def observe(run):
        runs[run.key] = run
        rules.observe(run)

    while True:
        while len(running) < slots and (run := rules.decide(now)):
            observe(run := replace(run, state="running"))
            running.append((now + (run.target - run.step) * (step_s or 1), run))
            if watcher:
                watcher([run for _, run in running])
        if not running:
            trials = [run for run in runs.values() if run.confirms is None]
            return rules, trials, [run for run in runs.values() if run.confirms is not None]
        running.sort(key=lambda pair: pair[0])
        now, run = running.pop(0)
        scores = [score(run, step) for step in rules.plan.rungs if step <= run.target]
        if None in scores:
            observe(replace(run, state="failed"))
            continue
        observe(
            replace(
                run,
                state="complete" if run.target == space.steps else "paused",
                step=run.target,
                losses=tuple(signed(value, space.mode) for value in scores),
                score=scores[-1],
                latest=signed(scores[-1], space.mode),
                seconds=(run.target - run.inherited) * step_s,
            )
        )


def tell(searcher, number, params, losses):
    """Give a searcher a trial's losses by rung. None says that the trial failed."""
    state, losses = "failed" if losses is None else "paused", losses or {}
    run = Run(
        number=number, params=params, seed=0, target=1, state=state, losses=(*losses.values(),)
    )
    searcher.tell(run, losses)
