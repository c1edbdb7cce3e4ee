"""Follows what a program prints, where its place in the stream does not say enough."""

from __future__ import annotations

import io
import os
import stat
import sys
from typing import Any

from ..observer import Observer, world_size


def observe_printing(observer: Observer) -> None:
    """Start to follow both output streams. The observer calls this before the first update."""
    output, ours = os.fstat(1), os.fstat(observer.stream.descriptor)
    if world_size() > 1:
        copy = "printed"  # the other ranks print to the same pipe, and are no reports
    elif not stat.S_ISREG(output.st_mode) and not os.path.samestat(output, ours):
        copy = "relayed"  # as by `| tee log`, so the text reaches the stream late
    else:
        copy = None
    for stream in {
        id(s): s for s in (sys.__stdout__, sys.__stderr__, sys.stdout, sys.stderr)
    }.values():
        if type(stream) is io.TextIOWrapper and _descriptor_of(stream) in (1, 2):
            _follow(stream, observer, copy)


def _descriptor_of(stream: Any) -> int | None:
    try:
        return stream.fileno()
    except (OSError, ValueError):  # it is closed, or its buffer was detached
        return None


def _follow(stream: Any, observer: Observer, copy: str | None) -> None:
    write = stream.write

    def write_and_tell(text: str) -> int:
        if copy:
            observer.tell(copy, text=text)
        else:
            observer.before_output()
        return write(text)

    stream.reconfigure(write_through=True)  # the program may have wrapped the stream anew
    stream.write = write_and_tell
