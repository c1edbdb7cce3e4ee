"""A trial's own working folder. What the code writes there shows up in the trial's `files/`."""

import filecmp
import json
import math
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

from .._study.trial_files import TrialFiles
from .model_names import is_model, may_be_download
from .project import Project, Stamp, copy_file, stamp_of

_ABOVE = "_parent"
"""Stands for `..` under `files/`."""
_APART = "_working"
_DOWNLOAD_BYTES, _DOWNLOAD_FILES = 2**20, 200


class WorkingFolder:
    """The project, laid out for one trial.

    Code that `knows_files` may copy from here to `files/` itself. Until it has ended, what it
    writes here is therefore shown in a folder apart.
    """

    def __init__(self, project: Project, trial: TrialFiles, knows_files: bool) -> None:
        self._project, self.files = project, trial.saved
        self._tree = project.path / "trials" / trial.path.name
        self.path = Path(f"{self._tree}{project.home}")
        self._view = self.files / _APART if knows_files else self.files
        self._listing = trial.path / ".written.json"
        self._downloads = trial.path.parent.with_name("downloads") / trial.path.name
        self.first_report_at = math.inf
        """A data set is written before this time."""
        self._shown: dict[PurePath, Stamp] = {}
        self._names: dict[str, PurePath] = {}
        self._given = self._lay_out()
        self.files.mkdir(parents=True, exist_ok=True)

    def put_back(self, held: Path) -> dict[PurePath, Path]:
        """Restores what the trial wrote before a pause, with the `held` files as its newest models.

        Returns where each of those now lies.
        """
        self._merge()
        models = dict(files_under(held))
        newest = max((changed for _, changed in models.values()), default=math.inf)
        for name, (_, changed) in list(files_under(self.files)):
            if changed > newest and is_model(name):  # it may be half written
                (self.files / name).unlink()
        for name in models:
            copy_file(held / name, self.files / name)

        listed = json.loads(self._listing.read_bytes()) if self._listing.exists() else []
        places = {name: self.files / name for name in models}
        for name in map(PurePath, listed):
            for source in (self.files / _APART / name, self.files / name):
                if source.is_file():
                    places[name] = self._path_of(name)
                    _link(source, places[name])
                    _remove(source, self.files)
                    break
        for name, _ in files_under(self._downloads):
            copy_file(self._downloads / name, self._path_of(name))
        self.sync()
        return {name: places[name] for name in models}

    def relocate(self, value: Any) -> Any:
        """Returns `value` with each absolute path into the project leading to this copy."""
        if isinstance(value, dict):
            return {key: self.relocate(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.relocate(item) for item in value]
        if not isinstance(value, str) or not (found := re.fullmatch(r"([-\w.+]+=)?(/.*)", value)):
            return value
        path = Path(found[2])
        ours = self._project.path, self._downloads.parents[1]
        if any(map(path.is_relative_to, ours)) or not self.covers(path):
            return value
        return f"{found[1] or ''}{self._tree}{found[2]}"

    def covers(self, path: Path) -> bool:
        """Returns whether the path lies in the project, and not in an environment kept there."""
        inside = any(map(path.is_relative_to, self._project.roots))
        return inside and not _is_installed(path)

    def holds(self, path: str) -> bool:
        return path.startswith(str(self._tree))

    def sync(self) -> None:
        """Makes `files/` show what the code has written in its working folder by now."""
        written = self._written()
        for name in self._data_set(written):
            del written[name]
        names = set(self._shown)
        for name in names - written.keys():
            _remove(self._view / name, self.files)
            del self._shown[name]
        for name, (path, stamp) in written.items():
            if self._shown.get(name) != stamp:
                with suppress(FileNotFoundError, NotADirectoryError):  # it has just been renamed
                    _link(Path(path), self._view / name)
                    self._shown[name] = stamp
        if names != self._shown.keys():
            self._listing.write_text(json.dumps([*map(str, self._shown)]))

    def close(self, will_resume: bool) -> list[str]:
        """Keeps what the code wrote, and leaves the rest for another trial. Returns warnings."""
        self.sync()
        self._merge()
        written = self._written()
        data_set = self._data_set(written)
        for name in data_set:
            self._keep_download(Path(written[name][0]), name)
        if not will_resume:
            self._listing.unlink(missing_ok=True)
        with suppress(OSError):
            self.files.rmdir()
        self._recycle()
        if not data_set:
            return []
        folder = min(data_set).parts[0]
        return [
            f"It wrote a data set to '{folder}', which is kept in the study's downloads/. Add "
            f"`shares: [{folder}]` if all trials can use the same one."
        ]

    def _lay_out(self) -> dict[str, Stamp]:
        """Starts from the folder of an earlier trial if there is one, and adds what it lacks."""
        shutil.rmtree(self._tree, ignore_errors=True)  # that of a worker that died
        self._tree.parent.mkdir(exist_ok=True)
        for spare in self._project.path.glob("spare-*"):
            with suppress(OSError):  # another slot took it
                spare.rename(self._tree)
                break
        for folder in self._project.folders:
            Path(f"{self._tree}{folder}").mkdir(parents=True, exist_ok=True)
        for name in self._project.links:
            with suppress(FileExistsError):
                Path(f"{self._tree}{name}").symlink_to(name)
        given = {}
        for name, source in self._project.copies.items():
            copy = Path(f"{self._tree}{name}")
            with suppress(FileNotFoundError, PermissionError):  # the code will miss it, if anyone
                if not copy.exists():
                    copy_file(Path(source), copy)
                given[str(copy)] = stamp_of(copy.stat())
        return given

    def _merge(self) -> None:
        """Moves up the files that were shown apart, unless others have taken their names."""
        for name, _ in list(files_under(self.files / _APART)):
            source, target = self.files / _APART / name, self.files / name
            with suppress(FileExistsError, NotADirectoryError):
                if not target.exists():
                    _link(source, target)
                if filecmp.cmp(source, target):
                    _remove(source, self.files)

    def _path_of(self, name: PurePath) -> Path:
        parts = [".." if part == _ABOVE else part for part in name.parts]
        return Path(os.path.normpath(self.path.joinpath(*parts)))

    def _written(self) -> dict[PurePath, tuple[str, Stamp]]:
        written = {}
        for entry in _walk(str(self._tree)):
            with suppress(FileNotFoundError):
                if (stamp := stamp_of(entry.stat())) != self._given.get(entry.path):
                    written[self._name_of(entry.path)] = entry.path, stamp
        return written

    def _name_of(self, path: str) -> PurePath:
        if path not in self._names:
            parts = PurePath(os.path.relpath(path, self.path)).parts
            self._names[path] = PurePath(*(_ABOVE if part == ".." else part for part in parts))
        return self._names[path]

    def _data_set(self, written: dict[PurePath, tuple[str, Stamp]]) -> list[PurePath]:
        """Returns the files that look like a download: large, in a data folder, and early."""
        sizes = {
            name: size
            for name, (_, (size, changed)) in written.items()
            if changed / 1e9 < self.first_report_at and may_be_download(name)
        }
        if sum(sizes.values()) < _DOWNLOAD_BYTES and len(sizes) < _DOWNLOAD_FILES:
            return []
        return [*sizes]

    def _keep_download(self, file: Path, name: PurePath) -> None:
        """Trials that downloaded the same file hold it once between them."""
        twins = (other / name for other in self._downloads.parent.glob("*"))
        same = (twin for twin in twins if twin.is_file() and filecmp.cmp(twin, file, False))
        _link(next(same, file), self._downloads / name)

    def _recycle(self) -> None:
        """Takes away all that the trial changed, which costs less than copying the rest anew."""
        folders = {f"{self._tree}{name}".rstrip("/") for name in self._project.folders}
        links = {f"{self._tree}{name}": name for name in self._project.links}

        def clean(folder: str) -> None:
            for entry in list(os.scandir(folder)):
                path = Path(entry.path)
                if entry.is_symlink():
                    if links.get(entry.path) != str(path.readlink()):
                        path.unlink()
                elif not entry.is_dir():
                    if self._given.get(entry.path) != stamp_of(entry.stat()):
                        path.unlink()
                elif entry.path in folders:
                    clean(entry.path)
                elif entry.name != "__pycache__":
                    shutil.rmtree(path)

        try:
            clean(str(self._tree))
            self._tree.rename(self._project.path / f"spare-{uuid.uuid4().hex}")
        except OSError:
            shutil.rmtree(self._tree, ignore_errors=True)


def files_under(folder: Path) -> Iterator[tuple[PurePath, Stamp]]:
    """Yields the relative path and the stamp of each file in a folder that may be changing."""
    for entry in _walk(str(folder)):
        with suppress(FileNotFoundError):
            yield PurePath(entry.path[len(str(folder)) + 1 :]), stamp_of(entry.stat())


def final_name(name: PurePath) -> PurePath:
    """Returns the path that a file under `files/` will have when its trial has ended."""
    return name.relative_to(_APART) if name.parts[0] == _APART else name


def _remove(file: Path, top: Path) -> None:
    """Deletes the file, and the folders below `top` that this leaves empty."""
    file.unlink(missing_ok=True)
    with suppress(OSError):
        for folder in file.relative_to(top).parents[:-1]:
            (top / folder).rmdir()


def _walk(folder: str) -> Iterator[os.DirEntry[str]]:
    try:
        entries = list(os.scandir(folder))
    except OSError:
        return
    for entry in entries:
        if entry.is_file(follow_symlinks=False):
            yield entry
        elif entry.is_dir(follow_symlinks=False) and entry.name != "__pycache__":
            yield from _walk(entry.path)


def _is_installed(path: Path) -> bool:
    marks = (folder / mark for folder in path.parents for mark in ("pyvenv.cfg", "conda-meta"))
    return "site-packages" in path.parts or any(mark.exists() for mark in marks)


def _link(source: Path, target: Path) -> None:
    """Gives the file a second name or, on another disk, copies it."""
    with suppress(FileNotFoundError):
        if target.samefile(source):
            return
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    try:
        target.hardlink_to(source)
    except OSError:
        copy_file(source, target)
