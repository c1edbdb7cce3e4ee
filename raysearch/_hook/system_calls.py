"""Shows the guard the changes that Python hears nothing of: those of a shell, or of C code.

A seccomp filter has the kernel hold back each system call that changes a file, and ask a process of
ours, the supervisor, whether it may go on. Reading is not held back. It needs Linux 5.5 and no
privilege. It protects against mistakes, and not against code that means to get round it.
"""

from __future__ import annotations

import ctypes
import errno
import fcntl
import functools
import json
import os
import select
import socket
import struct
import sys
import threading
from contextlib import suppress
from typing import BinaryIO

from .guard import CHANGING, Guard, Refused, kind_of_open

_OPEN = "open"
"""Stands for the kind of change where the flags after the path decide it."""

# Each call's number on x86-64 and on ARM64, and the paths that it changes. For each path: the
# argument that has its folder's descriptor, the argument that has its name, and the kind of change.
_CALLS: dict[str, tuple[int, int | None, list[tuple[int | None, int, str]]]] = {
    "open": (2, None, [(None, 0, _OPEN)]),
    "openat": (257, 56, [(0, 1, _OPEN)]),
    "creat": (85, None, [(None, 0, "overwrite")]),
    "truncate": (76, 45, [(None, 0, "write")]),
    "chmod": (90, None, [(None, 0, "write")]),
    "fchmodat": (268, 53, [(0, 1, "write")]),
    "utimensat": (280, 88, [(0, 1, "write")]),
    "mkdir": (83, None, [(None, 0, "make")]),
    "mkdirat": (258, 34, [(0, 1, "make")]),
    "link": (86, None, [(None, 1, "make")]),
    "linkat": (265, 37, [(2, 3, "make")]),
    "unlink": (87, None, [(None, 0, "remove")]),
    "rmdir": (84, None, [(None, 0, "remove")]),
    "unlinkat": (263, 35, [(0, 1, "remove")]),
    "rename": (82, None, [(None, 0, "remove"), (None, 1, "replace")]),
    "renameat": (264, 38, [(0, 1, "remove"), (2, 3, "replace")]),
    "renameat2": (316, 276, [(0, 1, "remove"), (2, 3, "replace")]),
    "chdir": (80, 49, [(None, 0, "enter")]),
}
# Each machine's column in that table, its name in a filter, and its number for `seccomp`.
_MACHINES = {"x86_64": (0, 0xC000003E, 317), "aarch64": (1, 0xC00000B7, 277)}

_ENTERING = os.O_DIRECTORY | os.O_NOFOLLOW
"""`rm -r` opens a folder so, and then deletes by its descriptor."""

# From linux/filter.h, linux/seccomp.h and linux/prctl.h.
_LOAD, _AND, _IF_EQUAL, _IF_ANY, _RETURN = 0x20, 0x54, 0x15, 0x45, 0x06
_ALLOW, _ASK = 0x7FFF0000, 0x7FC00000
_SET_FILTER, _SPEC_ALLOW, _NEW_LISTENER, _WAIT_KILLABLE = 1, 4, 8, 32
_RECEIVE, _SEND, _CONTINUE = 0xC0502100, 0xC0182101, 1
_SET_FLAGS, _SYNC_WAKE_UP = 0x40082104, 1
_NO_NEW_PRIVS, _SET_PTRACER = 38, 0x59616D61
_QUESTION, _ANSWER = struct.Struct("=QIIiIQ6Q"), struct.Struct("=QqiI")
_AT_FDCWD, _PATH_MAX = -100, 4096
_PATIENCE_S = 5

_libc = ctypes.CDLL(None, use_errno=True)


def hold_back_changes() -> int:
    """Filter this thread, and all threads and processes that it starts, for good.

    Returns the descriptor for the supervisor. Raises `OSError` where the kernel cannot do this.
    """
    if os.uname().machine not in _MACHINES:
        raise OSError(errno.ENOSYS, f"{os.uname().machine} is not supported")
    _, machine, seccomp = _MACHINES[os.uname().machine]
    lines = [
        (_LOAD, 0, 0, 4),
        (_IF_EQUAL, 1, 0, machine),
        (_RETURN, 0, 0, _ALLOW),
        (_LOAD, 0, 0, 0),
    ]
    for number, paths in _calls().items():
        block = [(_RETURN, 0, 0, _ASK)]
        if paths[0][2] == _OPEN:
            block[:0] = [
                (_LOAD, 0, 0, 16 + 8 * (paths[0][1] + 1)),
                (_IF_ANY, 3, 0, CHANGING),
                (_AND, 0, 0, _ENTERING),
                (_IF_EQUAL, 1, 0, _ENTERING),
                (_RETURN, 0, 0, _ALLOW),
            ]
        lines += [(_IF_EQUAL, 0, len(block), number), *block]
    lines.append((_RETURN, 0, 0, _ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in lines))
    program = struct.pack("HP", len(lines), ctypes.addressof(code))

    for flags in (_WAIT_KILLABLE, 0):  # the first is of Linux 5.19
        call = seccomp, _SET_FILTER, flags | _SPEC_ALLOW | _NEW_LISTENER, program
        listener = _libc.syscall(*call)
        if listener < 0 and ctypes.get_errno() == errno.EACCES:
            _prctl(_NO_NEW_PRIVS, 1)
            listener = _libc.syscall(*call)
        if listener >= 0:
            return int(listener)
    raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def let_read_memory(supervisor: int) -> None:
    """Let the supervisor read the paths in this process's calls, where Yama would forbid it."""
    _prctl(_SET_PTRACER, supervisor)


def lend_memory(line: socket.socket) -> None:
    """Serve the supervisor until it ends. Yama lets only an ancestor open a process's memory."""
    with line, suppress(OSError):
        for thread in iter(lambda: line.recv(32), b""):
            try:
                with open(f"/proc/{int(thread)}/mem", "rb", buffering=0) as memory:
                    socket.send_fds(line, [thread], [memory.fileno()])
            except OSError:
                line.send(thread)


class Supervisor:
    """Answers the kernel. It has a process of its own, since C code may call with the GIL held."""

    def __init__(self, guard: Guard, listener: int, line: socket.socket) -> None:
        self._guard, self._listener, self._line = guard, listener, line
        self._calls, self._asking = _calls(), threading.Lock()
        self._spare = threading.Semaphore(0)
        """Counts the threads that wait for a question, less one."""
        self._memory = functools.lru_cache(maxsize=64)(self._open_memory)
        line.settimeout(_PATIENCE_S)

    def serve(self) -> None:
        """Run until no filtered thread is left, or the worker has ended."""
        with suppress(OSError):  # from Linux 6.6, the caller hands its core straight to us
            fcntl.ioctl(self._listener, _SET_FLAGS, _SYNC_WAKE_UP)
        threading.Thread(target=self._receive, daemon=True).start()
        events = select.poll()
        events.register(self._listener, select.POLLHUP)
        events.register(self._line, select.POLLHUP)
        events.poll()

    def _receive(self) -> None:
        """One thread is always free: an answer may wait for a lock whose holder asks next."""
        while True:
            question = bytearray(_QUESTION.size)
            try:
                fcntl.ioctl(self._listener, _RECEIVE, question)
            except (FileNotFoundError, InterruptedError):  # a signal has interrupted the call
                continue
            if not self._spare.acquire(blocking=False):
                threading.Thread(target=self._receive, daemon=True).start()
            with suppress(Exception):  # the call has been let through
                self._answer(question)
            self._spare.release()

    def _answer(self, question: bytearray) -> None:
        key, thread, _, number, _, _, *args = _QUESTION.unpack(question)
        answer = _ANSWER.pack(key, 0, 0, _CONTINUE)
        try:
            for folder, name, how in self._calls[number]:
                how = kind_of_open(args[name + 1]) if how == _OPEN else how
                if args[name]:
                    path = self._text_at(thread, args[name], may_ask=how != "enter")
                    start = _AT_FDCWD if folder is None else ctypes.c_int(args[folder]).value
                    if path:
                        self._guard.before_change(_whole(path, thread, start), how)
        except Refused:
            # SQLite and LMDB take this as a reason to open the file for reading only.
            answer = _ANSWER.pack(key, 0, -errno.EROFS, 0)
        finally:  # a fault of ours lets the call through
            try:
                fcntl.ioctl(self._listener, _SEND, answer)
            except FileNotFoundError:  # the caller has been killed
                pass
            except OSError:  # the kernel is too old to let a call go on
                os._exit(1)

    def _text_at(self, thread: int, address: int, may_ask: bool) -> str:
        with open(f"/proc/{thread}/auxv", "rb", buffering=0) as file:
            memory = self._memory(thread, file.read(), may_ask)
        return os.fsdecode(os.pread(memory.fileno(), _PATH_MAX, address).partition(b"\0")[0])

    def _open_memory(self, thread: int, program: bytes, may_ask: bool) -> BinaryIO:
        """`program` changes at an `exec`. The worker is not asked about a `chdir`: in `Popen`, it
        may be waiting for that very call."""
        try:
            return open(f"/proc/{thread}/mem", "rb", buffering=0)
        except PermissionError:
            if not may_ask:
                raise
        return self.borrow_memory(thread)

    def borrow_memory(self, thread: int) -> BinaryIO:
        with self._asking:
            self._line.send(b"%d" % thread)
            while True:
                answered, descriptors, _, _ = socket.recv_fds(self._line, 32, 1)
                files = [os.fdopen(each, "rb", buffering=0) for each in descriptors]
                if int(answered) == thread:  # or it is the late answer to an earlier question
                    return files[0]


def _whole(path: str, thread: int, start: int) -> str:
    if path.startswith("/"):
        return path
    folder = "cwd" if start == _AT_FDCWD else f"fd/{start}"
    return os.path.join(os.readlink(f"/proc/{thread}/{folder}"), path)


def _calls() -> dict[int, list[tuple[int | None, int, str]]]:
    column = _MACHINES[os.uname().machine][0]
    rows = (((x86, arm)[column], paths) for x86, arm, paths in _CALLS.values())
    return {number: paths for number, paths in rows if number is not None}


def _prctl(option: int, value: int) -> None:
    _libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def supervise() -> None:
    """The supervisor's program. Its arguments are two descriptors, and its input the guard's."""
    listener, line = map(int, sys.argv[-2:])
    Supervisor(Guard(json.load(sys.stdin)), listener, socket.socket(fileno=line)).serve()
