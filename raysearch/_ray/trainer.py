"""One training run as a plain Ray Train `TorchTrainer`, for a user's own Ray code."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray.train
import ray.train.torch

from .._base.errors import InputError
from .._base.folders import unpack_folder
from .._space.space import Space
from .._study.trial_files import Checkpoint
from .._worker.loop_runner import make_runner
from .._worker.messages import Job, Segment
from .worker import NoRendezvous

_WEIGHTS, _RESUME, _STEP = "weights.safetensors", "resume.safetensors", "step.txt"


def build_trainer(space: Space, options: dict[str, Any]) -> ray.train.torch.TorchTrainer:
    if (scaling := options.get("scaling_config")) and scaling.num_workers != 1:
        raise InputError("This trainer runs on one worker. Set num_workers=1.")
    config = {"job": Job.of(space, needs_metric=False), "params": space.defaults}
    options = options | {"torch_config": NoRendezvous()}
    return ray.train.torch.TorchTrainer(train_once, train_loop_config=config, **options)


def train_once(config: dict[str, Any]) -> None:
    """Reports each of the trainable's reports with its checkpoint, and resumes from one."""
    job: Job = config["job"]
    with suppress(OSError):  # another node may not have the folder
        os.chdir(job.folder)
    start, checkpoint = 0, None
    if latest := ray.train.get_checkpoint():
        with latest.as_directory() as folder:
            if Path(folder, _STEP).exists():
                start = int(Path(folder, _STEP).read_text())
                checkpoint = Checkpoint(
                    *(Path(folder, n).read_bytes() for n in (_WEIGHTS, _RESUME))
                )
    segment = Segment(
        trial="trial",
        params=config["params"],
        seed=job.seed,
        start=start,
        stop=job.steps,
        checkpoint=checkpoint,
    )
    metrics: dict[str, float] = {}
    files: dict[str, bytes] = {}
    for outcome in make_runner(job, ray.train.torch.get_device()).run(segment):
        if outcome.error:
            raise RuntimeError(f"{outcome.error}\n{outcome.output[-4000:]}")
        if report := outcome.report:
            metrics, files = report.metrics | {"step": report.step}, {}
            if saved := outcome.checkpoint:
                files = {_WEIGHTS: saved.weights, _RESUME: saved.resume}
                files |= {_STEP: str(report.step).encode()} if report.resumable else {}
        elif not outcome.files:
            continue
        # Ray keeps only the metrics that come with a checkpoint, so there always is one.
        with tempfile.TemporaryDirectory() as folder:
            unpack_folder(files | {f"files/{n}": c for n, c in outcome.files.items()}, Path(folder))
            ray.train.report(metrics, ray.train.Checkpoint.from_directory(folder))
