"""Receives what the patches and Python's audit events see, and passes it to the trial's stream."""

from __future__ import annotations

import functools
import json
import os
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .guard import Guard, Refused, kind_of_open
from .optimizers.schedule import Imposer
from .optimizers.weights import Optimizers
from .reads import Reads, sort_of
from .stream import Stream
from .writes import Writes

GIVEN = "given.json"
"""The file in the trial's hook folder that holds what the worker tells the hook."""

_WRITING = os.O_WRONLY | os.O_RDWR
_HOW = _WRITING | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_LISTING = ("os.listdir", "os.scandir")
_FILE_EVENTS = {
    "open",
    "os.chdir",
    "os.mkdir",
    "os.rename",
    "os.truncate",
    "os.remove",
    "os.rmdir",
    "shutil.rmtree",
    *_LISTING,
}

active: Observer | None = None
"""The observer of the code that runs now. A worker has none between its functions' turns."""


def harmless(method: Callable[..., None]) -> Callable[..., None]:
    """Keep a method's faults from the training, and its own use of files from being observed."""

    @functools.wraps(method)
    def call(self: Observer, *args: Any, **options: Any) -> None:
        thread = threading.get_ident()
        if thread in self.unobserved:
            return
        self.unobserved.add(thread)
        try:
            method(self, *args, **options)
        except BrokenPipeError:
            pass  # the trial is over, and this process has outlived it
        except Exception:
            self.tell_fault()
        finally:
            self.unobserved.discard(thread)

    return call


class Observer:
    """Watches one run of a trial's code in one process."""

    def __init__(self, folder: str) -> None:
        with open(os.path.join(folder, GIVEN), encoding="utf-8") as file:
            self.given: dict[str, Any] = json.load(file)
        self.folder, self.stream = folder, Stream(folder)
        self.unobserved: set[int] = set()
        """The threads that run our own code at the moment."""
        self.updates = 0
        self.optimizers = Optimizers()
        self.imposer = Imposer(self.given["schedule"]) if self.given.get("schedule") else None
        self.at_first_update: list[Callable[[], None]] = []
        self._guard = Guard(self.given["folder"])
        self._reads = Reads(self.stream.tell)
        self._writes = Writes(self.stream, self.given["watched"])
        self._described = -1
        """The count of updates at which the worker was last told of the weights."""
        self._trainer: int | None = None
        self._is_first_rank: bool | None = self.given["is_first_rank"]
        self._has_optimizer = self._told_fault = False

    @property
    def is_first_rank(self) -> bool:
        """Whether this process speaks for the trial. A rank that it only inherited is none."""
        if self._is_first_rank is not None:
            return self._is_first_rank
        if world_size() > 1:
            return sys.modules["torch.distributed"].get_rank() == 0
        for name in ("RANK", "LOCAL_RANK"):
            if os.environ.get(name) not in (None, self.given["inherited"].get(name)):
                return os.environ[name] in ("0", "-1")
        return True

    @harmless
    def optimizer_built(self, optimizer: Any) -> None:
        if not self._has_optimizer:
            self._has_optimizer = True
            self.stream.ask("optimizer")

    @harmless
    def optimizer_loaded(self, optimizer: Any) -> None:
        if optimizer.state:  # Accelerate gives a new optimiser its own empty state
            self.stream.tell("optimizer_loaded")

    @harmless
    def validation_begins(self, network: Any) -> None:
        if self._is_first_rank and threading.get_ident() == self._trainer:
            self.optimizers.note_validated(network)

    @harmless
    def before_update(self, optimizer: Any = None) -> None:
        """Hold the update back until the worker has the files that were saved since the last."""
        if optimizer is not None:
            self.optimizers.add(optimizer)
        if self._trainer is None:
            self._trainer, self._is_first_rank = threading.get_ident(), self.is_first_rank
            self._reads.training_begins()
            self._describe_weights()
            if self._is_first_rank:
                self.stream.ask("training")
            for action in self.at_first_update:
                action()
        if self._is_first_rank:
            self._writes.close_count(self._describe_weights, self._reads.flush)

    @harmless
    def after_update(self, optimizer: Any = None) -> None:
        self.updates += 1
        self._writes.is_training = True
        if self._is_first_rank:
            self.stream.tell_update()
            if optimizer is not None:
                self.optimizers.note_rates(optimizer)

    @harmless
    def before_output(self) -> None:
        """Note the weights as they are now, since what is about to be said may be their score."""
        self._describe_weights()

    @harmless
    def tell(self, kind: str, **fields: Any) -> None:
        """Send something that the code has logged."""
        if self.is_first_rank:
            self._describe_weights()
            self.stream.tell(kind, **fields)

    @harmless
    def tell_raised(self, error: BaseException, is_of_config: bool = False) -> None:
        """Name the exception that ends the code. The last line printed is often only advice."""
        text = "".join(traceback.format_exception_only(type(error), error))
        if not str(error) and error.__traceback__:  # as that of a bare `assert`
            text += f"in `{traceback.extract_tb(error.__traceback__)[-1].line}`"
        self.stream.tell("raised", error=" ".join(text.split()), is_of_config=is_of_config)

    @harmless
    def report(self, **fields: Any) -> None:
        """Stand still while the worker takes a report that the code has made itself."""
        self._describe_weights()
        self._reads.flush()
        self._writes.flush_open_files()
        self.stream.ask("report", busy=self._writes.busy, **fields)

    def before_write(self, path: str, flags: int = os.O_WRONLY | os.O_TRUNC) -> None:
        """Take a file that is about to be opened so. Raises `Refused` if it is the user's."""
        self._check(path, kind_of_open(flags))
        self._note_change("appending" if flags & os.O_APPEND else "writing", path)

    def within_copy(self, path: Any, real: Any) -> Any:
        """Return the result of `realpath`, unless our link has led it out of the trial's copy."""
        whole, thread = absolute(path), threading.get_ident()
        if not (whole and isinstance(real, str)) or thread in self.unobserved:
            return real
        self.unobserved.add(thread)
        try:
            return self._guard.within_copy(whole, real)
        finally:
            self.unobserved.discard(thread)

    @harmless
    def saved(self, path: str, content: Any) -> None:
        """Take a file that `torch.save` has written, with what it was given."""
        if self.optimizers and self.is_first_rank:
            self.stream.tell("saved", path=path, holds=self.optimizers.are_held_by(content))

    @harmless
    def finish(self) -> None:
        """Hand over what is left, as the code ends."""
        self._reads.flush()
        if self.is_first_rank:
            self._describe_weights()
            self._writes.close_count(self._describe_weights, self._reads.flush, ends=True)
            self.stream.tell("exit")

    def after_fork(self) -> None:
        self.stream.after_fork()
        self.unobserved.intersection_update([threading.get_ident()])
        self._writes.after_fork()
        if self._trainer is not None:  # a data loader must not touch its parent's GPU
            self.optimizers, self._described = Optimizers(), self.updates

    def tell_fault(self) -> None:
        if not self._told_fault:
            self._told_fault = True
            with suppress(OSError):
                self.stream.tell("fault", error=traceback.format_exc())

    def take_audit_event(self, event: str, args: tuple[Any, ...]) -> None:
        spelt = args[0] if isinstance(args[0], str) else None
        if event == "open" and spelt and not args[2] & _WRITING:
            if sort_of(spelt) in self._reads.gathered:
                return
        elif event == "os.chdir":
            self._reads.gathered.clear()
        if threading.get_ident() in self.unobserved:
            return
        if event == "open":
            path = absolute(args[0])
            if path and args[2] & _WRITING:
                if args[2] & _HOW == os.O_RDWR:
                    self._note_read(self._reads.opened_to_update, path)
                self.before_write(path, args[2])
            elif path:
                self._note_read(self._reads.opened, path, spelt)
        elif event in _LISTING:
            path = absolute("." if args[0] is None else args[0])
            if path:
                self._note_read(self._reads.listed, path)
        elif event == "os.rename":
            source, target = absolute(args[0], args[2]), absolute(args[1], args[3])
            if source and target:
                self._check(source, "remove")
                self._check(target, "replace")
                self._note_change("moving", target, source)
        elif event == "os.truncate":
            path = absolute(args[0])
            if path:
                self.before_write(path, os.O_WRONLY)
        elif event in ("os.chdir", "os.mkdir"):
            path = absolute(args[0], *args[2:])
            if path:
                self._check(path, "enter" if event == "os.chdir" else "make")
        else:
            path = absolute(*args[:2])
            if path:
                self._check(path, "remove_tree" if event == "shutil.rmtree" else "remove")
                self._note_change("removing", path)

    def _check(self, path: str, how: str) -> None:
        thread = threading.get_ident()
        if thread in self.unobserved:
            return
        self.unobserved.add(thread)
        try:
            self._guard.before_change(path, how)
        except Refused:
            raise
        except Exception:
            self.tell_fault()
        finally:
            self.unobserved.discard(thread)

    @harmless
    def _note_read(self, note: Callable[..., None], *paths: str | None) -> None:
        note(*paths)

    @harmless
    def _note_change(self, kind: str, path: str, source: str | None = None) -> None:
        if kind != "removing":
            self._reads.wrote(path)
        if self._writes.watches(path) or (source and self._writes.watches(source)):
            self._describe_weights()
            self._writes.note(kind, path, source)

    def _describe_weights(self) -> None:
        """Only the thread that trains may wait for the GPU: it may be capturing a graph."""
        if self._described != self.updates and threading.get_ident() == self._trainer:
            self._described = self.updates
            if self._is_first_rank:
                scheduled = self.imposer.updates if self.imposer else None
                self.stream.tell("weights", scheduled=scheduled, **self.optimizers.describe())
        if self.optimizers.validated and threading.get_ident() == self._trainer:
            self.stream.tell("validated", samples=self.optimizers.take_validated())


def world_size() -> int:
    distributed: Any = sys.modules.get("torch.distributed")
    is_ready = getattr(distributed, "is_initialized", None)
    return distributed.get_world_size() if is_ready and is_ready() else 1


def absolute(path: Any, folder: int | None = None) -> str | None:
    """Return the whole path that a call was given, or None for a descriptor or an open file."""
    try:
        name = os.fsdecode(path)
        if folder is not None and folder >= 0:
            name = os.path.join(os.readlink(f"/proc/self/fd/{folder}"), name)
        return os.path.abspath(name)
    except (TypeError, OSError):
        return None


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event in _FILE_EVENTS and active:
        active.take_audit_event(event, args)
    elif event == "sys.excepthook" and active:
        active.tell_raised(args[2])


def _keep_realpath_within_copy() -> None:
    """Code that resolves its output folder would otherwise write to the user's original."""
    resolve = os.path.realpath

    @functools.wraps(resolve)
    def realpath(filename: Any, **options: Any) -> Any:
        real, observer = resolve(filename, **options), active
        return observer.within_copy(filename, real) if observer else real

    os.path.realpath = realpath


def _after_fork() -> None:
    if active:
        active.after_fork()


@functools.lru_cache(maxsize=None)
def listen() -> None:
    """Have Python tell the active observer of files and forks. Python 3.7 tells of no files."""
    os.register_at_fork(after_in_child=_after_fork)
    _keep_realpath_within_copy()
    if hasattr(sys, "addaudithook"):
        sys.addaudithook(_audit)
