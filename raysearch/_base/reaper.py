"""A process that clears up after a command, however the command ends.

This file is also that process's program, so it imports nothing of ours.
"""

import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

_MARK = "RAYSEARCH_SCRATCH"
_ROUNDS, _ROUND_S = 100, 0.05


def marks(scratch: Path) -> dict[str, str]:
    """Return the variables that mark a process, and its descendants, for the reaper to end.

    Without the second, a Ray process would write its title over its environment.
    """
    return {_MARK: str(scratch), "SPT_NOENV": "1"}


@contextmanager
def reaped(scratch: Path, last_command: Sequence[str] = ()) -> Iterator[None]:
    """End the marked processes and delete the folder when the block or this process ends.

    `last_command` is run in between, to end what lies on other machines.
    """
    reaper = subprocess.Popen(
        [sys.executable, "-I", "-S", __file__, str(scratch), str(os.getpid()), *last_command],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        yield
    finally:
        _reap(scratch, last_command)
        reaper.kill()
        reaper.wait()


def _reap(scratch: Path, last_command: Sequence[str]) -> None:
    for _ in range(_ROUNDS):  # a dying Ray may still be starting workers
        if not (found := _marked(scratch)):
            break
        for pid in found:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(_ROUND_S)
    if last_command:
        subprocess.run(last_command, stdin=subprocess.DEVNULL, capture_output=True)
    shutil.rmtree(scratch, ignore_errors=True)


def _marked(scratch: Path) -> list[int]:
    mark, found = os.fsencode(f"{_MARK}={scratch}"), []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if mark in (process / "environ").read_bytes().split(b"\0"):
                found.append(int(process.name))
    return found


if __name__ == "__main__":
    for number in (
        signal.SIGINT,
        signal.SIGTERM,
    ):  # a batch scheduler signals a job's every process
        signal.signal(number, signal.SIG_IGN)
    while os.getppid() == int(sys.argv[2]):
        time.sleep(0.2)
    _reap(Path(sys.argv[1]), sys.argv[3:])
