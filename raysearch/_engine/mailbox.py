"""The actor through which Tune's short-lived actors reach Train's long-lived workers."""

import asyncio
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ray

from .messages import Job
from .resources import SlotPlan

# Keeps housekeeping out of the dashboard's task table, which then lists trials and slots.
_unlisted = ray.method(enable_task_events=False)


@dataclass
class _Box:
    orders: asyncio.Queue[Any] = field(default_factory=asyncio.Queue)
    replies: asyncio.Queue[Any] = field(default_factory=asyncio.Queue)
    staged: Any = None
    step: int | None = None


class Mailbox:
    """Each slot has one order under way at a time. Segments and outcomes pass as object references
    inside a list, which Ray leaves unopened, so no checkpoint is copied through here."""

    def __init__(self) -> None:
        self._boxes: dict[str, _Box] = defaultdict(_Box)

    async def open(self, slot: str, plan: SlotPlan, job: Job, scratch: Path) -> None:
        """Run a slot's trainer: here, since the driver could not stop a blocked `fit`."""
        from .worker import fit_slot

        myself = ray.get_runtime_context().current_actor
        reason = "the trainer ended"
        try:
            with ThreadPoolExecutor(1) as thread:
                await asyncio.wrap_future(thread.submit(fit_slot, slot, plan, job, myself, scratch))
        except Exception as error:
            reason = str(error)
        await self.close(slot, reason)

    @_unlisted
    async def stage(self, slot: str, segment: list[Any]) -> None:
        self._boxes[slot].staged, self._boxes[slot].step = segment, None

    async def advance(self, slot: str) -> dict[str, Any]:
        """Have the slot train to its next report: of the staged segment, or of the one it is in."""
        box = self._boxes[slot]
        order, box.staged = box.staged or [], None
        box.orders.put_nowait(order)
        return await box.replies.get()

    @_unlisted
    async def exchange(self, slot: str, reply: dict[str, Any] | None) -> list[Any] | None:
        """A worker hands in its last result and waits for the next order. None: it is to end."""
        if reply:
            self._boxes[slot].replies.put_nowait(reply)
        return await self._boxes[slot].orders.get()

    @_unlisted
    async def close(self, slot: str, reason: str) -> None:
        self._boxes[slot].orders.put_nowait(None)
        self._boxes[slot].replies.put_nowait({"done": True, "lost": reason})

    @_unlisted
    async def set_step(self, slot: str, step: int) -> None:
        self._boxes[slot].step = step

    @_unlisted
    async def steps(self) -> dict[str, int]:
        return {slot: box.step for slot, box in self._boxes.items() if box.step is not None}
