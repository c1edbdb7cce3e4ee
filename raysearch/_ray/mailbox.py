"""The actor through which the driver and the slots' workers talk. It imports nothing but Ray."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import ray

# Keeps housekeeping out of the dashboard's task table, which then lists trials and slots.
_unlisted = ray.method(enable_task_events=False)


@dataclass
class _Box:
    """The part of the mailbox that belongs to one slot."""

    orders: dict[int, asyncio.Queue[Any]] = field(
        default_factory=lambda: defaultdict(asyncio.Queue)
    )
    """By rank."""
    delivered: asyncio.Event = field(default_factory=asyncio.Event)
    is_interrupted: bool = False


class Mailbox:
    """The actor that queues orders for the workers, and messages for the driver.

    They pass through as pickled bytes or object references, which it never opens.
    """

    def __init__(self) -> None:
        self._boxes: dict[str, _Box] = defaultdict(_Box)
        self._messages: list[Any] = []
        self._has_messages = asyncio.Event()
        self._stored = asyncio.Event()
        """Set once the driver has stored the messages that it has yet to collect."""
        self._being_stored = asyncio.Event()
        """The same, for the messages that it collected last."""
        self._stopping = False

    @_unlisted
    async def send(self, slot: str, workers: int, order: Any) -> None:
        """Queue an order for each of a slot's workers."""
        for rank in range(workers):
            self._boxes[slot].orders[rank].put_nowait(order)

    @_unlisted
    async def take(self, slot: str, rank: int) -> Any:
        """Wait for a worker's next order."""
        return await self._boxes[slot].orders[rank].get()

    @_unlisted
    async def post(self, message: Any) -> None:
        """Pass a message to the driver."""
        self._messages.append(message)
        self._has_messages.set()

    @_unlisted
    async def beat(self, slot: str, message: Any) -> bool:
        """Pass a heartbeat to the driver. Return whether the worker is to save and stop."""
        await self.post(message)
        return self._stopping or self._boxes[slot].is_interrupted

    @_unlisted
    async def deliver(self, slot: str, message: Any) -> None:
        """Pass a result to the driver, and wait until it is on the driver's disk."""
        box, stored = self._boxes[slot], self._stored
        box.delivered.set()
        box.delivered = asyncio.Event()
        await self.post(message)
        await stored.wait()

    async def training(self, slot: str) -> None:
        """Last until the slot's next result, so that the dashboard lists the time up to it."""
        await self._boxes[slot].delivered.wait()

    @_unlisted
    async def collect(self, timeout_s: float) -> list[Any]:
        """Return the new messages. The call also says that those of the last one are stored."""
        self._being_stored.set()
        try:
            await asyncio.wait_for(self._has_messages.wait(), timeout_s)
        except TimeoutError:
            return []
        messages, self._messages = self._messages, []
        self._has_messages.clear()
        self._being_stored, self._stored = self._stored, asyncio.Event()
        return messages

    @_unlisted
    async def interrupt(self, slot: str | None = None) -> None:
        """Ask one slot, or every slot, to save its trial and stop."""
        if slot is None:
            self._stopping = True
        else:
            self._boxes[slot].is_interrupted = True
