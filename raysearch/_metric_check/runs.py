"""Makes the experiment's runs, in a process of its own.

So the driver loads no model and takes no GPU, and the patches that suspend updates end with it.
"""

import hashlib
import os
import pickle
import signal
import sys
import threading
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from .._base import gpus
from .._base.files import remove
from .._hook.optimizers import suspension
from .._hook.patches.training import observe_libraries
from .._space.code_kind import CodeKind
from .._space.params.points import complete_point
from .._space.params.tree import build, fingerprint, searched, values_in
from .._worker.job import ClassJob, Job
from .._worker.messages import (
    Decided,
    Device,
    Failed,
    ModelSaved,
    ModelsWithdrawn,
    Reported,
    Runner,
    Segment,
    StartOver,
)
from .._worker.runners import make_runner
from .experiment import CannotTell, Experiment, Outcome, Run, Weight

_REPORTS = 2
"""Not one, since a weight that is warmed up is often 0 in the first epoch."""
_REPORTS_OF_A_TRAINING = 3
"""By then the models of the first two are known, whether they are saved before or after."""


@dataclass(frozen=True, kw_only=True)
class Order:
    """All that the process is told."""

    job: Job
    tree: dict[str, Any]
    defaults: dict[str, Any] | None
    metrics: list[str]
    weights: list[Weight]
    patience_s: float
    scratch: Path


@dataclass(frozen=True)
class Answer:
    outcome: Outcome
    is_lasting: bool
    """False if the code failed before it trained, which may not happen again."""


class _Runs:
    """Runs each set of values when it is first asked for."""

    def __init__(self, order: Order, runner: Runner) -> None:
        self._order, self._runner = order, runner
        self._made: dict[tuple[str, int], Run | CannotTell] = {}
        self._decided: dict[str, Any] = {}
        self._started, self.failed_at_once = 0, False

    def get(self, values: dict[str, Any], repeat: int) -> Run:
        tree = self._order.tree
        usual = values_in(tree, complete_point(tree, self._order.defaults, {}))

        def pick(leaf: Weight) -> Any:
            if leaf.name in values:
                return values[leaf.name]
            return usual[leaf] if leaf in usual else complete_point({"x": leaf}, None, {})["x"]

        params = build(tree, pick)
        if (key := (fingerprint(params), repeat)) not in self._made:
            try:
                self._made[key] = self._make(params)
            except CannotTell as reason:
                self._made[key] = reason
        if isinstance(made := self._made[key], CannotTell):
            raise made
        return made

    def _make(self, params: dict[str, Any]) -> Run:
        job, name = self._order.job, f"trial-{self._started:04d}"
        self._started += 1
        folder, notes = self._order.scratch / "trials" / name, self._order.scratch / f"{name}.txt"
        folder.mkdir(parents=True)
        notes.touch()
        os.environ[suspension.NOTES] = str(notes)
        segment = Segment(
            trial=name,
            params=params,
            seed=job.seed,
            stop=job.steps,
            folder=folder,
            decided=self._decided,
        )
        reports: list[dict[str, float]] = []
        models: dict[int, str] = {}
        noted: set[str] = set()
        for result in self._runner.run(segment):
            signal.setitimer(signal.ITIMER_REAL, self._order.patience_s)
            noted = set(notes.read_text().split())
            if noted == {suspension.KERAS}:
                raise CannotTell("the updates of Keras cannot be suspended")
            if isinstance(result, Reported):
                reports.append(result.report.metrics)
            match result:
                case Reported(checkpoint=saved) | ModelSaved(checkpoint=saved) if saved:
                    place = result.step if isinstance(result, ModelSaved) else len(reports)
                    models[place - 1] = "" if noted else _checksum(saved.weights)
                    for part in saved.parts:
                        remove(part)
                case ModelsWithdrawn():
                    models.clear()
                case Decided(key, value):
                    self._decided[key] = value
                case StartOver():
                    return self._make(params)
                case Failed(error):
                    self.failed_at_once |= not (noted or reports)
                    raise CannotTell(f"a run with its updates suspended failed: {error}")
            if len(reports) >= (_REPORTS if noted else _REPORTS_OF_A_TRAINING):
                break
        return Run(reports, frozenset(noted - {suspension.KERAS}), models)


def _checksum(model: Path) -> str:
    checksum = hashlib.sha256()
    for file in filter(Path.is_file, sorted(model.rglob("*")) if model.is_dir() else [model]):
        with file.open("rb") as opened:
            checksum.update(hashlib.file_digest(opened, "sha256").digest())
    return checksum.hexdigest()


def _answer(order: Order) -> Answer:
    def give_up(*_: object) -> None:
        raise TimeoutError(f"it made no report in {order.patience_s:g} s")

    signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, order.patience_s)
    job = replace(order.job, report_every=1, retention=replace(order.job.retention, keeps_all=True))
    if isinstance(job, ClassJob):
        job = replace(job, fast=False, compile=False, averaged_at=())
    if job.kind is not CodeKind.PROGRAM:  # a program's hook does this in the program
        os.environ[suspension.NOTES] = str(order.scratch / "imports.txt")
        observe_libraries()
        suspension.suspend_updates()
    has_gpu = gpus.visible_count() and (job.kind is CodeKind.PROGRAM or gpus.usable_count())
    with closing(make_runner(job, Device("cuda:0") if has_gpu else Device())) as runner:
        runs = _Runs(order, runner)
        by_branch = defaultdict(list)
        for leaf, when in searched(order.tree):
            if leaf in order.weights:
                by_branch[tuple(when.items())].append(leaf)
        experiment = Experiment(order.metrics, runs.get)
        for branch, weights in by_branch.items():
            experiment.test(weights, dict(branch))
        signal.setitimer(signal.ITIMER_REAL, 0)
    return Answer(experiment.outcome, not runs.failed_at_once)


def main() -> None:
    """Read the file that is named, and write the answer over it. End if the caller has ended."""
    caller, file = os.dup(0), Path(sys.argv.pop())
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    threading.Thread(target=lambda: (os.read(caller, 1), os._exit(1)), daemon=True).start()
    file.write_bytes(pickle.dumps(_answer(pickle.loads(file.read_bytes()))))
    os._exit(0)  # the user's code may have left a thread running
