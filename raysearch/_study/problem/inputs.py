"""Fingerprints the inputs of a study as its trials read them, and notices edits during a run."""

import time
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from ..._base.errors import InputError
from ..._hook.paths import PathSet, split_glob
from ..._space.settings import Settings
from ..._space.space import Space
from ..fingerprints.data import of_input
from ..fingerprints.hashes import digest
from .input_files import Files, files_of, folder_or_file, kinds_in, name_of, name_within, path_of
from .reads import FilesRead, Uses

UNKNOWN = "edited meanwhile"
"""Stands for the fingerprint of an input that was edited before we could take one."""

Stamps = dict[str, tuple[int, int]]
"""The size and the time of change of each of an input's files."""


@dataclass
class StoredInputs:
    """What `problems.json` holds on inputs. The names of its fields are stored keys."""

    uses: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Each `Uses`, by the id that trials' records give."""
    written: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    taken_at: dict[str, int] = field(default_factory=dict)
    """When each glob's fingerprint was taken, in nanoseconds."""
    libraries: dict[str, str] = field(default_factory=dict)


def declared_in(settings: Settings, home: Path) -> list[str]:
    """Return the inputs that count whatever trials are seen to do."""
    given = [*(settings.inputs or ()), *filter(None, [settings.config])]
    return [name_of(path_of(text, home), home) for text in given]


def refuse_missing_inputs(settings: Settings, home: Path) -> None:
    for text in settings.inputs or ():
        if not (path := path_of(text, home)).exists():
            raise InputError(f"inputs: there is no file or folder {path}. Name one that exists.")


def inputs_of(read: FilesRead, space: Space) -> list[str]:
    """Return the files and folders that a study would count as one trial's inputs."""
    home = space.folder.resolve()
    inputs = Inputs(space.settings, home, StoredInputs())
    inputs.note_writes(read, stable=())
    names = inputs.of(inputs.add("", Uses.of(read, partial(kinds_in, home=home))))
    return sorted({folder_or_file(name) for name in names if inputs.files(name)})


class Inputs:
    """The inputs of one run of a study. `fingerprints` holds their fingerprints."""

    def __init__(self, settings: Settings, home: Path, stored: StoredInputs) -> None:
        self._home, self.stored, self._declared = home, stored, declared_in(settings, home)
        self._uses = {key: Uses(**each) for key, each in stored.uses.items()}
        self._written = PathSet(stored.written)
        self._kinds_in = cache(partial(kinds_in, home=home))
        self._began = time.time_ns()
        self.fingerprints: dict[str, str] = {}
        self._stamps: dict[str, Stamps] = {}
        self.in_use = set(self._declared)
        """The inputs of this run's trials."""
        self.originals: set[str] = set()
        """Those of them that are not read from the run's copy of the project."""

    def knows(self, key: str) -> bool:
        return key in self._uses

    def is_observed(self, key: str) -> bool:
        return self.knows(key) and self._uses[key].observed

    def add(self, key: str, more: Uses) -> str:
        """Return the id of the uses that `key` stands for, together with `more`."""
        uses = self._uses.get(key, Uses()) | more
        key = digest([asdict(uses)])
        self._uses[key], self.stored.uses[key] = uses, asdict(uses)
        return key

    def of(self, key: str) -> set[str]:
        """Return a trial's inputs. A cache that it read may have been made from any other's."""
        uses, outputs = self._uses.get(key, Uses()), self.stored.outputs
        names = uses.names(outputs)
        if uses.second_hand or any(name in self._written for name in uses.opened):
            names = names.union(*(each.names(outputs) for each in self._uses.values()))
        return {name for name in names if name not in self._written}.union(self._declared)

    def files(self, name: str) -> Files:
        """Return an input's files, without those that trials write."""
        files = files_of(name, self._home)
        return {key: files[key] for key in self._unwritten(name, files)}

    def describe(self, earlier: Mapping[str, str], wanted: Iterable[str]) -> None:
        """Fingerprint the `wanted` inputs as they are now.

        One that is out of sight keeps its `earlier` fingerprint, to be compared when it is back.
        """
        self.fingerprints |= earlier
        growing = self._growing()
        for name in sorted({*wanted, *self._declared}):
            files = self.files(name)
            if name not in growing and (taken_at := self.stored.taken_at.get(name)):
                older = {
                    key: files[key] for key, (_, at) in _stamps(files).items() if at <= taken_at
                }
                if len(older) < len(files) and of_input(older) == earlier.get(name):
                    self._stamps[name] = _stamps(older)
                    continue
            self._take(name, files)

    def take(self, key: str, read: FilesRead, stable: Collection[str]) -> str:
        """Add what a trial has read to its uses, and return their id.

        `stable` holds the inputs that have outlasted a whole trial unchanged.
        """
        self.note_writes(read, stable)
        key = self.add(key, uses := Uses.of(read, self._kinds_in))
        originals = set(read.originals)
        originals.update(
            *(self._kinds_in(p) for p in (*read.listed, *read.named) if p in originals)
        )
        names = self.of(key) & {*uses.names(self.stored.outputs), *self._declared}
        self.in_use |= names
        self.originals |= names & originals
        for name in names - self._stamps.keys():
            self._take_first(name, read, uses, is_original=name in originals)
        return key

    def note_writes(self, read: FilesRead, stable: Collection[str]) -> None:
        """A file that appears before the first trial opens it was made by that trial's tools."""
        made = [n for n, at in read.opened.items() if at > read.began and n not in stable]
        new = [n for n in (*read.written, *made) if n not in self._written]
        self._written.names.update(name for name in new if name not in self._declared)
        self.stored.written = sorted(self._written.names)
        self._add_outputs(read.outputs)
        for name, stamps in self._stamps.items() if new else ():
            kept = {key: stamps[key] for key in self._unwritten(name, stamps, among=new)}
            if len(kept) < len(stamps) and self._stamps_now(name, kept) == kept:
                self._take(name, {key: f for key, f in self.files(name).items() if key in kept})

    def edited(self, names: Iterable[str], stable: Collection[str]) -> dict[str, str]:
        """Return the new fingerprint of each of these inputs that has changed during the run.

        C code and shell programs write unseen. So a place that is only guessed to be an input, and
        that changes before a whole trial has left it alone, is one of outputs.
        """
        found, growing = {}, self._growing()
        seen = {name for uses in self._uses.values() for name in uses.opened + uses.listed}
        for name in sorted(self._stamps.keys() & names):
            before = {
                key: self._stamps[name][key] for key in self._unwritten(name, self._stamps[name])
            }
            files = self.files(name)
            if before and name not in growing:
                files = {key: file for key, file in files.items() if key in before}
            if not files or (stamps := _stamps(files)) == before:
                continue
            if (now := of_input(files)) == self.fingerprints.get(name):
                self._stamps[name] = stamps
            elif name in stable or name in seen or name in self._declared:
                found[name] = now
            elif name in self.originals:
                self._add_outputs(self._places_of(name, self._uses.values()))
        return found

    def last_edit(self, name: str) -> float:
        """Return when an input last changed, in seconds. A file that is gone tells no time."""
        files = self.files(name)
        is_whole = files and files.keys() >= self._stamps[name].keys()
        return _changed_at(files.values()) / 1e9 if is_whole else time.time()

    def _take(self, name: str, files: Files) -> None:
        now, self._stamps[name] = time.time_ns(), _stamps(files)
        if files:
            self.fingerprints[name] = of_input(files)
            if split_glob(name)[1]:
                self.stored.taken_at[name] = now

    def _take_first(self, name: str, read: FilesRead, uses: Uses, is_original: bool) -> None:
        """Fingerprint a new input. After an edit in this run, that is not what the trial read."""
        self._take(name, files := self.files(name))
        if name.endswith("/") or _changed_at(files.values()) <= self._began:
            return
        if not is_original:
            self.fingerprints[name], self._stamps[name] = read.as_copied.get(name, UNKNOWN), {}
        elif name not in uses.opened + uses.listed:
            self._add_outputs(self._places_of(name, [uses]))
        elif "" in files and self._stamps[name][""][1] != read.opened[name]:
            self.fingerprints[name], self._stamps[name] = UNKNOWN, {}

    def _growing(self) -> set[str]:
        """Return the inputs for which a new file is a change. Other globs only abridge a list."""
        growing = set(self._declared)
        return growing.union(*(replace(u, opened=[]).names(()) for u in self._uses.values()))

    def _stamps_now(self, name: str, keys: Collection[str]) -> Stamps:
        return _stamps({key: file for key, file in self.files(name).items() if key in keys})

    def _unwritten(
        self, name: str, keys: Iterable[str], among: Iterable[str] | None = None
    ) -> list[str]:
        """Leave out the files that trials write, and the folders that they write in."""
        prefix = name_within(name, "*").removesuffix("/*").removesuffix("*")
        inside = [n for n in (among or self._written.names) if n.startswith(prefix) or "*" in n]
        if not inside:
            return list(keys)
        folders = {n[: i + 1] for n in inside for i, letter in enumerate(n) if letter == "/"}
        wholes = ((key, name_within(name, key)) for key in keys)
        return [key for key, n in wholes if n not in folders and n not in self._written]

    def _places_of(self, name: str, uses: Iterable[Uses]) -> set[str]:
        return {place for each in uses for place, kinds in each.guessed.items() if name in kinds}

    def _add_outputs(self, places: Iterable[str]) -> None:
        self.stored.outputs = sorted({*self.stored.outputs, *places})


def _stamps(files: Files) -> Stamps:
    stamps = {}
    for key, file in files.items():
        with suppress(OSError):
            status = file.stat()
            stamps[key] = (0, 0) if key.endswith("/") else (status.st_size, status.st_mtime_ns)
    return stamps


def _changed_at(files: Iterable[Path]) -> int:
    latest = 0
    for file in files:
        with suppress(OSError):
            latest = max(latest, file.stat().st_ctime_ns)
    return latest
