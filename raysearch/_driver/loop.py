"""The main loop of a study: send work, take results, and watch the workers."""

import logging
import time
from collections.abc import Callable, Mapping

from .._worker.messages import (
    Beat,
    Cause,
    Completed,
    End,
    Failed,
    Progress,
    Reported,
    Segment,
    StartOver,
)
from .backend import Alive, Backend, Delivered, Event, Lost, Started
from .driver import Driver
from .guards.watchdog import Watchdog
from .slots.pool import SlotPool
from .steering import Steering

log = logging.getLogger("raysearch")

_TICK_S = 0.5
_CLOCK_SAVE_S = 5  # the most time that a kill can leave uncounted
_SAVING_S = 6  # of the 15 that a stop may take

OnTick = Callable[[Mapping[str, int], bool, str], None]
"""Takes the step that each running trial is at, whether any worker has started, and the line that
describes a batch system's queue."""


class MainLoop:
    """The loop that passes segments from the driver to the backend's slots, and results back.

    `on_tick` is called twice a second. `interrupted` says whether Ctrl-C has been pressed.
    """

    def __init__(
        self,
        driver: Driver,
        backend: Backend,
        on_tick: OnTick = lambda steps, started, queue: None,
        interrupted: Callable[[], bool] = lambda: False,
        steering: Steering | None = None,
    ) -> None:
        self._driver, self._backend = driver, backend
        self._on_tick, self._signalled, self._steering = on_tick, interrupted, steering
        self._pool = SlotPool(backend.plan(), backend.start, backend.stop)
        self._watchdog = Watchdog(driver.space.settings.resources.max_silence, driver.space.steps)
        self._running: dict[str, str] = {}
        """The trial of each busy slot."""
        self._beats: dict[str, Beat] = {}
        self._next: Segment | None = None
        """A segment that is waiting for a free slot."""
        self._may_have_work = True
        """Whether anything has happened since the scheduler last had no work."""
        self._ticked_at = 0.0
        self._saving_until: float | None = None

    def run(self, first: Segment) -> None:
        """Run the study to its end, or until it is interrupted or out of time."""
        self._next = first
        self._pool.fill()
        while not self._must_stop():
            self._send_work()
            if not (self._running or self._next or self._apply_requests()):
                break
            for event in self._backend.receive(_TICK_S):
                self._handle(event)
            if time.monotonic() - self._ticked_at >= _TICK_S:
                self._tick()

    def _send_work(self) -> None:
        while not self._interrupted():
            # A backend asks for nodes only for a trial that waits, so one is then chosen early.
            has_use = self._pool.free or not self._running or self._pool.may_grow
            if self._next is None and self._may_have_work and has_use:
                self._next = self._driver.next_segment()
                self._may_have_work = self._next is not None
            if self._next is None or not self._pool.free:
                return
            slot = self._pool.take()
            self._running[slot] = self._next.trial
            self._backend.send(slot, self._next)
            self._next = None

    def _handle(self, event: Event) -> None:
        if event.slot not in self._pool:  # it was closed while this was on its way
            return
        match event:
            case Started(slot, place):
                self._pool.started(slot, place)
            case Alive(slot, beat):
                self._beats[slot] = beat
            case Delivered(slot, result) if slot in self._running:
                self._may_have_work = True
                if isinstance(result, End):
                    self._end(slot, result)
                else:
                    self._record(slot, result)
            case Lost():
                self._lose(event)

    def _record(self, slot: str, result: Progress) -> None:
        if isinstance(result, Reported):
            self._watchdog.note_report()
            if result.usage:
                self._pool.observe(slot, result.usage)
        if not self._driver.record(self._running[slot], result):
            self._driver.end(self._vacate(slot), StartOver())
            self._pool.replace(slot, "its trial starts over")

    def _end(self, slot: str, result: End) -> None:
        trial, failure = self._vacate(slot), result if isinstance(result, Failed) else None
        # A signal that reaches the code itself may make it fail, or end as if it were complete.
        is_short = self._driver.store.trials[trial].step < self._driver.space.steps
        if self._interrupted() and (failure or (isinstance(result, Completed) and is_short)):
            self._driver.requeue(trial)
        elif failure and failure.cause == Cause.OUT_OF_MEMORY and self._pool.make_room(slot):
            log.warning("%s ran out of GPU memory. It resumes with more room.", trial)
            self._driver.requeue(trial)
        elif answer := self._driver.end(trial, result):
            self._running[slot] = trial
            self._backend.send(slot, answer)
            return
        if failure and failure.needs_restart:
            self._pool.replace(slot, failure.error)
        else:
            self._pool.release(slot)

    def _lose(self, event: Lost) -> None:
        if self._interrupted():  # a batch scheduler's SIGTERM reaches the workers too
            if event.slot in self._running:
                self._driver.requeue(self._vacate(event.slot))
            return
        if event.slot in self._running:
            self._driver.lose(self._vacate(event.slot), event.reason, event.with_node)
        self._pool.replace(event.slot, event.reason)

    def _vacate(self, slot: str) -> str:
        """Take a slot's trial off it, and return the trial's name."""
        self._beats.pop(slot, None)
        self._may_have_work = True
        return self._running.pop(slot)

    def _tick(self) -> None:
        before, self._ticked_at = self._ticked_at, time.monotonic()
        device, count = self._pool.devices
        self._driver.clock.add_device_time(
            device, count * (self._ticked_at - before) if before else 0
        )
        if self._interrupted():
            return
        self._apply_requests()
        self._backend.scale(self._running.keys(), trial_waits=self._next is not None)
        plan = self._backend.plan()
        self._pool.fill(plan)
        self._driver.scheduler.slots = max(1, plan.count, self._pool.usable)
        self._driver.clock.save(every_s=_CLOCK_SAVE_S)
        beats = {s: beat for s, beat in self._beats.items() if beat.trial == self._running.get(s)}
        for slot, reason in self._watchdog.look(beats, self._ticked_at).items():
            trial = self._driver.store.trials[self._vacate(slot)]
            self._pool.replace(slot, reason)
            where = f"When it hung, its worker was here:\n{beats.pop(slot).stack}"
            self._driver.store.folder.files(trial).append_output(where)
            self._driver.end(trial.name, Failed(reason))
        steps = {beat.trial: beat.step for beat in beats.values() if beat.trial}
        self._on_tick(steps, self._pool.usable > 0, self._backend.describe_queue())

    def _apply_requests(self) -> bool:
        """Apply requests from other terminals, and say whether there were any."""
        if self._interrupted() or not self._steering:
            return False
        has_applied = self._steering.apply_requests(self._withdraw)
        self._may_have_work |= has_applied
        return has_applied

    def _withdraw(self, trial: str) -> None:
        """Take a trial off its worker at once. The worker goes with it, wherever its code is."""
        if self._next and self._next.trial == trial:
            self._next = None
        for slot in [slot for slot, name in self._running.items() if name == trial]:
            self._vacate(slot)
            self._pool.replace(slot, "its trial was stopped")

    def _interrupted(self) -> bool:
        return self._signalled() or bool(self._steering and self._steering.study_stopped)

    def _must_stop(self) -> bool:
        """After Ctrl-C, trials get a while to save. Code with its own loop cannot be asked to."""
        if not self._interrupted():
            return self._driver.out_of_time
        if self._saving_until is None:
            log.info(
                "Stopping. A second Ctrl-C stops at once." if self._signalled() else "Stopping."
            )
            self._backend.interrupt()
            grace_s = 0 if self._driver.space.kind.has_own_loop else _SAVING_S
            self._saving_until = time.monotonic() + grace_s
        return not self._running or time.monotonic() >= self._saving_until
