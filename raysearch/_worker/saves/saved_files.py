"""Follows the files that the code saves, and copies one before the code can overwrite it."""

import fcntl
import signal
import time
import uuid
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath

from ..clock import Clock, Moment
from ..events import Event, waits
from ..workdir.live_files import Stamp, copy_file, stamp_of
from ..workdir.working_folder import WorkingFolder
from .kinds import Kind, kind_of
from .older_weights import OlderWeights
from .save import ModelFiles, Save
from .weights import Samples, ScoredWeights, samples_in

_FINDING_SHARE, _SHOWING_SHARE, _SHOWING_S = 0.1, 0.01, 0.5
"""The shares of the time that may go into looking through the folder, and the least pause."""
_HYDRAS_RECORD = ".hydra"
"""The folder in which Hydra notes the config of a run."""
_POINTER_BYTES = 4096
"""A file so small is kept with a model though it is none: a resumed program may look for it."""


class SavedFiles:
    """The versions of the files that one run has written, as the hook tells of them."""

    def __init__(self, folder: WorkingFolder, clock: Clock, models: ModelFiles) -> None:
        self._folder, self._clock, self.models = folder, clock, models
        self.is_wanted = True
        """False once the code names its models itself."""
        self.samples: Samples = []
        """Those of the weights at the present count of updates."""
        self.whole: list[Save] = []
        """The versions that have been examined, oldest first."""
        self.unfinished: list[Save] = []
        self.first_saved: dict[str, int] = {}
        """For each name, the place in the stream at which it was first saved."""
        self.read_back: list[tuple[Moment, Save]] = []
        """When the code read a file that it had saved."""
        self._latest: dict[str, Save] = {}
        self._stamps: dict[str, Stamp] = {}
        """Each file as it stood when it was last looked at."""
        self._logs: set[str] = set()
        self._older = OlderWeights()
        self._next_look = 0.0

    def begin(self) -> None:
        """Note what lies in the folder before the code starts."""
        self._stamps = self._folder.written()

    def has_written(self, path: str) -> bool:
        return path in self._latest or path in self._logs

    def take(self, event: Event) -> None:
        path = event.get("path", "")
        match event["kind"] if self.is_wanted else None:
            case "appending" | "grew":
                self._note_log(path)
            case "writing":
                self._logs.discard(path)
                self._before_change(path, event)
                if waits(event):  # what stands there now is not this save
                    with suppress(OSError):
                        self._stamps[path] = stamp_of(Path(path).stat())
                self._add(path)
            case "removing":
                self._before_change(path, event)
            case "moving":
                self._move(event["source"], path, event)
            case "saved" if path in self._latest:
                self._latest[path].holds = event["holds"]
            case "read" if path in self._latest:
                self.read_back.append((self._clock.now, self._latest[path]))
                self.models.note_read(self._latest[path], self._clock.now)
            case "training" if not self._clock.updates:
                self._forget_untrained()
            case "count_closed" | "report" if self._clock.updates:
                self._hold_present_count(event)

    def collect(self, followed: int, ended: bool, scored: Mapping[Moment, ScoredWeights]) -> bool:
        """Take in the saves that have become whole, and return whether there were any.

        With no updates, one is whole once it is closed, or the stream has `followed` it with a
        report. `scored` has the weights that an older model may be known by.
        """
        if ended and self.is_wanted:
            self._find_untold(update=None, is_whole=True)
        for save in self.unfinished if ended or not self._clock.has_optimizer else ():
            if ended or save.at.order < followed or self._is_written(save):
                self._examine(save)
        whole = [save for save in self.unfinished if save.is_examined and not save.is_gone]
        self.unfinished = [s for s in self.unfinished if not (s.is_examined or s.is_gone)]
        self._older.place(whole, scored)
        for save in whole:
            self.first_saved.setdefault(str(save.name), save.at.order)
        if whole:
            self.whole = sorted([*self.whole, *whole], key=lambda save: save.at.order)
            self.models.add(whole)
        return bool(whole)

    def look(self, finds_saves: bool) -> None:
        """Show the trial's files in the study and, if asked, find saves that the hook has not seen.

        It rests between two looks.
        """
        if (began := time.monotonic()) >= self._next_look:
            used_s = time.thread_time()
            self._folder.sync()
            if finds_saves and self.is_wanted:
                self._hold_if_any_model(self._find_untold(update=None))
            if finds_saves:  # a busy machine must not make it miss one
                self._next_look = began + (time.thread_time() - used_s) / _FINDING_SHARE
            else:
                rest_s = (time.monotonic() - began) / _SHOWING_SHARE
                self._next_look = began + max(rest_s, _SHOWING_S)

    @contextmanager
    def of_another_command(self) -> Iterator[None]:
        """What is written within the block is no save of this code's."""
        before = self._folder.written()
        yield
        self._stamps |= dict(self._folder.written().items() - before.items())

    def hold(self, save: Save) -> bool:
        """Copy the file, unless that has been done. Return whether there is a copy."""
        if not (save.copy or save.is_gone):
            save.is_gone = True
            with suppress(FileNotFoundError):
                if self.is_in_place(save):
                    copy_file(save.path, copy := self._folder.scratch / uuid.uuid4().hex)
                    save.copy, save.is_gone = copy, False
        return not save.is_gone

    def is_in_place(self, save: Save) -> bool:
        """Return whether the code's own file still holds this version."""
        with suppress(OSError):
            return save.stamp == stamp_of(save.path.stat())
        return False

    def is_saving_again(self) -> bool:
        """Return whether the code has begun to save again a file of its latest saving."""
        latest = self.models.savings(self.whole)[-1:]
        families = {save.family for saving in latest for save in self.models.among(saving)}
        return any(save.family in families and not save.is_gone for save in self.unfinished)

    def named(self, path: Path) -> list[Save]:
        """Return copies of the files of a checkpoint that the code itself has named."""
        saves, root = [], self._folder.name_of(str(path)) or PurePath(path.name)
        for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
            if file.is_file():
                save = Save(file, root / file.relative_to(path), self._clock.now, named_as=root)
                save.kind, save.stamp = Kind.NAMED, stamp_of(file.stat())
                saves += [save] if self.hold(save) else []
        return saves

    def _add(self, path: str, like: Save | None = None) -> Save | None:
        if (name := self._folder.name_of(path)) is None:
            return None
        save = self._latest[path] = Save(Path(path), name, like.at if like else self._clock.now)
        save.holds = like.holds if like else None
        self.unfinished.append(save)
        return save

    def _forget(self, save: Save) -> None:
        del self._latest[str(save.path)]
        save.discard()
        save.kind = Kind.NO_MODEL

    def _note_log(self, path: str) -> None:
        """A text file that the user names as the model may have been left open."""
        save = self._latest.get(path)
        if not (save and (save.copy or self.models.named(save.name))):
            self._logs.add(path)
            if save:
                self._forget(save)

    def _before_change(self, path: str, event: Event) -> None:
        """Keep the versions that a change to this file or folder is about to destroy."""
        for save in self._at_or_under(path, event):
            del self._latest[str(save.path)]
            if waits(event) and not self._clock.has_optimizer:
                self._examine(save)
            if waits(event) and save.kind:
                self.hold(save)
            elif not save.copy:
                save.discard()

    def _move(self, source: str, target: str, event: Event) -> None:
        """A save takes its new name, unless it is an older model that is only put aside."""
        self._before_change(target, event)
        moved = self._at_or_under(source, event)
        for save in moved:
            path = target + str(save.path)[len(source) :]
            if save.copy:
                self._stamps[path] = stamp_of(save.copy.stat())
                del self._latest[str(save.path)]
            else:
                self._add(path, like=save)
                self._forget(save)
        if not moved and source not in self._stamps:
            self._add(target)

    def _at_or_under(self, path: str, event: Event) -> list[Save]:
        if path in self._latest:
            return [self._latest[path]]
        if event["kind"] == "writing":
            return []
        return [save for name, save in self._latest.items() if name.startswith(f"{path}/")]

    def _forget_untrained(self) -> None:
        for save in list(self._latest.values()):
            self._forget(save)
        self.whole, self._stamps = [], self._folder.written()

    def _hold_present_count(self, event: Event) -> None:
        """The next update waits until this returns."""
        whole = [s for s in self.unfinished if not (s.is_examined or str(s.path) in event["busy"])]
        for save in whole:
            self._examine(save)
        if event.get("unseen") or any(save.kind for save in whole):
            # If nothing reached the disk since the last update, they are of an earlier count.
            update = self._clock.updates if event.get("wrote") else None
            whole += self._find_untold(update, busy=event["busy"])
            self._folder.sync()
        self._hold_if_any_model(whole)

    def _hold_if_any_model(self, saves: list[Save]) -> None:
        for save in saves:
            self._examine(save)
        if any(save.kind for save in saves):
            for save in (save for save in saves if save.kind or save.size <= _POINTER_BYTES):
                self.hold(save)

    def _find_untold(
        self, update: int | None, is_whole: bool = False, busy: Collection[str] = ()
    ) -> list[Save]:
        """Add the files that were written by C code or another program, oldest first."""
        found = []
        for path, stamp in sorted(self._folder.written().items(), key=lambda item: item[1][1]):
            told = self._latest.get(path)
            is_known = self._stamps.get(path) == stamp or (told and not told.is_examined)
            if is_known or path in self._logs or path in busy:
                continue
            if (is_whole or _is_closed(Path(path)) is not False) and (save := self._add(path)):
                save.is_told, save.at = False, save.at._replace(update=update)
                found.append(save)
        return found

    def _is_written(self, save: Save) -> bool:
        """Return whether the code has finished a write that it was about to begin."""
        with suppress(OSError):
            is_changed = stamp_of(save.path.stat()) != self._stamps.get(str(save.path))
            return is_changed and _is_closed(save.path) is True
        return False

    def _examine(self, save: Save) -> None:
        """Find out what a whole file is."""
        if save.is_examined or save.is_gone:
            return
        save.is_examined = True
        with suppress(OSError):
            save.stamp = self._stamps[str(save.path)] = stamp_of(save.path.stat())
            if self._folder.was_given(save.stamp) or save.path.parent.name == _HYDRAS_RECORD:
                return
            kind = kind_of(save.path, (save.path.parent, self._folder.path))
            if kind and self.samples:
                save.samples = samples_in(save.path, self.samples, is_text=kind == Kind.TEXT)
            if save.samples:
                save.at = save.at._replace(update=self._clock.updates)
            if kind and self.models.named(save.name):
                kind = Kind.NAMED
            elif kind and (save.samples or save.holds):
                kind = Kind.TRAINED_WEIGHTS
            elif save.holds is False:  # it is too small to hold them, and so as good as a note
                kind = min(kind, Kind.TEXT)
            save.kind = kind


def _is_closed(file: Path) -> bool | None:
    """Return whether no process has the file open for writing, or None if that cannot be told."""
    try:
        with file.open("rb") as opened:
            fcntl.fcntl(opened, fcntl.F_SETSIG, signal.SIGURG)  # the default would end this process
            fcntl.fcntl(opened, fcntl.F_SETLEASE, fcntl.F_RDLCK)  # it ends with the descriptor
    except BlockingIOError:
        return False
    except OSError:
        return None
    return True
