"""A slot is one long-lived Ray Train `TorchTrainer`, whose worker serves trial after trial.

This is the one module that talks to Ray Train.
"""

import itertools
import os
import threading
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

from .mailbox import Mailbox
from .messages import Job, Outcome, Segment
from .resources import SlotPlan
from .runner import Runner

_PROGRESS_S = 0.5


class _NoRendezvous(ray.train.torch.TorchConfig):
    """Torch's rendezvous listens on every interface, and a single worker needs none."""

    @property
    def backend_cls(self) -> type:
        return Backend


def serve(config: dict[str, Any]) -> None:
    """The training function of every slot."""
    slot, mailbox, job = config["slot"], config["mailbox"], config["job"]
    torch.set_num_threads(config["threads"])
    device = ray.train.torch.get_device() if config["gpu"] else torch.device("cpu")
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

    runner = Runner(job, device, on_step)
    outcomes: Iterator[Outcome] = iter(())
    reply = None
    while (order := ray.get(mailbox.exchange.remote(slot, reply))) is not None:
        if order:
            segment: Segment = ray.get(order[0])
            print(
                f"{slot}: {segment.trial} from step {segment.start} to {segment.stop}", flush=True
            )
            ray._raylet.setproctitle(f"ray::{slot} {segment.trial}")
            outcomes = runner.run(segment)
        outcome = next(outcomes)
        done = outcome.report is None or outcome.report.step == segment.stop
        reply = {"done": done, "outcome": [ray.put(outcome)]}


class Slots:
    def __init__(self, plan: SlotPlan, job: Job, scratch: Path) -> None:
        self._plan, self._job, self._scratch = plan, job, scratch
        self._numbers = itertools.count()
        self._threads: dict[str, threading.Thread] = {}
        self.mailbox_name = f"mailbox-{scratch.name}"
        self.mailbox = Mailbox.options(name=self.mailbox_name).remote()  # type: ignore[attr-defined]
        self.free = [self._open() for _ in range(plan.count)]

    def replace(self, slot: str) -> None:
        self.mailbox.close.remote(slot, "replaced")
        del self._threads[slot]
        self.free.append(self._open())

    def release(self) -> None:
        """Tell every worker to end, and free whoever waits for one."""
        with suppress(ray.exceptions.RayError):
            ray.get([self.mailbox.close.remote(slot, "the study ended") for slot in self._threads])

    def close(self, wait_s: float) -> None:
        self.release()
        deadline = time.monotonic() + wait_s
        for thread in self._threads.values():
            thread.join(max(0.0, deadline - time.monotonic()))
        ray.kill(self.mailbox)

    def _open(self) -> str:
        slot, plan = f"slot-{next(self._numbers)}", self._plan
        trainer = ray.train.torch.TorchTrainer(
            serve,
            train_loop_config={
                "slot": slot,
                "mailbox": self.mailbox,
                "job": self._job,
                "threads": plan.threads,
                "gpu": plan.gpus > 0,
            },
            torch_config=_NoRendezvous(),
            scaling_config=ray.train.ScalingConfig(
                num_workers=1,
                use_gpu=plan.gpus > 0,
                resources_per_worker={"CPU": plan.cpus} | ({"GPU": plan.gpus} if plan.gpus else {}),
            ),
            run_config=ray.train.RunConfig(name=slot, storage_path=str(self._scratch / "train")),
        )

        def fit() -> None:
            try:
                trainer.fit()
            except BaseException as error:
                if ray.is_initialized():
                    self.mailbox.close.remote(slot, str(error))

        self._threads[slot] = threading.Thread(target=fit, name=slot, daemon=True)
        self._threads[slot].start()
        return slot
