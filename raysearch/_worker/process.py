"""A program in a process group of its own, which never outlives its owner."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue

_GRACE_S, _POLL_S = 5, 0.1

# Ray ends a worker with SIGKILL, and its children with it, but not theirs. So the group holds a
# guard, which is nobody's child, and ends the group once the owner's end of a pipe has closed.
_GUARD = f"""
import os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
if not os.fork():
    os.read(0, 1)
    os.killpg(0, signal.SIGTERM)
    time.sleep({_GRACE_S})
    os.killpg(0, signal.SIGKILL)
"""


class ProcessGroup:
    def __init__(self, words: Sequence[str], folder: str, environment: Mapping[str, str]) -> None:
        self._guard = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _GUARD],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        self._guard.wait()
        try:
            self._program = subprocess.Popen(
                words,
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                process_group=self._guard.pid,
            )
        except BaseException:
            self._kill()
            raise
        self._lines: SimpleQueue[tuple[float, str] | None] = SimpleQueue()
        self._closed = False
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def lines(self) -> Iterator[tuple[float, str]]:
        """Each line of either stream, with the time that it came, until the program has ended."""
        while True:
            try:
                if (line := self._lines.get(timeout=_POLL_S)) is None:
                    self._program.wait()
                    return
                yield line
            except Empty:
                if self._closed:  # a process that left the group still holds the pipe
                    return
            if self._program.poll() is not None and not self._closed:
                self.close()  # what it left running would hold the pipe open
                self._reader.join(_GRACE_S)

    @property
    def status(self) -> int | None:
        return self._program.returncode

    def close(self) -> None:
        """SIGTERM first: a launcher such as torchrun passes it on to groups of its own."""
        if not self._closed:
            self._closed = True
            self._signal(signal.SIGTERM)
            with suppress(subprocess.TimeoutExpired):
                self._program.wait(_GRACE_S)
            self._kill()
            self._program.kill()
            self._program.wait()

    def _kill(self) -> None:
        self._signal(signal.SIGKILL)
        assert self._guard.stdin
        self._guard.stdin.close()

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._guard.pid, number)

    def _read(self) -> None:
        assert self._program.stdout
        with self._program.stdout as pipe:
            for line in pipe:
                self._lines.put((time.monotonic(), line.decode(errors="replace")))
        self._lines.put(None)
