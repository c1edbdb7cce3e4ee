"""The part of live.py that runs tasks as programs, through the real main loop and real files."""

import pickle
import shutil
import tempfile
import time
from contextlib import chdir, closing
from functools import partial
from pathlib import Path

import numpy as np
import torch
from live_studies import Saved
from live_tasks import Classifier, Inpainter, Segmenter, Task
from live_train import EPOCHS

from raysearch._asking import with_parsers
from raysearch._driver.local import LocalBackend
from raysearch._launch import describe_study
from raysearch._session.displays import Displays
from raysearch._session.session import Session
from raysearch._session.workers import Workers
from raysearch._space.loading import load_space
from raysearch._space.space import Space
from raysearch._study.results.study import StudyResults
from raysearch._worker.messages import Device

TASKS = (Classifier, Inpainter, Segmenter)
ROWS = (("branching", 5), ("halving", 10))
"""The last is the unit."""


def space_for(task: type[Task], scheduler: str, trainings: int, seed: int) -> Space:
    params = task.space()
    params |= params.pop("loss")
    return load_space(
        {
            "command": ["python", "train.py", "--task", task.__name__, "--seed", "${seed}"],
            "resume": ["--resume", "${checkpoint}"],
            "metric": "val_error",
            "mode": "min",
            "steps": EPOCHS,
            "budget": {"trainings": trainings},
            "search": {"scheduler": scheduler, "seed": seed, "forkable": [*params]},
            "params": params,
        }
    )


def run_study(space: Space) -> StudyResults:
    workers = Workers(1, lambda job: closing(LocalBackend(job, device=Device(threads=1))))
    space = with_parsers(space)
    folder, manifest = describe_study(space, "tune", "out")
    session = Session(space, folder, manifest, time.monotonic(), workers, Displays)
    return session.run(retry_failed=False, keep_scores=False)


def measure(task: type[Task], scheduler: str, trainings: int, seed: int) -> dict[str, float]:
    """Return the defaults' test error less the winner's, and what the study spent."""
    torch.manual_seed(0)
    data = [tuple(tensor.numpy() for tensor in part) for part in task().data()]
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        Path(f"{task.__name__}.data").write_bytes(pickle.dumps(data))
        shutil.copy(Path(__file__).with_name("live_train.py"), "train.py")
        study = run_study(space_for(task, scheduler, trainings, seed))
    assert study.best and study.baseline
    spent = sum(trial.steps - (trial.forked_at or 0) for trial in study.trials)
    assert spent <= trainings * EPOCHS
    defaults, winner = (trial.metrics["test_error"] for trial in (study.baseline, study.best))
    assert defaults is not None and winner is not None
    return {
        "gain": defaults - winner,
        "steps": spent,
        "forks": sum(trial.parent is not None for trial in study.trials),
        "failed": sum(trial.state == "failed" for trial in study.trials),
    }


def compare(saved: Saved, seeds: range) -> None:
    """Print the table."""
    gains = np.zeros((len(ROWS), len(TASKS), len(seeds)))
    for column, task, row in np.ndindex(gains.shape[::-1]):
        case = TASKS[task], *ROWS[row], seeds[column]
        name = " ".join(map(str, ["program", case[0].__name__, *case[1:]]))
        gains[row, task, column] = saved.get(name, partial(measure, *case))["gain"]
    print(f"{len(seeds)} seeds: branching's gain with 5 trainings over halving's with 10")
    branching, halving = gains / gains[-1].mean(1, keepdims=True)
    shares = branching.mean(1)
    # The unit is measured too, on the same seeds, so its noise counts in a ratio's error.
    errors = (branching - shares[:, None] * halving).std(1, ddof=1) / np.sqrt(len(seeds))
    for each, share, error in zip(TASKS, shares, errors, strict=True):
        print(f"{each.__name__:12}{share:.2f}+-{error:.2f}")
    print(f"{'mean':12}{shares.mean():.2f}+-{np.linalg.norm(errors) / len(TASKS):.2f}")
