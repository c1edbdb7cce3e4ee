"""Follows the files that the code saves, and copies one before the code can overwrite it."""

import fcntl
import signal
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePath

from ..clock import Clock, Moment
from ..events import Event
from ..workdir.live_files import Stamp, copy_file, stamp_of
from ..workdir.working_folder import WorkingFolder
from .kinds import Kind, family_of, kind_of
from .weights import Samples, samples_in, update_held_by

_FINDING_SHARE, _SHOWING_SHARE, _SHOWING_S = 0.1, 0.01, 0.5
"""The shares of the time that may go into looking through the folder, and the least pause."""
_POINTER_BYTES = 4096
"""A file so small is kept with a model though it is none: a resumed program may look for it."""


@dataclass(eq=False)
class Save:
    """One version of one file."""

    path: Path
    name: PurePath
    """Its path under the trial's `files/`."""
    at: Moment
    """When it was saved or, if it was seen to hold older weights, when those were scored."""
    is_told: bool = True
    """False if it was found in the folder, so that its place in the stream is not known."""
    kind: Kind | None = None
    """None until the file is whole, and has been looked at."""
    size: int = 0
    holds: bool | None = None
    """Whether the call that saved it was given the trained weights, if that call was seen."""
    samples: frozenset[int] = frozenset()
    """The optimisers whose weights were found in it."""
    copy: Path | None = None
    is_gone: bool = False

    @property
    def family(self) -> str:
        return family_of(self.name)

    @property
    def content(self) -> Path:
        return self.copy or self.path

    def discard(self) -> None:
        self.is_gone = True
        if self.copy:
            self.copy.unlink(missing_ok=True)


class SavedFiles:
    """The versions of the files that one run has written, as the hook tells of them."""

    def __init__(self, folder: WorkingFolder, clock: Clock) -> None:
        self._folder, self._clock = folder, clock
        self.is_wanted = True
        """False once the code names its models itself."""
        self.is_named: Callable[[PurePath], bool] = lambda name: False
        """Says whether the user's `checkpoint:` names a file."""
        self.samples: Samples = []
        """Those of the weights at the present count of updates."""
        self.scored: dict[int, Samples] = {}
        """Those of the weights at each report, by its count of updates."""
        self.read_back: list[tuple[Moment, Save]] = []
        """When the code read a file that it had saved."""
        self._new: list[Save] = []
        self._latest: dict[str, Save] = {}
        self._stamps: dict[str, Stamp] = {}
        """Each file as it stood when it was last looked at."""
        self._logs: set[str] = set()
        self._opaque: set[str] = set()
        """The families in which no sample was found, as with compressed or averaged weights."""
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
                self._add(path)
            case "removing":
                self._before_change(path, event)
            case "moving":
                self._move(event["source"], path, event)
            case "saved" if path in self._latest:
                self._latest[path].holds = event["holds"]
            case "read" if path in self._latest:
                self.read_back.append((self._clock.now, self._latest[path]))
            case "training" if not self._clock.updates:
                self._forget_untrained()
            case "settled" | "report" if self._clock.updates:
                self._hold_present_count(event)

    def take_new(self) -> list[Save]:
        """Return the versions since the last call, oldest first. Some may not be whole yet."""
        new, self._new = self._new, []
        return new

    def look(self, finds_saves: bool) -> None:
        """Show the trial's files in the study and, if asked, find saves that the hook has not seen.

        It rests between two looks.
        """
        if (began := time.monotonic()) >= self._next_look:
            self._folder.sync()
            if finds_saves and self.is_wanted:
                self._hold_if_any_model(self._untold(is_whole=False))
            share, rest_s = (_FINDING_SHARE, 0) if finds_saves else (_SHOWING_SHARE, _SHOWING_S)
            self._next_look = began + max((time.monotonic() - began) / share, rest_s)

    def finish(self) -> None:
        """Find the files of which the hook has not told, once the code has ended well."""
        for save in self._untold(is_whole=True) if self.is_wanted else ():
            # It may have been written at any count, unless its weights say at which.
            save.at = save.at._replace(update=None)

    def is_whole(self, save: Save) -> bool:
        """Return whether the code has finished a write that it was about to begin."""
        with suppress(OSError):
            is_changed = stamp_of(save.path.stat()) != self._stamps.get(str(save.path))
            return is_changed and _is_closed(save.path) is True
        return False

    def examine(self, save: Save) -> None:
        """Find out what a whole file is."""
        if save.kind is not None:
            return
        save.kind = Kind.NO_MODEL
        with suppress(OSError):
            stamp = stamp_of(save.content.stat())
            if not save.copy:
                self._stamps[str(save.path)] = stamp
            if not (save.is_gone or self._folder.was_given(stamp)):
                save.size, save.kind = stamp[0], self._kind_of(save)

    def hold(self, save: Save) -> bool:
        """Copy the file, unless that has been done. Return whether there is a copy."""
        if not (save.copy or save.is_gone):
            try:
                if self._stamps.get(str(save.path)) != stamp_of(save.path.stat()):
                    raise FileNotFoundError  # it was overwritten by code that the hook cannot see
                copy_file(save.path, copy := self._folder.scratch / uuid.uuid4().hex)
                save.copy = copy
            except FileNotFoundError:
                save.is_gone = True
        return not save.is_gone

    def named(self, path: Path) -> list[Save]:
        """Return the files of a checkpoint that the code itself has named, as they stand now."""
        saves = []
        for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
            if file.is_file():
                name = self._folder.name_of(str(file)) or file.relative_to(path.parent)
                self._stamps[str(file)] = stamp = stamp_of(file.stat())
                saves.append(Save(file, name, self._clock.now, kind=Kind.NAMED, size=stamp[0]))
                self.hold(saves[-1])
        return saves

    def _add(self, path: str, is_told: bool = True) -> Save | None:
        if (name := self._folder.name_of(path)) is None:
            return None
        save = self._latest[path] = Save(Path(path), name, self._clock.now, is_told)
        self._new.append(save)
        return save

    def _note_log(self, path: str) -> None:
        """A text file that the user names as the model may have been left open."""
        save = self._latest.get(path)
        if not (save and (save.copy or self.is_named(save.name))):
            self._logs.add(path)
            if self._latest.pop(path, None) and save:
                save.discard()

    def _before_change(self, path: str, event: Event) -> None:
        """Keep the versions that a change to this file or folder is about to destroy."""
        for save in self._at_or_under(path):
            del self._latest[str(save.path)]
            if "waits" in event and not self._clock.has_optimizer:
                self.examine(save)
            if "waits" in event and save.kind:
                self.hold(save)
            elif not save.copy:
                save.discard()

    def _move(self, source: str, target: str, event: Event) -> None:
        """A file that is moved is a new save, unless it is one of an earlier count put aside."""
        self._before_change(target, event)
        moved = self._at_or_under(source)
        for save in moved:
            path = target + str(save.path)[len(source) :]
            if save.kind is None and (name := self._folder.name_of(path)):
                del self._latest[str(save.path)]
                self._latest[path], save.path, save.name = save, Path(path), name
            elif stamp := self._stamps.get(str(save.path)):
                self._stamps[path] = stamp
        self._before_change(source, event)
        if not moved and source not in self._stamps:
            self._add(target)

    def _at_or_under(self, path: str) -> list[Save]:
        if path in self._latest:
            return [self._latest[path]]
        if Path(path).is_file():
            return []
        return [save for name, save in self._latest.items() if name.startswith(f"{path}/")]

    def _forget_untrained(self) -> None:
        for save in self._latest.values():
            save.discard()
        self._latest, self._stamps = {}, self._folder.written()

    def _hold_present_count(self, event: Event) -> None:
        """The next update waits until this returns."""
        waiting = (save for path, save in self._latest.items() if path not in event["busy"])
        whole = [save for save in waiting if save.kind is None]
        for save in whole:
            self.examine(save)
        if event.get("unseen") or any(save.kind for save in whole):
            found = self._untold(is_whole=False, but=event["busy"])
            for save in found if not event.get("wrote") else ():
                save.at = save.at._replace(update=None)
            whole += found
            self._folder.sync()
        self._hold_if_any_model(whole)

    def _hold_if_any_model(self, saves: list[Save]) -> None:
        for save in saves:
            self.examine(save)
        for save in saves if any(save.kind for save in saves) else ():
            if save.kind or save.size <= _POINTER_BYTES:
                self.hold(save)

    def _untold(self, is_whole: bool, but: list[str] | None = None) -> list[Save]:
        return list(self._changed(self._folder.written(), is_whole, but or []))

    def _changed(self, written: dict[str, Stamp], is_whole: bool, but: list[str]) -> Iterator[Save]:
        for path, stamp in sorted(written.items(), key=lambda item: item[1][1]):
            told = self._latest.get(path)
            is_known = self._stamps.get(path) == stamp or (told and told.kind is None)
            if is_known or path in self._logs or path in but:
                continue
            with suppress(OSError):
                if (is_whole or _is_closed(Path(path)) is not False) and (
                    save := self._add(path, False)
                ):
                    yield save

    def _kind_of(self, save: Save) -> Kind:
        kind = kind_of(save.content, (save.path.parent, self._folder.path))
        if kind and self.is_named(save.name):
            kind = Kind.NAMED
        if not kind or not self.samples:
            return kind
        save.samples = samples_in(save.content, self.samples, is_text=kind == Kind.TEXT)
        if save.samples and save.at.update is None:
            save.at = save.at._replace(update=self._clock.updates)
        if not save.samples and save.family not in self._opaque:
            if update := update_held_by(save.content, self.scored):
                save.at = save.at._replace(update=update)
                return max(kind, Kind.TRAINED_WEIGHTS)
            self._opaque.add(save.family)
        if save.samples or save.holds:
            self._opaque.discard(save.family) if save.samples else None
            return max(kind, Kind.TRAINED_WEIGHTS)
        if kind == Kind.NAMED or save.holds is None:
            return kind
        return Kind.TEXT  # it is too small to hold the weights


def _is_closed(file: Path) -> bool | None:
    """Return whether no process has the file open for writing, or None if that cannot be told."""
    with file.open("rb") as opened:
        try:
            fcntl.fcntl(opened, fcntl.F_SETSIG, signal.SIGURG)  # the default would end this process
            fcntl.fcntl(opened, fcntl.F_SETLEASE, fcntl.F_RDLCK)  # it ends with the descriptor
        except BlockingIOError:
            return False
        except OSError:
            return None
    return True
