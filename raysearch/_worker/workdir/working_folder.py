"""A trial's own working folder. What the code writes there shows up in the trial's `files/`."""

import filecmp
import glob
import json
import os
import re
import shutil
import sys
import uuid
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any, TypeVar

from ..._base.nested import map_leaves
from ..._hook.guard import BEGAN, TRIALS, Guard
from ..._hook.libraries import is_library
from ..._study.trial_files import TrialFiles
from .data_sets import DataSets
from .live_files import (
    ABOVE,
    APART,
    LISTING,
    Stamp,
    copy_file,
    files_under,
    final_name,
    link_file,
    move_up,
    remove_file,
    stamp_of,
    walk,
)
from .project import ENTRIES, Project, paths_into

T = TypeVar("T")


class WorkingFolder:
    """The project, laid out for one trial."""

    def __init__(self, project: Project, trial: TrialFiles) -> None:
        self.project, self.files = project, trial.saved
        self._tree = project.path / TRIALS / trial.path.name
        self.path = Path(f"{self._tree}{project.home}")
        self.scratch = project.path / "scratch" / trial.path.name
        """For the worker's own copies, until the folder is closed."""
        self._study = trial.path.parents[1]
        self._downloads = self._study / "downloads" / trial.path.name
        self._began = project.path / BEGAN / trial.path.name
        self._data_sets = DataSets(lambda name: Path(self.original(self._path_of(name))).is_dir())
        self._restored: set[PurePath] = set()
        """The data set that the trial wrote before a pause."""
        self._links = {f"{self._tree}{name}": name for name in project.links}
        self._given: dict[str, Stamp] = {}
        self._shown: dict[PurePath, Stamp] = {}
        self._names: dict[str, PurePath] = {}

    def lay_out(self) -> None:
        """Starts from the folder of an earlier trial if there is one, and adds what it lacks."""
        shutil.rmtree(self._tree, ignore_errors=True)  # that of a worker that died
        self._tree.parent.mkdir(exist_ok=True)
        for spare in self.project.path.glob("spare-*"):
            with suppress(OSError):  # another slot took it
                spare.rename(self._tree)
                break
        for folder in self.project.folders:
            Path(f"{self._tree}{folder}").mkdir(parents=True, exist_ok=True)
        for link, name in self._links.items():
            if not os.path.lexists(link):
                Path(link).symlink_to(name)
        for name in self.project.copies:
            copy = Path(f"{self._tree}{name}")
            if not copy.exists():
                copy_file(self.project.frozen(name), copy)
            self._given[str(copy)] = stamp_of(copy.stat())
        for name in self.project.with_paths:
            self._relocate_file(name)
        self._began.unlink(missing_ok=True)
        self.files.mkdir(parents=True, exist_ok=True)

    def for_hook(self) -> dict[str, Any]:
        """Returns what a `Guard` is given. It is the same for all trials of a worker."""
        return {
            "work": str(self.project.path),
            "home": self.project.home,
            "guarded": self.project.guarded,
            "shared": [*self.project.shared, str(self._study.resolve())],
            "entries": ENTRIES,
            "prefix": sys.prefix,
            "made": str(self._study.resolve() / ".made"),
            "refused": str(self.project.refusals),
        }

    def start(self, action: Callable[[], T]) -> T:
        """Calls `action`, and guards the threads and the processes that it starts."""
        return self.project.gate.start(self.for_hook(), action)

    def put_back(self, held: Path | None) -> dict[PurePath, Path]:
        """Restores what the trial wrote before a pause, with the `held` files as its newest models.

        Returns where each of those now lies.
        """
        listing = self.files / LISTING
        listed = json.loads(listing.read_bytes()) if listing.exists() else []
        listed += [str(name) for name, _ in files_under(self.files / APART)]
        listing.unlink(missing_ok=True)
        move_up(self.files)

        models = dict(files_under(held)) if held else {}
        places = {name: self.files / name for name in models}
        for name, place in places.items():
            copy_file(Path(held or "", name), place)

        self._mark_as_begun()
        for name in map(PurePath, dict.fromkeys(listed)):
            for source in (self.files / APART / name, self.files / name):
                if source.is_file():
                    places[name] = self._room_for(name)
                    link_file(source, places[name])
                    remove_file(source, self.files)
                    break
        for name, _ in files_under(self._downloads):
            copy_file(self._downloads / name, self._room_for(name))
            self._restored.add(name)
        self.sync()
        return {name: places[name] for name in models}

    def put_in(self, exported: Path) -> None:
        """Adds an export's files, both here and to `files/`: it does not say where each lay."""
        self._mark_as_begun()
        for name, _ in files_under(exported):
            copy_file(exported / name, self.files / name)
            link_file(self.files / name, self._room_for(name))

    def relocate(self, value: Any) -> Any:
        """Returns `value` with each absolute path into the project leading to this copy."""
        return map_leaves(self._relocate_one, value)

    def _relocate_one(self, value: Any) -> Any:
        if not isinstance(value, str) or not (found := re.fullmatch(r"([-\w.+]+=)?(/.*)", value)):
            return value
        path = Path(found[2])
        ours = self.project.path, self._study
        if any(map(path.is_relative_to, ours)) or not self.covers(path):
            return value
        return f"{found[1] or ''}{self._tree}{found[2]}"

    def relocate_text(self, text: str) -> str:
        """Returns code or a config with its absolute paths into the project leading here."""
        if not re.fullmatch(r"[\w./-]+", str(self._tree)):  # it would need quotes
            return text
        guard, home = Guard(self.for_hook()), self.project.home

        def moved(found: re.Match[str]) -> str:
            path = home + found[1]
            top = Path(path).parts[:3]  # "/data" alone, or "/data/x" with no x, may mean anything
            if len(top) < 3 or not Path(*top).exists() or guard.is_shared(path):
                return found[0]
            return found[0] if guard.is_in_data(f"{self._tree}{path}") else f"{self._tree}{path}"

        return paths_into(home).sub(moved, text)

    def covers(self, path: Path) -> bool:
        """Returns whether the path lies in the project, and not in an environment kept there."""
        inside = any(map(path.is_relative_to, self.project.roots))
        return inside and not is_library(path)

    def holds(self, path: str) -> bool:
        """Returns whether the path lies in this copy of the project."""
        return path.startswith(str(self._tree))

    def original(self, path: str) -> str:
        """Returns the path in the project that one in this copy stands for."""
        return path.removeprefix(str(self._tree))

    @property
    def tree(self) -> str:
        """The folder under which this copy lies."""
        return str(self._tree)

    def was_given(self, stamp: Stamp) -> bool:
        """Returns whether a file is one of the project's, which the code has renamed or copied."""
        return stamp in self._given.values() or stamp in self._linked_stamps

    @cached_property
    def _linked_stamps(self) -> set[Stamp | None]:
        return set(map(_stamp_at, self.project.links))

    def name_of(self, path: str) -> PurePath | None:
        """Returns the name that the file at this absolute path will have under `files/`.

        Returns None for a file that is not the trial's own, such as one in a shared folder.
        """
        file = Path(path)
        real = file.parent.resolve() / file.name
        if real.parent.is_relative_to(files := self.files.resolve()):
            return final_name(real.relative_to(files))
        if real.is_relative_to(self._tree) and not (str(real) in self._links and real.is_symlink()):
            return self._name_of(str(real))
        return None

    def written(self) -> dict[str, Stamp]:
        """Returns each file that the trial has made or changed, here or in `files/`."""
        written = dict(self._written().values())
        for name, stamp in files_under(self.files):
            if name.parts[0] not in (APART, LISTING):
                written[str(self.files / name)] = stamp
        return written

    def note_training_began(self) -> None:
        """Notes what has been written so far, since a data set is among that."""
        if not self._began.exists():
            self._mark_as_begun()
            self._data_sets.early = {name: stamp for name, (_, stamp) in self._written().items()}

    def note_read(self, path: str) -> None:
        if self.holds(path):
            self._data_sets.note_read(self._name_of(path))

    def sync(self) -> None:
        """Makes `files/` show what the code has written by now, once its training has begun."""
        if self._began.exists():
            self._show(models=())

    def close(self, will_resume: bool, models: Collection[PurePath] = ()) -> list[str]:
        """Keeps what the code wrote, and leaves the rest for another trial. Returns warnings.

        `models` names the files that are known to be no data set.
        """
        data_set = self._show(models)
        move_up(self.files)
        for name, path in data_set.items():
            self._keep_download(Path(path), name)
        if will_resume and self._shown:
            (self.files / LISTING).write_text(json.dumps([*map(str, self._shown)]))
        with suppress(OSError):
            self.files.rmdir()
        self._recycle()
        shutil.rmtree(self.scratch, ignore_errors=True)
        return [self._data_sets.advice(data_set)] if data_set else []

    def _show(self, models: Collection[PurePath]) -> dict[PurePath, str]:
        """Links the written files into `files/`, but for the data set, which it returns."""
        written = self._written()
        stamps = {name: stamp for name, (_, stamp) in written.items()}
        names = {*self._data_sets.among(stamps, models), *self._restored.intersection(written)}
        data_set = {name: written.pop(name)[0] for name in names}
        for name in self._shown.keys() - written.keys():
            remove_file(self.files / APART / name, self.files)
            del self._shown[name]
        for name, (path, stamp) in written.items():
            if self._shown.get(name) != stamp:
                with suppress(FileNotFoundError, NotADirectoryError):  # it has just been renamed
                    link_file(Path(path), self.files / APART / name)
                    self._shown[name] = stamp
        return data_set

    def _path_of(self, name: PurePath) -> str:
        parts = [".." if part == ABOVE else part for part in name.parts]
        return os.path.normpath(self.path.joinpath(*parts))

    def _room_for(self, name: PurePath) -> Path:
        """Returns the place in this copy for a file of `files/`, with no link on the way to it."""
        Guard(self.for_hook()).before_change(path := self._path_of(name), "replace")
        return Path(path)

    def _mark_as_begun(self) -> None:
        self._began.parent.mkdir(exist_ok=True)
        self._began.touch()

    def _relocate_file(self, name: str) -> None:
        """Rewrites a file of code, which a recycled folder has with another trial's paths."""
        source, copy = self.project.frozen(name), Path(f"{self._tree}{name}")
        if str(copy) in self._given:
            text = self.relocate_text(os.fsdecode(source.read_bytes()))
            copy.unlink()
            copy.write_bytes(os.fsencode(text))
            shutil.copystat(source, copy)
            self._given[str(copy)] = stamp_of(copy.stat())
            for compiled in copy.parent.glob(f"__pycache__/{glob.escape(copy.stem)}.*"):
                compiled.unlink()

    def _is_unchanged(self, path: str, stamp: Stamp) -> bool:
        """The guard copies a linked file that the code opens for writing, which it may not do."""
        if path in self._given:
            return stamp == self._given[path]
        return stamp == _stamp_at(self.original(path))

    def _written(self) -> dict[PurePath, tuple[str, Stamp]]:
        written = {}
        for entry in walk(str(self._tree), self._links):
            with suppress(FileNotFoundError):
                if not self._is_unchanged(entry.path, stamp := stamp_of(entry.stat())):
                    written[self._name_of(entry.path)] = entry.path, stamp
        return written

    def _name_of(self, path: str) -> PurePath:
        if path not in self._names:
            parts = PurePath(os.path.relpath(path, self.path)).parts
            self._names[path] = PurePath(*(ABOVE if part == ".." else part for part in parts))
        return self._names[path]

    def _keep_download(self, file: Path, name: PurePath) -> None:
        """Trials that downloaded the same file hold it once between them."""
        twins = (other / name for other in self._downloads.parent.glob("*"))
        same = (twin for twin in twins if twin.is_file() and filecmp.cmp(twin, file, False))
        link_file(next(same, file), self._downloads / name)

    def _recycle(self) -> None:
        """Takes away all that the trial changed, which costs less than copying the rest anew."""
        folders = {f"{self._tree}{name}".rstrip("/") for name in self.project.folders}

        def clean(folder: str) -> None:
            for entry in list(os.scandir(folder)):
                if entry.is_symlink():
                    if self._links.get(entry.path) != os.readlink(entry):  # noqa: PTH115
                        Path(entry).unlink()
                elif not entry.is_dir():
                    if self._given.get(entry.path) != stamp_of(entry.stat()):
                        Path(entry).unlink()
                elif entry.path in folders:
                    clean(entry.path)
                elif entry.name != "__pycache__":
                    shutil.rmtree(entry)

        try:
            clean(str(self._tree))
            self._tree.rename(self.project.path / f"spare-{uuid.uuid4().hex}")
        except OSError:
            shutil.rmtree(self._tree, ignore_errors=True)


def _stamp_at(name: str) -> Stamp | None:
    try:
        return stamp_of(Path(name).stat())
    except OSError:
        return None
