"""A slot is one long-lived Ray Train `TorchTrainer`, whose workers serve trial after trial.

This is the one module that talks to Ray Train.
"""

import os
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import ray
import ray.train
import ray.train.torch
import torch
from ray.train.backend import Backend

from .._worker.heartbeat import Heartbeat
from .._worker.loop_runner import make_runner
from .._worker.messages import Job, Outcome, Segment, SlotOrder
from .cluster import NODE_LABEL

# The other workers wait while the first evaluates. A failure ends them all by other means.
_COLLECTIVE_S = 86_400


class NoRendezvous(ray.train.torch.TorchConfig):
    """Torch's rendezvous listens on every interface. One worker needs none, and those of a Ray that
    we started meet in a file."""

    @property
    def backend_cls(self) -> type:
        return Backend


class _Server:
    def __init__(self, order: SlotOrder, mailbox: Any) -> None:
        self._order, self._mailbox = order, mailbox
        self._rank = ray.train.get_context().get_world_rank()
        self._node = ray.get_runtime_context().get_node_id()
        self._device = self._take_device()
        self._parcel = None
        if order.parcel and order.parcel[0] != self._node:
            self._parcel = ray.get(order.parcel[1])
            self._root = self._parcel.unpack(Path(torch.hub.get_dir(), "raysearch", "parcels"))
        job = Job(**self._local(vars(order.job)))
        with suppress(OSError):  # another node need not have a built-in trainable's folder
            os.chdir(job.folder)
        self._heart = Heartbeat(lambda pulse: ray.get(mailbox.beat.remote(order.slot, pulse)))
        self._runner = make_runner(job, self._device, self._heart.on_step, defer=True)
        self._runs_ahead = self._device.type == "cuda" and job.fast and not job.own

    def serve(self) -> None:
        slot, place = self._order.slot, (self._node, os.environ.get("CUDA_VISIBLE_DEVICES", ""))
        myself = ray.get_runtime_context().current_actor
        ray.get(self._mailbox.enrol.remote(slot, self._rank, place, myself))
        if self._rank == 0:
            self._heart.start()
        with ThreadPoolExecutor(1) as courier:
            while taken := ray.get(self._mailbox.take.remote(slot, self._rank)):
                segment: Segment = ray.get(taken[0])
                span = f"from step {segment.start} to {segment.stop}"
                print(f"{slot}: {segment.trial} {span}", flush=True)
                _show_as(f"{slot} {segment.trial}")
                segment = replace(segment, params=self._local(segment.params))
                self._heart.begin(segment.trial, segment.start)
                self._send(self._runner.run(segment), segment, courier)
                self._heart.begin(None)

    def _send(
        self, outcomes: Iterator[Outcome], segment: Segment, courier: ThreadPoolExecutor
    ) -> None:
        """A GPU trains on while a report is encoded, sent and written, up to the next one."""
        under_way: Future[None] | None = None
        spoilt = False
        for outcome in outcomes:
            # After an error on one worker, the others may be waiting for it in a collective.
            stranded = self._order.plan.workers > 1 and not outcome.diverged
            spoilt = bool(outcome.error) and (stranded or outcome.spoils)
            if under_way:
                under_way.result()
            if self._rank == 0 or spoilt:
                under_way = courier.submit(self._hand_in, outcome, segment, spoilt)
                if not self._runs_ahead:
                    under_way.result()
        if under_way:
            under_way.result()
        if spoilt:
            raise RuntimeError("This slot cannot go on after its trial's error.")

    def _hand_in(self, outcome: Outcome, segment: Segment, spoilt: bool) -> None:
        sent = [ray.put(outcome.finished())]
        reply = {"done": outcome.closes(segment), "outcome": sent, "spoilt": spoilt}
        ray.get(self._mailbox.hand_in.remote(self._order.slot, reply))

    def _take_device(self) -> torch.device:
        order, plan = self._order, self._order.plan
        torch.set_num_threads(plan.threads)
        if order.guest_at:  # Ray gave it no GPU, and CUDA has not yet looked for any
            os.environ["CUDA_VISIBLE_DEVICES"], device = order.guest_at[1], torch.device("cuda", 0)
        else:
            device = ray.train.torch.get_device() if plan.gpus else torch.device("cpu")
        if device.type == "cuda":
            torch.cuda.set_device(device)
        if plan.workers > 1 and order.on_loopback:
            torch.distributed.init_process_group(
                "nccl" if plan.gpus else "gloo",
                (order.scratch / f"{order.slot}.rendezvous").as_uri(),
                timedelta(seconds=_COLLECTIVE_S),
                plan.workers,
                self._rank,
            )
        return device

    def _local(self, value: Any) -> Any:
        return self._parcel.relocate(value, self._root) if self._parcel else value


def serve(config: dict[str, Any]) -> None:
    """The training function of every slot."""
    _Server(config["order"], config["mailbox"]).serve()


def _show_as(name: str) -> None:
    """Name this worker in the dashboard and `ps`. Ray titles a process by its actor's class."""
    for actor in ray._private.worker.global_worker.actors.values():
        type(actor).__name__ = name


def fit_slot(order: SlotOrder, mailbox: Any) -> None:
    """Blocks for as long as the slot lives, and raises if a worker dies."""
    plan, where = order.plan, None
    resources = {"CPU": plan.cpus} | ({"GPU": plan.gpus} if plan.gpus else {})
    if order.guest_at:
        resources, where = {"CPU": 0, "memory": 1}, {NODE_LABEL: order.guest_at[0]}
    elif order.excluded:
        where = {NODE_LABEL: f"!in({','.join(order.excluded)})"}
    meets = plan.workers > 1 and not order.on_loopback
    ray.train.torch.TorchTrainer(
        serve,
        train_loop_config={"order": order, "mailbox": mailbox},
        torch_config=ray.train.torch.TorchConfig(timeout_s=_COLLECTIVE_S)
        if meets
        else NoRendezvous(),
        scaling_config=ray.train.ScalingConfig(
            num_workers=plan.workers,
            use_gpu="GPU" in resources,
            resources_per_worker=resources,
            label_selector=where,
        ),
        run_config=ray.train.RunConfig(name=order.slot, storage_path=str(order.scratch / "train")),
    ).fit()
