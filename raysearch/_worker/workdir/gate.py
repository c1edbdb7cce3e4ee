"""Starts a trial's code so that the kernel shows the guard each change to a file."""

import json
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from ..._hook import system_calls

T = TypeVar("T")

SWITCH = "RAYSEARCH_NO_SECCOMP"
"""Turns the filter off, for code that needs a setuid program such as `sudo`."""

_SUPERVISOR = """import sys
sys.path.append(sys.argv[1])
from _hook.system_calls import supervise
supervise()"""


class Gate:
    """A thread with the filter of `system_calls.py`, which whatever it starts inherits.

    A filter cannot be taken off, so the worker's own threads never have it.
    """

    def __init__(self) -> None:
        self._thread: ThreadPoolExecutor | None = None
        self._is_decided = bool(os.environ.get(SWITCH))
        self.warning = ""

    def start(self, given: Mapping[str, Any], action: Callable[[], T]) -> T:
        """Calls `action`, which starts the code's thread or process. `given` is for the guard."""
        if not self._is_decided:
            self._is_decided = True
            self._open(given)
        return self._thread.submit(action).result() if self._thread else action()

    def close(self) -> None:
        """The supervisor ends by itself, after the last thread that the code has left running."""
        if self._thread:
            self._thread.shutdown()

    def _open(self, given: Mapping[str, Any]) -> None:
        thread = ThreadPoolExecutor(1, "gate")
        try:
            _supervise(thread.submit(system_calls.hold_back_changes).result(), given)
            thread.submit(os.chmod, given["work"], 0o700).result()  # fails unless it is answered
            self._thread = thread
        except OSError as error:
            thread.shutdown()
            self.warning = (
                f"This system has no seccomp notifications ({error.strerror}), so a shell or a C "
                "library in a trial can change your large files, and those that it names by "
                f"absolute paths. Python and torch cannot. Set {SWITCH}=1 to hide this warning."
            )


def _supervise(listener: int, given: Mapping[str, Any]) -> None:
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    descriptors, package = (listener, theirs.fileno()), Path(system_calls.__file__).parents[1]
    try:
        supervisor = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _SUPERVISOR, package, *map(str, descriptors)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            pass_fds=descriptors,
            start_new_session=True,
        )
    finally:
        os.close(listener)  # so that calls fail, and do not hang, if the supervisor dies
        theirs.close()
    system_calls.let_read_memory(supervisor.pid)

    def attend() -> None:
        system_calls.lend_memory(ours)
        supervisor.wait()

    threading.Thread(target=attend, name="supervisor", daemon=True).start()
    assert supervisor.stdin
    with supervisor.stdin as pipe:
        pipe.write(json.dumps(given).encode())
