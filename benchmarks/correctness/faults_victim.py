"""Runs a study, kills its processes at chosen moments, and starts it again.

Only the driver that it started, and that driver's descendants, are ever signalled: one at a time,
through psutil, which refuses a process whose id has since gone to another.
"""

import os
import random
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import psutil
from faults_part import REPORT_EVERY, Part

_INTERVAL_S = 0.3
"""How long a witness sleeps between two reports."""
_PATIENCE_S = 300


class Victim:
    def __init__(self, part: Part, rng: random.Random) -> None:
        self._part, self._rng = part, rng
        self._losses: Counter[tuple[str, int]] = Counter()
        self._began, self._start_up_s = time.time(), 5.0
        self._start()

    def kill(self, whom: str, when: str) -> None:
        """Kill a process at that moment, and record it. Do nothing if the moment does not come."""
        if when == "starting":  # only for a driver that has just been started
            time.sleep(self._rng.uniform(0, self._start_up_s))
        elif when != "closing":
            self.wait_for_steps(len(self._part.steps_begun()) + 1)
        if whom != "driver":  # the third loss with no new report fails a trial, as it should
            self._wait(lambda: all(self._losses[each] < 2 for each in self._running()), 0.1)
        if self.has_ended():
            return
        running, family = self._running(), self._family()
        if not (found := self._find(whom, when, family)) or self.has_ended():
            return
        victim, trial = found
        try:
            victim.kill()
        except psutil.NoSuchProcess:
            return
        kill: dict[str, Any] = {"whom": whom, "when": when, "trial": trial}
        if whom == "driver":
            kill |= self._see_off(family)
        else:
            self._losses.update(running | self._running())
            _wait_until_gone([victim])
        self._part.kills.append(kill)
        self._part.check_record()
        if whom == "driver":
            self._start()

    def has_ended(self) -> bool:
        return self._driver.poll() is not None

    def has_forks_to_make(self) -> bool:
        if not (plan := self._part.notes().get("generation")):
            return False
        return len(self._part.records()) < plan["first"] + len(plan["forks"])

    def wait_for_steps(self, count: int) -> None:
        self._wait(lambda: len(self._part.steps_begun()) >= count, 0.1)

    def finish(self) -> None:
        self._wait(lambda: False, 0.2)
        self._part.check_record()
        if status := self._driver.wait():
            raise SystemExit(
                f"The study ended with status {status}: see {self._part.folder / 'output.txt'}. "
                "The same command continues it."
            )
        self._part.status = status
        self._part.save()

    def close(self) -> None:
        if not self.has_ended():
            self._driver.kill()

    def _start(self) -> None:
        part = self._part
        if steps := [step for step in part.steps_begun() if step.time > self._began]:
            self._start_up_s = steps[0].time - self._began
        self._began = time.time()
        self._losses.clear()
        with (part.folder / "output.txt").open("a") as output:
            self._driver = psutil.Popen(
                [sys.executable, "-m", "raysearch", "tune", part.space, "--out", part.study],
                cwd=part.space.parent,
                env=os.environ | {"WITNESS_STEP_S": str(_INTERVAL_S / REPORT_EVERY[part.kind])},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,  # a signal to the study's process group stays in it
            )

    def _find(
        self, whom: str, when: str, family: list[psutil.Process]
    ) -> tuple[psutil.Process, str | None] | None:
        """Wait for the moment. Return the process and, for a worker, the trial that it runs."""
        trial, has_come = "*", True
        if when == "training":
            time.sleep(self._rng.uniform(0, _INTERVAL_S))
        if whom == "worker":
            step = self._part.steps_begun()[-1]
            trial, found = step.trial, [process for process in family if process.pid == step.pid]
        else:
            found = [self._driver] if whom == "driver" else [*filter(_is_mailbox, family)]
        if when == "writing a checkpoint":
            has_come = self._soon(lambda: any(self._part.study.glob(f"trials/{trial}/.staging/*")))
        elif when == "writing the record":  # between its new line and the deletion of old files
            has_come = self._at_change(self._record_size)
        elif when == "making a fork":
            has_come = self.has_forks_to_make() and self._at_change(self._trial_count)
        elif when == "closing":  # the databases and the report are being brought up to date
            self._wait(lambda: bool(self._part.notes().get("finished")), 0.02)
            time.sleep(self._rng.uniform(0, 0.5))
        return (found[0], trial if whom == "worker" else None) if found and has_come else None

    def _see_off(self, family: list[psutil.Process]) -> dict[str, Any]:
        """Wait for the end of a killed driver's processes, and say what the kill interrupted."""
        began = time.monotonic()
        self._driver.wait()
        if not _wait_until_gone(family):
            self._part.faults.append("a process outlived the driver by two minutes")
        return {
            "all_gone_s": time.monotonic() - began,
            "half_made": self._trial_count() > len(self._part.records()),
            "among_forks": self.has_forks_to_make(),
        }

    def _running(self) -> set[tuple[str, int]]:
        """Include the trials that wait to resume, since the next free worker takes one at once."""
        return {
            (each.name, each.step)
            for each in self._part.records()
            if each.state == "running" or (each.state == "paused" and each.step < each.target)
        }

    def _record_size(self) -> int:
        return sum(path.stat().st_size for path in self._part.study.glob("trials/*/record.jsonl"))

    def _trial_count(self) -> int:
        return len([*self._part.study.glob("trials/*")])

    def _at_change(self, measure: Callable[[], int]) -> bool:
        before = measure()
        return self._soon(lambda: measure() > before)

    def _soon(self, condition: Callable[[], bool]) -> bool:
        """Watch closely for a moment that lasts milliseconds, and say whether it came."""
        deadline = time.monotonic() + 10 * _INTERVAL_S
        while time.monotonic() < deadline:
            with suppress(FileNotFoundError):
                if condition():
                    return True
            time.sleep(0.0005)
        return False

    def _wait(self, condition: Callable[[], bool], pause_s: float) -> None:
        deadline = time.monotonic() + _PATIENCE_S
        while not self.has_ended() and not condition():
            if time.monotonic() > deadline:
                self._part.faults.append(f"the study got no further in {_PATIENCE_S} s")
                self._part.save()
                raise SystemExit(f"The study in {self._part.folder} seems to hang.")
            time.sleep(pause_s)

    def _family(self) -> list[psutil.Process]:
        with suppress(psutil.NoSuchProcess):
            return self._driver.children(recursive=True)
        return []


def _is_mailbox(process: psutil.Process) -> bool:
    """The mailbox is the actor through which every result passes."""
    with suppress(psutil.NoSuchProcess):
        return process.name().startswith("ray::Mailbox")
    return False


def _wait_until_gone(processes: list[psutil.Process]) -> bool:
    def lives(process: psutil.Process) -> bool:
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        return False

    deadline = time.monotonic() + 120
    while any(map(lives, processes)) and time.monotonic() < deadline:
        time.sleep(0.05)
    return not any(map(lives, processes))
