"""Gathers the files that a trial reads and writes, from which the driver knows its problem."""

import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from .._hook.paths import PathSet, globs_of, split_glob
from .._space.python_objects import will_last
from .._space.settings import Settings
from .._study.fingerprints.data import of_input
from .._study.problem.given_paths import SYSTEM, find_paths, in_settings
from .._study.problem.input_files import name_of, path_of
from .._study.problem.inputs import declared_in
from .._study.problem.reads import FilesRead
from .._trainable import calls
from .workdir.access_times import AccessTimes
from .workdir.live_files import stamp_of
from .workdir.working_folder import WorkingFolder

_REST = 30
"""After summing up, so many times its length pass before the next time, but for the last."""


class Inputs:
    """The inputs of one run of a trial's code. Make it once the working folder is laid out."""

    def __init__(self, folder: WorkingFolder, settings: Settings, params: Any) -> None:
        self._folder, self._home = folder, Path(folder.project.home)
        self._ours = f"{folder.project.path}/", f"{folder.files.parents[1]}/"
        self._named = [
            self._in_copy(p) for p in find_paths(in_settings(settings, params), self._home)
        ]
        self._declared = [
            self._in_copy(path_of(n, self._home)) for n in declared_in(settings, self._home)
        ]
        self._copy = AccessTimes(folder.tree)
        self._opened: dict[str, int] = {}
        self._listed: set[str] = set()
        self._written: set[str] = set()
        self._updatable: set[str] = set()
        self._libraries: dict[str, str] = {}
        self._began, self._training_began = time.time_ns(), 0
        self._is_observed, self._is_second_hand = False, calls.has_cached()
        self._names: dict[str, str | None] = {}
        self._sent: FilesRead | None = None
        self._next_time = 0.0

    def take(self, event: Mapping[str, Any]) -> None:
        """Take an event whose kind starts with `read`."""
        self._is_observed = True
        match event["kind"]:
            case "read" | "read_many" | "read_module":
                self._opened.setdefault(event["path"], event["at"])
            case "read_listing":
                self._listed.add(event["path"])
            case "read_own":
                self._written.add(event["path"])
            case "read_updatable":
                self._updatable.add(event["path"])
            case "read_training":
                self._training_began = self._training_began or event["at"]
            case "read_versions":
                self._libraries |= event["versions"]

    def unsent(self, is_last: bool = False) -> Iterator[FilesRead]:
        """Yield what the trial has read, if that is news. `is_last` is for a segment's end."""
        if not is_last and time.monotonic() < self._next_time:
            return
        began, read = time.monotonic(), self._sum_up()
        self._next_time = time.monotonic() + _REST * (time.monotonic() - began)
        if read != self._sent:
            self._sent = read
            yield read

    def _sum_up(self) -> FilesRead:
        self._written.update(self._folder.written(), filter(self._was_updated, self._updatable))
        written = [
            path for path in self._written if self._name(path) and path not in self._declared
        ]
        listed = [path for path in PathSet(self._listed).fewest() if self._is_data_folder(path)]
        named = [path for path in self._named if self._name(path) and will_last(Path(path))]
        opened = self._opened_inputs()

        unseen, known = PathSet(), PathSet(opened)
        for place in dict.fromkeys(split_glob(path)[0] for path in listed + named):
            files = [f for f in self._copy.read_in(place) if f not in known and self._is_input(f)]
            opened |= {unseen.add(file): 0 for file in files if not file.endswith(".py")}
            if place in named and not files and self._copy.tells_all_in(place):
                named.remove(place)
        opened = {path: opened[path] for path in PathSet(opened).fewest()}

        outputs = self._outputs(written, listed, named)
        everything = [*opened, *listed, *named, *self._declared]
        return FilesRead(
            opened={str(self._name(path)): at for path, at in opened.items()},
            listed=self._all_names(listed),
            named=self._all_names(named),
            written=self._all_names(self._lasting(written)),
            outputs=tuple(split_glob(name)[0] for name in self._all_names(outputs)),
            originals=self._all_names(
                p for p in everything if not self._copy.holds(split_glob(p)[0])
            ),
            as_copied=dict(self._edited_since([*opened, *named])),
            began=self._began,
            observed=self._is_observed,
            second_hand=self._is_second_hand,
            libraries=dict(self._libraries),
        )

    def _opened_inputs(self) -> dict[str, int]:
        """A glob is an input if one of the files that were named before it is."""
        files = {path for path in self._opened if not split_glob(path)[1] and self._is_input(path)}
        kept = files.union(glob for path in files for _, _, glob in globs_of(path))
        return {path: at for path, at in self._opened.items() if path in kept}

    def _outputs(self, written: list[str], listed: list[str], named: list[str]) -> list[str]:
        """Return the places that hold more than caches, which are whole before the first update."""
        late = []
        for path in written:
            with suppress(OSError):
                if Path(path).stat().st_mtime_ns >= self._training_began:
                    late.append(f"{self._folder.original(path)}/")

        def start_of(place: str) -> str:
            return f"{self._folder.original(split_glob(place)[0])}/"

        found = [p for p in listed + named if any(file.startswith(start_of(p)) for file in late)]
        walked = tuple(start_of(place) for place in found if place in listed)
        return found + [place for place in listed if start_of(place).startswith(walked)]

    def _edited_since(self, paths: list[str]) -> Iterator[tuple[str, str]]:
        for path in filter(self._copy.holds, paths):
            with suppress(OSError):
                original = Path(self._folder.original(path))
                copy = self._folder.project.frozen(str(original))
                if copy.is_file() and stamp_of(copy.stat()) != stamp_of(original.stat()):
                    yield str(self._name(path)), of_input({"": copy})

    def _was_updated(self, path: str) -> bool:
        return not Path(path).is_file() or Path(path).stat().st_mtime_ns != self._opened.get(path)

    def _is_input(self, path: str) -> bool:
        if path in self._written or not self._name(path) or self._is_a_tools(path):
            return False
        return will_last(Path(self._folder.original(split_glob(path)[0])))

    def _is_data_folder(self, listing: str) -> bool:
        """The project's own folder holds everything, and so does the one for temporary files."""
        folder = Path(self._folder.original(split_glob(listing)[0]))
        is_everything = (
            self._home.is_relative_to(folder) or folder == self._folder.project.path.parent
        )
        return not is_everything and self._is_input(listing)

    def _is_a_tools(self, path: str) -> bool:
        """Return whether it is the system's, or a tool's hidden file, such as a font cache."""
        original = Path(self._folder.original(path))
        if original.name.startswith(".") or ".git" in original.parts:
            return True
        hidden = (*SYSTEM, f"{Path.home()}/.")
        return str(original).startswith(hidden) and not original.is_relative_to(self._home)

    def _lasting(self, written: list[str]) -> list[str]:
        """Return the written files whose originals could be taken for inputs, now or later.

        What a trial writes in its own copy is never put as a glob, which would hide the data there.
        """
        own, shared = PathSet(), PathSet()
        for path in sorted(path for path in written if not self._is_a_tools(path)):
            folder, stars = split_glob(path)
            original = Path(self._folder.original(path))
            if self._copy.holds(folder):
                if not stars and original.parent.is_dir():
                    own.add(path)
            elif stars or original.is_file():
                shared.add(path)
        return [*(name for name in own.names if not split_glob(name)[1]), *shared.fewest()]

    def _in_copy(self, path: Path) -> str:
        copy = f"{self._folder.tree}{path}"
        return copy if os.path.lexists(copy) else str(path)

    def _name(self, path: str) -> str | None:
        """Return the name of an input, or None for a file of the study's."""
        if path not in self._names:
            original = self._folder.original(path)
            is_ours = f"{original}/".startswith(self._ours)
            self._names[path] = None if is_ours else name_of(Path(original), self._home)
        return self._names[path]

    def _all_names(self, paths: Iterable[str]) -> tuple[str, ...]:
        return tuple(sorted(set(filter(None, map(self._name, paths)))))
