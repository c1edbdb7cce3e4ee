"""A program in a process group of its own, which never outlives its owner."""

import codecs
import os
import signal
import subprocess
import sys
import termios
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import Empty, Queue

from ..events import Event, EventStream, waits
from ..output import OutputFile

_GRACE_S, _POLL_S = 5, 0.05
_CHUNKS = 256
_TERMINAL_SIZE = (24, 80)

Piece = str | int | Event
"""Printed text, a number of optimiser updates, or an event."""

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
    """A running program. It prints into `stream`, and that text goes to `output` as it comes."""

    def __init__(
        self,
        words: Sequence[str],
        folder: Path,
        environment: Mapping[str, str],
        output: OutputFile,
        stream: EventStream,
    ) -> None:
        self._guard = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _GUARD],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        self._guard.wait()
        self._terminal, keyboard = _empty_terminal()
        pipe = stream.open_for_writing()
        try:
            self._program = subprocess.Popen(
                words,
                cwd=folder,
                env=environment,
                stdin=keyboard,
                stdout=pipe,
                stderr=subprocess.STDOUT,
                process_group=self._guard.pid,
            )
        except BaseException:
            self._kill()
            raise
        finally:
            os.close(pipe)
            os.close(keyboard)
        self._output, self._stream, self._closed, self._is_read = output, stream, False, True
        self._error: OSError | None = None
        self._chunks: Queue[tuple[float, list[Piece]]] = Queue(_CHUNKS)
        self._pieces: deque[tuple[float, Piece]] = deque()
        self._waiting: Event | None = None
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def take(self) -> list[tuple[float, Piece]] | None:
        """Waits a moment, and returns what is new in the stream, with the times at which it came.

        That ends at the first event at which the program waits. It then stands still until the next
        call. Returns None once the program has ended and all of the stream has been returned.
        """
        if self._error:
            raise self._error
        if self._waiting:
            self._stream.reply(self._waiting)
        self._waiting, taken = None, []
        if self.status is not None:
            self._end_group()  # what it left running would hold the pipe open
        if not self._pieces:
            self._fetch(_POLL_S)
        if self._closed and not self._pieces:
            self._reader.join(_GRACE_S if self._chunks.empty() else 0)
            if not self._fetch(0):
                return None
        while self._pieces and not self._waiting:
            taken.append(self._pieces.popleft())
            self._waiting = (
                piece if isinstance(piece := taken[-1][1], dict) and waits(piece) else None
            )
        return taken

    @property
    def status(self) -> int | None:
        """The exit status, or None while the program runs."""
        return self._program.poll()

    @contextmanager
    def stopped(self) -> Iterator[None]:
        """Within the block, the program stands still."""
        self._signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._signal(signal.SIGCONT)

    def close(self) -> None:
        """Stops the program, and waits for its last words to be written."""
        self._is_read = False
        if not self._closed:
            self._signal(signal.SIGTERM)
        self._fetch(0)
        for piece in [self._waiting, *(piece for _, piece in self._pieces)]:
            if isinstance(piece, dict) and waits(piece):
                self._stream.reply(piece)  # it may handle the signal, and save before it ends
        self._end_group(is_signalled=True)
        self._reader.join(_GRACE_S)  # a process that left the group may still hold the pipe

    def _fetch(self, wait_s: float) -> bool:
        """Takes over what the reader's thread has read. Returns whether there was anything."""
        chunks = []
        with suppress(Empty):
            chunks.append(self._chunks.get(timeout=wait_s if self._reader.is_alive() else 0))
            while len(chunks) < _CHUNKS:
                chunks.append(self._chunks.get_nowait())
        if not chunks and not self._reader.is_alive():
            with suppress(subprocess.TimeoutExpired):
                self._program.wait(wait_s)
        self._pieces.extend((at, piece) for at, pieces in chunks for piece in pieces)
        return bool(self._pieces)

    def _end_group(self, is_signalled: bool = False) -> None:
        """SIGTERM comes first: a launcher such as torchrun passes it on to groups of its own."""
        if not self._closed:
            self._closed = True
            if not is_signalled:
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
        os.close(self._terminal)

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._guard.pid, number)

    def _read(self) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        with suppress(ValueError):  # the stream was closed, though a stray process still holds it
            while (items := self._stream.read()) is not None:
                at = time.time()
                pieces = [decoder.decode(i) if isinstance(i, bytes) else i for i in items]
                try:
                    self._output.write("".join(p for p in pieces if isinstance(p, str)))
                except OSError as error:
                    self._error = error
                if self._is_read:
                    self._chunks.put((at, pieces))
                else:
                    for event in (p for p in pieces if isinstance(p, dict) and waits(p)):
                        self._stream.reply(event)
        if self._is_read:
            self._chunks.put((time.time(), []))  # wakes `take`


def _empty_terminal() -> tuple[int, int]:
    """Returns both ends of a terminal that has a size, and at which a read ends at once.

    Programs ask their input for the size, as `stty size` does. Nobody is there to answer a prompt.
    """
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, _TERMINAL_SIZE)
    modes = termios.tcgetattr(theirs)
    modes[3] &= ~termios.ICANON
    modes[6][termios.VMIN] = modes[6][termios.VTIME] = 0
    termios.tcsetattr(theirs, termios.TCSANOW, modes)
    return ours, theirs
