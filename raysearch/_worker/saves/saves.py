"""Copies each model file that training code saves, before the code can overwrite it."""

import fcntl
import signal
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path, PurePath

from ..workdir.live_files import Stamp, copy_file, files_under, final_name, stamp_of
from ..workdir.working_folder import WorkingFolder
from .model_names import is_companion, is_model

_LOOK_S = 0.03
_IDLE_SHARE = 10
"""In a large folder, the watcher rests this many times as long as a look takes."""
_SETTLED_S = 0.2
_VERSIONS = 6


@dataclass(eq=False)
class Save:
    """One version of one file."""

    name: PurePath
    """Its path under the trial's `files/`."""
    copy: Path
    began: float
    ended: float
    is_model: bool = True
    """False for a file that only goes with a model."""

    def discard(self) -> None:
        self.copy.unlink(missing_ok=True)


class SaveWatcher:
    """Follows a working folder from a thread, since the code runs on while the driver decides.

    `is_checkpoint` names further files that count as models. Code that runs `in_process` is never
    kept out of a file: it might wait for it with the interpreter's lock held.
    """

    def __init__(
        self, folder: WorkingFolder, is_checkpoint: Callable[[PurePath], bool], in_process: bool
    ) -> None:
        self._folder, self._is_checkpoint, self._in_process = folder, is_checkpoint, in_process
        self._is_sound: Callable[[], bool] | None = None
        self.holds_models = True
        self._seen: dict[PurePath, Stamp] = dict(files_under(folder.files))
        self._began: dict[PurePath, float] = {}
        self._saves: list[Save] = []
        self._started, self._look_s, self._spent_s = time.time(), 0.0, 0.0
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._error: OSError | None = None
        self._thread = threading.Thread(target=self._watch, name="saves", daemon=True)

    def start(self, is_sound: Callable[[], bool]) -> None:
        """`is_sound` says that the code has not died. A writer that dies closes its file too."""
        self._is_sound = is_sound
        self._thread.start()

    @property
    def writing(self) -> bool:
        """Whether a save has begun that is not whole yet."""
        return bool(self._began)

    def take(self) -> list[Save]:
        """Returns the saves since the last call, oldest first."""
        if self._error:
            raise self._error
        with self._lock:  # this waits for a copy that is under way
            saves, self._saves = self._saves, []
        return sorted(saves, key=lambda save: save.ended) if self.holds_models else []

    def look(self, ended: bool = False) -> None:
        """Copies what has been saved. `ended` says that nothing is being written any more."""
        if not self._is_sound:
            return
        with self._lock:
            began = time.thread_time()
            self._folder.sync()
            stamps = dict(files_under(self._folder.files)) if self.holds_models else {}
            self._look_s = time.thread_time() - began
            self._spent_s += self._look_s
            self._began = {name: at for name, at in self._began.items() if name in stamps}
            for name, stamp in stamps.items():
                if self._seen.get(name) != stamp:
                    with suppress(FileNotFoundError):
                        self._consider(name, stamp, ended)

    def look_at_report(self) -> None:
        """Looks while a function stands still, unless it reports so often that this slows it."""
        allowed_s = 1 + 2 * (time.time() - self._started) / _IDLE_SHARE
        if self.holds_models and self._spent_s < allowed_s:
            self.look(ended=True)

    def close(self) -> None:
        self._closed.set()
        if self._thread.is_alive():
            self._thread.join()

    def _watch(self) -> None:
        while not self._closed.wait(max(_LOOK_S, _IDLE_SHARE * self._look_s)):
            try:
                self.look()
            except OSError as error:
                self._error = error
                return

    def _consider(self, name: PurePath, stamp: Stamp, ended: bool) -> None:
        model, changed = is_model(name) or self._is_checkpoint(final_name(name)), stamp[1] / 1e9
        if not (model or is_companion(name)) or not stamp[0] or self._folder.was_given(stamp):
            self._seen[name] = stamp
            return
        began = self._began.setdefault(name, changed)
        file, copy = self._folder.files / name, self._folder.scratch / uuid.uuid4().hex
        with nullcontext() if self._in_process else _writers_kept_out(file) as closed:
            if closed is None:
                closed = time.time() - changed > _SETTLED_S
            if not (closed or ended):
                return
            copy_file(file, copy)
            save = Save(final_name(name), copy, began, changed, model)
            if stamp_of(file.stat()) != stamp or not (self._is_sound and self._is_sound()):
                save.discard()
                return
        self._seen[name] = stamp
        del self._began[name]
        self._saves = thinned([*self._saves, save])


def thinned(saves: list[Save]) -> list[Save]:
    """Of a file that is saved again and again, keeps the first versions and the last."""
    versions: dict[PurePath, list[Save]] = {}
    for save in saves:
        versions.setdefault(save.name, []).append(save)
    surplus = {save for same in versions.values() for save in same[_VERSIONS:-_VERSIONS]}
    for save in surplus:
        save.discard()
    return [save for save in saves if save not in surplus]


@contextmanager
def _writers_kept_out(file: Path) -> Iterator[bool | None]:
    """Yields whether no process has the file open for writing, or None if that cannot be told.

    It takes a lease, under which a writer waits in `open` until the block ends.
    """
    with file.open("rb") as opened:
        closed: bool | None = True
        try:
            fcntl.fcntl(opened, fcntl.F_SETSIG, signal.SIGURG)  # the default would end this process
            fcntl.fcntl(opened, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except BlockingIOError:
            closed = False
        except OSError:
            closed = None
        try:
            yield closed
        finally:
            if closed:
                with suppress(OSError):
                    fcntl.fcntl(opened, fcntl.F_SETLEASE, fcntl.F_UNLCK)
