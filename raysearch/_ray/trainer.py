"""One training run as a plain Ray Train `TorchTrainer`, for a user's own Ray code."""

import os
import tempfile
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray.train
import ray.train.torch

from .._asking import with_parsers
from .._base.errors import InputError
from .._base.files import remove
from .._space.code_kind import CodeKind
from .._space.space import Space
from .._study.trial_files import Checkpoint
from .._worker.job import Job
from .._worker.messages import Completed, Device, Failed, Reported, Runner, Segment
from .._worker.runners import make_runner
from .train_slot import NoRendezvous

_WEIGHTS, _RESUME, _STEP = "weights.safetensors", "resume.safetensors", "step.txt"
_FOLDER = "checkpoint"


def build_trainer(space: Space, options: dict[str, Any]) -> ray.train.torch.TorchTrainer:
    if (scaling := options.get("scaling_config")) and scaling.num_workers != 1:
        raise InputError("This trainer runs on one worker. Set num_workers=1.")
    if space.kind is CodeKind.OBJECTIVE:
        raise InputError("An Optuna objective cannot run in a trainer. Use `raysearch train`.")
    job = Job.of(with_parsers(space), needs_metric=False)
    config = {"job": job, "params": space.defaults, "recipe": space.recipe}
    options = options | {"torch_config": NoRendezvous()}
    return ray.train.torch.TorchTrainer(train_once, train_loop_config=config, **options)


def train_once(config: dict[str, Any]) -> None:
    """Reports each of the trainable's reports with its checkpoint, and resumes from one."""
    job: Job = config["job"]
    with suppress(OSError):  # another node may not have the folder
        os.chdir(job.folder)
    with tempfile.TemporaryDirectory() as scratch:
        segment = Segment(
            trial="trial",
            params=config["params"],
            seed=job.seed,
            stop=job.steps,
            folder=Path(scratch, "trials", "trial"),
        )
        if latest := ray.train.get_checkpoint():
            segment = _resumed(segment, Path(latest.to_directory(segment.files.stage(""))))
        segment.folder.mkdir(parents=True, exist_ok=True)
        with closing(make_runner(job, Device(str(ray.train.torch.get_device())))) as runner:
            while (stage := segment.following(config["recipe"])).stop < job.steps:
                _report_all(runner, stage)
                reported = (segment.folder / "reported").rename(segment.files.stage(""))
                if (segment := _resumed(segment, reported)).start != stage.stop:
                    raise RuntimeError(f"The recipe needs a checkpoint at step {stage.stop}.")
            _report_all(runner, stage)


def _resumed(segment: Segment, folder: Path) -> Segment:
    """Start from a checkpoint that was reported, if it holds all that resuming takes."""
    if not (folder / _STEP).exists():
        return segment
    weights = folder / (_FOLDER if (folder / _FOLDER).exists() else _WEIGHTS)
    start = int((folder / _STEP).read_text())
    return replace(segment, start=start, checkpoint=Checkpoint(weights, folder / _RESUME))


def _report_all(runner: Runner, segment: Segment) -> None:
    """Ray keeps only the metrics that come with a checkpoint, so there always is one."""
    metrics: dict[str, float] = {}
    folder = segment.folder / "reported"
    report = ray.train.report  # a function's trial replaces it
    for result in runner.run(segment):
        if isinstance(result, Failed):
            raise RuntimeError("\n".join([result.error, *segment.files.last_lines(40)]))
        if isinstance(result, Reported):
            metrics = result.report.metrics | {"step": result.report.step}
            remove(folder)
            folder.mkdir()
            parts = result.checkpoint.parts if result.checkpoint else []
            for part, name in zip(parts, (_WEIGHTS, _RESUME), strict=False):
                part.rename(folder / (_FOLDER if part.is_dir() else name))
            if (folder / _RESUME).exists():
                (folder / _STEP).write_text(str(result.report.step))
        elif isinstance(result, Completed) and segment.files.saved.exists():
            segment.files.saved.rename(folder / "files")
        else:
            continue
        report(metrics, ray.train.Checkpoint.from_directory(folder))
