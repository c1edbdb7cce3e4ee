"""The actor through which Tune's short-lived actors reach Train's long-lived workers."""

import asyncio
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import ray

from .._worker.messages import Beat, SlotOrder, SlotStatus

# Keeps housekeeping out of the dashboard's task table, which then lists trials and slots.
_unlisted = ray.method(enable_task_events=False)


@dataclass
class _Box:
    orders: dict[int, asyncio.Queue[Any]] = field(
        default_factory=lambda: defaultdict(asyncio.Queue)
    )
    """By rank."""
    replies: asyncio.Queue[Any] = field(default_factory=asyncio.Queue)
    recorded: asyncio.Event = field(default_factory=asyncio.Event)
    """Of the reply that was passed on last."""
    status: SlotStatus = field(default_factory=SlotStatus)
    workers: list[Any] = field(default_factory=list)


class Mailbox:
    """Each slot has one segment under way at a time. Segments and outcomes pass as object
    references inside a list, which Ray leaves unopened, so no checkpoint is copied through here."""

    def __init__(self, workers: int) -> None:
        self._workers = workers
        self._boxes: dict[str, _Box] = defaultdict(_Box)
        self._stopping = False

    async def open(self, order: SlotOrder) -> None:
        """Run a slot's trainer: here, since the driver could not stop a blocked `fit`."""
        from .worker import fit_slot

        myself = ray.get_runtime_context().current_actor
        reason = "the trainer ended"
        try:
            with ThreadPoolExecutor(1) as thread:
                await asyncio.wrap_future(thread.submit(fit_slot, order, myself))
        except Exception as error:
            reason = str(error)
        await self.close(order.slot, reason)

    @_unlisted
    async def stage(self, slot: str, segment: list[Any] | None) -> None:
        for rank in range(self._workers):
            self._boxes[slot].orders[rank].put_nowait(segment)

    async def advance(self, slot: str) -> dict[str, Any]:
        """The slot's next report. Asking for it shows that the driver has the one before."""
        box = self._boxes[slot]
        box.recorded.set()
        reply, box.recorded = await box.replies.get()
        return reply

    @_unlisted
    async def enrol(self, slot: str, rank: int, place: tuple[str, str], worker: Any) -> None:
        box = self._boxes[slot]
        box.workers.append(worker)
        box.status.nodes.add(place[0])
        if rank == 0:
            box.status.place = place

    @_unlisted
    async def take(self, slot: str, rank: int) -> list[Any] | None:
        """A worker waits for a segment. None: it is to end."""
        return await self._boxes[slot].orders[rank].get()

    @_unlisted
    async def hand_in(self, slot: str, reply: dict[str, Any]) -> None:
        """Within a segment, it returns once the report is on the driver's disk."""
        self._boxes[slot].replies.put_nowait((reply, recorded := asyncio.Event()))
        if not reply["done"]:
            await recorded.wait()

    @_unlisted
    async def close(self, slot: str, reason: str) -> None:
        """Its workers are killed, since one that hangs would never ask for its next order."""
        box = self._boxes[slot]
        box.status.ended, box.status.pulse = box.status.ended or reason, None
        while box.workers:
            ray.kill(box.workers.pop())
        await self.stage(slot, None)
        await self.hand_in(slot, {"done": True, "lost": reason})

    @_unlisted
    async def beat(self, slot: str, pulse: Beat) -> bool:
        """Returns whether the worker is to save and stop."""
        if not (status := self._boxes[slot].status).ended:
            status.pulse = pulse
        return self._stopping

    @_unlisted
    async def stop(self) -> None:
        self._stopping = True

    @_unlisted
    async def statuses(self) -> dict[str, SlotStatus]:
        return {slot: box.status for slot, box in self._boxes.items()}
