"""A program in a process group of its own, which never outlives its owner."""

import codecs
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from queue import Empty, Queue

from ..output import OutputFile

_GRACE_S, _POLL_S = 5, 0.05
_CHUNK, _CHUNKS = 2**16, 256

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
    """Starts the program. Both of its output streams go to `output` as they are printed."""

    def __init__(
        self, words: Sequence[str], folder: Path, environment: Mapping[str, str], output: OutputFile
    ) -> None:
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
        self._output, self._closed, self._is_read = output, False, True
        self._error: OSError | None = None
        self._chunks: Queue[tuple[float, str]] = Queue(_CHUNKS)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def printed(self) -> list[tuple[float, str]] | None:
        """Waits a moment, and returns the new output with the times at which it came.

        Returns None once the program has ended and all of its output has been returned.
        """
        if self._error:
            raise self._error
        if self.status is not None:
            self._end_group()  # what it left running would hold the pipe open
        chunks = self._take()
        if chunks or not self._closed:
            return chunks
        self._reader.join(_GRACE_S if self._chunks.empty() else 0)
        return self._take(wait_s=0) or None

    @property
    def status(self) -> int | None:
        """The exit status, or None while the program runs."""
        return self._program.poll()

    def close(self) -> None:
        """Stops the program, and waits for its last words to be written."""
        self._is_read = False
        self._take(wait_s=0)
        self._end_group()
        self._reader.join(_GRACE_S)  # a process that left the group may still hold the pipe

    def _take(self, wait_s: float = _POLL_S) -> list[tuple[float, str]]:
        chunks = []
        with suppress(Empty):
            chunks.append(self._chunks.get(timeout=wait_s if self._reader.is_alive() else 0))
            while len(chunks) < _CHUNKS:
                chunks.append(self._chunks.get_nowait())
        if not chunks and not self._reader.is_alive():
            with suppress(subprocess.TimeoutExpired):
                self._program.wait(wait_s)
        return [chunk for chunk in chunks if chunk[1]]

    def _end_group(self) -> None:
        """SIGTERM comes first: a launcher such as torchrun passes it on to groups of its own."""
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
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        with self._program.stdout as pipe:
            while chunk := os.read(pipe.fileno(), _CHUNK):
                at, text = time.time(), decoder.decode(chunk)
                try:
                    self._output.write(text)
                except OSError as error:
                    self._error = error
                if self._is_read:
                    self._chunks.put((at, text))
        if self._is_read:
            self._chunks.put((time.time(), ""))  # wakes `printed`
