"""A slot is one long-lived Ray Train `TorchTrainer`, whose worker serves trial after trial.

This is the one module that talks to Ray Train.
"""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray
import ray.train
import ray.train.torch
import torch
from ray.train.backend import Backend

from .._own.runner import make_runner
from .messages import Job, Outcome, Segment
from .resources import SlotPlan

_PROGRESS_S = 0.5


class NoRendezvous(ray.train.torch.TorchConfig):
    """Torch's rendezvous listens on every interface, and a single worker needs none."""

    @property
    def backend_cls(self) -> type:
        return Backend


def serve(config: dict[str, Any]) -> None:
    """The training function of every slot."""
    slot, mailbox, job = config["slot"], config["mailbox"], config["job"]
    torch.set_num_threads(config["plan"].threads)
    device = ray.train.torch.get_device() if config["plan"].gpus else torch.device("cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    with suppress(OSError):  # another node may not have the folder
        os.chdir(job.folder)
    told = 0.0

    def on_step(step: int) -> None:
        nonlocal told
        if time.monotonic() - told > _PROGRESS_S:
            told = time.monotonic()
            mailbox.set_step.remote(slot, step)

    runner = make_runner(job, device, on_step)
    outcomes: Iterator[Outcome] = iter(())
    reply = None
    while (order := ray.get(mailbox.exchange.remote(slot, reply))) is not None:
        if order:
            segment: Segment = ray.get(order[0])
            print(
                f"{slot}: {segment.trial} from step {segment.start} to {segment.stop}", flush=True
            )
            _show_as(f"{slot} {segment.trial}")
            outcomes = runner.run(segment)
        outcome = next(outcomes)
        done = outcome.closes(segment)
        spoilt = bool(outcome.error) and not runner.is_sound()
        reply = {"done": done, "outcome": [ray.put(outcome)], "spoilt": spoilt}


def _show_as(name: str) -> None:
    """Name this worker in the dashboard and `ps`. Ray titles a process by its actor's class."""
    for actor in ray._private.worker.global_worker.actors.values():
        type(actor).__name__ = name


def fit_slot(slot: str, plan: SlotPlan, job: Job, mailbox: Any, scratch: Path) -> None:
    """Blocks for as long as the slot lives, and raises if its worker dies."""
    ray.train.torch.TorchTrainer(
        serve,
        train_loop_config={"slot": slot, "mailbox": mailbox, "job": job, "plan": plan},
        torch_config=NoRendezvous(),
        scaling_config=ray.train.ScalingConfig(
            num_workers=1,
            use_gpu=plan.gpus > 0,
            resources_per_worker={"CPU": plan.cpus} | ({"GPU": plan.gpus} if plan.gpus else {}),
        ),
        run_config=ray.train.RunConfig(name=slot, storage_path=str(scratch / "train")),
    ).fit()
