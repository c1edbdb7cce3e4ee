"""A warm worker, which serves its slot's segments until it is killed."""

import os
import tempfile
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray

from .._base import gpus
from .._base.environment import cache_folder
from .._base.garbage import collect_as_usual
from .._driver.backend import Alive, Delivered, Place, Started
from .._space.code_kind import CodeKind
from .._worker.heartbeat import Heartbeat
from .._worker.job import ClassJob
from .._worker.messages import Beat, Cause, Device, Failed, Reported, Result, Segment
from .._worker.runners import make_runner
from .._worker.workdir.pinned_code import pin_code
from .compat import gpu_variable, show_worker_as
from .orders import SlotOrder, message
from .transfer import Mirror


def take_device(order: SlotOrder, rank: int = 0) -> Device:
    """Set this process's devices. Nothing may touch CUDA before this."""
    os.environ.update(order.device_variables)
    os.environ["OMP_NUM_THREADS"] = str(order.plan.threads)
    # Importing torch may have set this in the driver, to a folder that is lost at each reboot.
    if "torchinductor_" in os.environ.get("TORCHINDUCTOR_CACHE_DIR", "torchinductor_"):
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(cache_folder() / "compiled")
    name, is_program = "cpu", order.job.kind is CodeKind.PROGRAM
    if order.plan.gpus and (is_program or gpus.usable_count()):
        visible = os.environ.get(gpu_variable(), "").split(",")
        own = [visible.index(gpu) for gpu in map(str, ray.get_gpu_ids()) if gpu in visible]
        name = f"cuda:{own[0] if own else 0}"
    return Device(name, order.plan.threads, rank, order.plan.workers)


def place_of(order: SlotOrder, node: str) -> Place:
    """Return the place of the calling worker, by Ray's own names for its GPUs."""
    return order.beside or Place(node, ",".join(map(str, ray.get_gpu_ids())))


class Worker:
    """A process of a slot. It takes segments from the mailbox, trains them and posts results."""

    def __init__(self, order: SlotOrder, device: Device) -> None:
        self._order, self._mailbox, self._rank = order, order.mailbox, device.rank
        self._node = ray.get_runtime_context().get_node_id()
        self._mirror: Mirror | None = None
        self._working_dir = None
        if self._node != order.driver_node:
            self._working_dir = ray.get(order.working_dir[0])
            self._root = self._working_dir.unpack(cache_folder() / "working_dirs")
            self._mirror = Mirror(Path(tempfile.mkdtemp(prefix="raysearch-")) / "trials")
        paths = {name: getattr(order.job, name) for name in ("trainable", "folder")}
        job = replace(order.job, **self._relocated(paths))
        with suppress(OSError):  # another node need not have a built-in trainable's folder
            os.chdir(job.folder)
        if isinstance(job, ClassJob):
            pin_code(job.sources)
        self._heartbeat = Heartbeat(self._beat)
        # A GPU trains on while a report is being written, up to the next report.
        self._runs_ahead = device.name != "cpu" and isinstance(job, ClassJob) and job.fast
        self._runner = make_runner(job, device, self._heartbeat.on_step, self._runs_ahead)

    def serve(self) -> None:
        """Run one segment after another. It never returns: the driver kills the actor."""
        slot, place = self._order.slot, place_of(self._order, self._node)
        ray.get(self._mailbox.post.remote(message(Started(slot, place))))
        collect_as_usual()
        if self._rank == 0:
            self._heartbeat.start()
        with ThreadPoolExecutor(1) as sender:
            while True:
                segment, shipment = ray.get(ray.get(self._mailbox.take.remote(slot, self._rank))[0])
                print(
                    f"{slot}: {segment.trial} from step {segment.start} to {segment.stop}",
                    flush=True,
                )
                show_worker_as(f"{slot} {segment.trial}")
                if self._mirror:
                    segment = self._mirror.begin(segment, shipment)
                self._heartbeat.begin(segment.trial, segment.start)
                self._run(replace(segment, params=self._relocated(segment.params)), sender)
                self._heartbeat.begin(None)

    def _run(self, segment: Segment, sender: ThreadPoolExecutor) -> None:
        sending: Future[None] | None = None
        self._list_in_dashboard(segment)
        for result in self._runner.run(segment):
            # After an error on one worker, the others may be waiting for it in a collective.
            strands_others = isinstance(result, Failed) and result.cause != Cause.DIVERGED
            if isinstance(result, Failed) and strands_others and self._order.plan.workers > 1:
                result = replace(result, needs_restart=True)
            if sending:
                sending.result()
            if self._rank == 0 or strands_others:
                sending = sender.submit(self._deliver, result, segment)
                if not self._runs_ahead:
                    sending.result()
            elif self._mirror:
                self._mirror.release_after(result)
        if sending:
            sending.result()

    def _deliver(self, result: Result, segment: Segment) -> None:
        if isinstance(result, Reported):
            try:
                result = result.written()
            except OSError as error:
                result = Failed(f"{type(error).__name__}: {error}", needs_restart=True)
        shipment = self._mirror.pack_result(result) if self._mirror else None
        delivery = message(Delivered(self._order.slot, result), shipment)
        ray.get(self._mailbox.deliver.remote(self._order.slot, delivery))
        if isinstance(result, Reported) and result.report.step < segment.stop:
            self._list_in_dashboard(segment)

    def _list_in_dashboard(self, segment: Segment) -> None:
        if self._rank == 0:
            name = f"{segment.trial} on {self._order.slot}"
            self._mailbox.training.options(name=name).remote(self._order.slot)

    def _beat(self, beat: Beat) -> bool:
        printed = self._mirror.new_output() if self._mirror else None
        slot = self._order.slot
        return ray.get(self._mailbox.beat.remote(slot, message(Alive(slot, beat), printed)))

    def _relocated(self, value: Any) -> Any:
        """Point the driver's paths in a value at their copies on this node."""
        return self._working_dir.relocate(value, self._root) if self._working_dir else value
