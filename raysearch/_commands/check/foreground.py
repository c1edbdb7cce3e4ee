"""Connects the trial of `raysearch check` to the terminal."""

import codecs
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from pathlib import Path

_POLL_S = 0.05


@contextmanager
def showing_output(output: Path, is_program: bool, to_stderr: bool) -> Iterator[None]:
    """Shows what the trial prints, and lets `breakpoint()` read what is typed.

    Code in this process has the terminal as it is. A program has only its `output` file.
    """
    with ExitStack() as stack:
        if to_stderr:
            stack.enter_context(_stdout_to_stderr())
        if is_program:
            stack.enter_context(_following(output))
            stack.enter_context(_debugger_input(output.parents[1] / "typed"))
        yield


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Redirects the descriptor too, to which extensions and child processes write."""
    sys.stdout.flush()
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)


@contextmanager
def _following(output: Path) -> Iterator[None]:
    done = threading.Event()
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")

    def follow() -> None:
        offset, last = 0, False
        while not last:
            last = done.wait(_POLL_S)
            with suppress(OSError), output.open("rb") as file:
                file.seek(offset)
                offset += len(content := file.read())
                print(decoder.decode(content), end="", flush=True)

    thread = threading.Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


@contextmanager
def _debugger_input(pipe: Path) -> Iterator[None]:
    """A program's process group cannot read the terminal, so its debugger reads a pipe."""

    def forward() -> None:
        with suppress(OSError), pipe.open("wb", buffering=0) as debugger:  # waits for a breakpoint
            while typed := os.read(0, 4096):
                debugger.write(typed)

    os.mkfifo(pipe)
    threading.Thread(target=forward, daemon=True).start()
    hook = os.environ.get("PYTHONBREAKPOINT") or "_raysearch_hook.program.set_trace"
    before = dict(os.environ)
    os.environ.update(PYTHONBREAKPOINT=hook, RAYSEARCH_TYPED=str(pipe))
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)
