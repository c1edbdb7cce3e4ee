"""The copy of a user's project that a run takes at its start, and that its trials work from.

Folders are made anew. Code and small files are copied. The rest is linked, and `_hook/guard.py`
copies it for a trial that is about to change it. Everything is laid out by its absolute path, so
that `../data` leads where it always did.
"""

import hashlib
import json
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import islice
from pathlib import Path
from typing import Self

from ..._base.reaper import reaped
from ..._hook.guard import TRIALS
from ..._hook.libraries import belongs_to_a_tool, editable_folders, is_library
from ..._space.settings import Settings
from ..._study.trial_files import TrialFiles
from ..._trainable.user_code import in_file
from .gate import Gate
from .live_files import APART, LISTING, copy_file, files_under, move_up

ENTRIES = 6000
"""How many files and folders are made anew. A folder that does not fit is linked whole."""
_SMALL_BYTES, _ALL_SMALL_BYTES = 16 * 2**20, 256 * 2**20
_TEXT_BYTES = 2**18
_LEVELS_UP, _MOST_ABOVE = 3, 1000

_CODE = (".py", ".sh", ".yml", ".yaml", ".toml", ".cfg", ".ini", ".gin")


@dataclass
class Layout:
    """What a working folder is made of. All paths are those of the originals."""

    folders: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    links: list[str] = field(default_factory=list)
    data_folders: list[str] = field(default_factory=list)
    """Too large to make anew, and so linked whole."""

    def __len__(self) -> int:
        return sum(map(len, vars(self).values()))

    def extend(self, other: "Layout") -> None:
        for name, paths in vars(other).items():
            getattr(self, name).extend(paths)


@dataclass(frozen=True)
class Project:
    """The copy of the user's project that one run works from."""

    path: Path
    """Holds the copy, and the working folders of the trials."""
    home: str
    """The folder in which the user's code would run without us."""
    roots: list[str]
    """`home`, and the folders beside it that the code or the search space names."""
    folders: list[str]
    copies: list[str]
    links: list[str]
    with_paths: list[str]
    """Those of the `copies` that name the project by its absolute path."""
    guarded: list[str]
    """The real paths of the user's files: the project, what it links to, and editable packages."""
    shared: list[str]
    """The real paths that all trials may change."""

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """Returns None where the copy was taken on another machine."""
        try:
            return cls(path, **json.loads((path / "project.json").read_bytes()))
        except FileNotFoundError:
            return None

    @property
    def frozen_home(self) -> Path:
        """The copy of `home`, with its code and small files only."""
        return self.frozen(self.home)

    @cached_property
    def gate(self) -> Gate:
        """Starts the code of this worker's trials."""
        return Gate()

    @property
    def refusals(self) -> Path:
        """The file in which the guards of this worker's trials note what they have refused."""
        return self.path / f"refused-{os.getpid()}-{id(self)}"

    def take_refusals(self) -> dict[str, str]:
        """Returns the paths that were refused since the last call, each with its message."""
        try:
            lines = self.refusals.read_bytes().splitlines()
        except FileNotFoundError:
            return {}
        self.refusals.unlink()
        return dict(map(json.loads, lines))

    def frozen(self, name: str) -> Path:
        """Returns the copy of one of the user's files."""
        return Path(f"{self.path}/project{name}")


@contextmanager
def project_copy(settings: Settings, home: Path, study: Path) -> Iterator[Path]:
    """Copies the project for a run, and yields the copy's folder, which goes when the run ends."""
    path = _place_for_copy(study)
    with reaped(path):
        take_copy(settings, home, path, study)
        try:
            yield path
        finally:
            for left in path.glob(f"{TRIALS}/*"):  # by a worker that was killed
                files = TrialFiles(study / "trials" / left.name).saved
                listed = [str(name) for name, _ in files_under(files / APART)]
                if listed:
                    (files / LISTING).write_text(json.dumps(listed))
                    move_up(files)


def take_copy(settings: Settings, home: Path, path: Path, study: Path | None = None) -> Project:
    home = home.resolve()
    shares = {Path(os.path.normpath(home / name)) for name in settings.shares or ()}
    for share in shares:
        if not share.exists():
            share.mkdir(parents=True)
    survey = _Survey(shares, {path, study or path})
    roots = [home, *_script_folders(settings, home)]
    for root in roots:
        survey.add(root)
    guarded = [*map(str, roots), *_ends_of_links(survey.layout), *editable_folders()]
    texts = {name: _text_of(name) for name in survey.layout.files}
    given = json.dumps([settings.command, settings.resume, settings.params], default=str)
    roots += _named_neighbours(home, "\n".join([given, *texts.values()]))
    for root in [*roots, *shares]:
        survey.add(root)
    layout = survey.finish(home)

    shared, temporary = [path, *shares], Path(tempfile.gettempdir()).resolve()
    guarded = [folder for folder in guarded if folder != str(temporary)]
    if any(str(folder) in guarded for folder in temporary.parents):
        shared.append(temporary)
    small, large = _by_size(layout.files)
    naming = [name for name in small if f"/{home.name}" in texts.get(name, "")]
    project = Project(
        path=path,
        home=str(home),
        roots=[*map(str, roots)],
        folders=sorted(set(layout.folders)),
        copies=[],
        links=[*layout.links, *layout.data_folders, *large],
        with_paths=[name for name in naming if paths_into(str(home)).search(texts[name])],
        guarded=guarded,
        shared=[str(share.resolve()) for share in shared],
    )
    project.frozen_home.mkdir(parents=True)
    for name in small:
        with suppress(PermissionError, FileNotFoundError):
            copy_file(Path(name), project.frozen(name))
            project.copies.append(name)
    facts = {key: value for key, value in vars(project).items() if key != "path"}
    (path / "project.json").write_text(json.dumps(facts))
    return project


@cache
def paths_into(home: str) -> re.Pattern[str]:
    """Returns a pattern for an absolute path into the project. Its group is what follows `home`.

    It leaves out the end of a longer path, such as `root + "/data"` where the project is `/data`.
    """
    spellings = [home]
    if Path(home).is_relative_to(user := Path.home().resolve()) and home != str(user):
        spellings += [start + home.removeprefix(str(user)) for start in ("~", "$HOME", "${HOME}")]
    begins = r"""(?:^|(?<=[\s=:,(\[>])|(?<=["'])(?<!\+.)(?<!\+ .)(?<![\w})]{2}.))"""
    names = "|".join(map(re.escape, spellings))
    return re.compile(rf"""{begins}(?:{names})(/[\w./-]*|(?=[\s"':,;)\]]|$))""")


def _place_for_copy(study: Path) -> Path:
    """Returns an empty private folder on the study's disk, the same one in every run.

    Checkpoints may name the folder that they were saved in. It is outside the study where
    possible, since a tool that copies the study would follow its links.
    """
    temporary, path = Path(tempfile.gettempdir()).resolve(), study / ".work"
    if temporary.stat().st_dev == study.stat().st_dev:
        outside = temporary / f"raysearch-work-{hashlib.sha256(bytes(study)).hexdigest()[:12]}"
        with suppress(OSError):  # the name is another user's
            return _made_anew(outside)
    return _made_anew(path)


def _made_anew(path: Path) -> Path:
    shutil.rmtree(path, ignore_errors=True)
    path.mkdir(mode=0o700)
    return path


class _Survey:
    """Walks a project, and decides which of its files are copied and which are linked."""

    def __init__(self, shares: set[Path], ours: set[Path]) -> None:
        self._shares, self._ours = shares, ours
        self._roots: set[Path] = set()
        self.layout = Layout()

    def add(self, root: Path) -> None:
        if any(map(root.is_relative_to, self._roots)):
            return
        self.layout.folders += map(str, root.parents)
        if root.is_file():
            self.layout.files.append(str(root))
        else:
            self.layout.extend(self._folder(root, ENTRIES, (), required=not self._roots))
        self._roots.add(root)

    def finish(self, home: Path) -> Layout:
        """Links whatever else lies in the folders just above the project."""
        known = {name for paths in vars(self.layout).values() for name in paths}
        known.update(map(str, self._ours))
        for parent in home.parents[:_LEVELS_UP]:
            with suppress(OSError), os.scandir(parent) as entries:
                self.layout.links += [
                    e.path for e in islice(entries, _MOST_ABOVE) if e.path not in known
                ]
        return self.layout

    def _folder(
        self, folder: Path, room: int, above: tuple[Path, ...], required: bool = False
    ) -> Layout:
        if folder in self._ours or folder in self._roots or folder.name == "__pycache__":
            return Layout()
        try:
            if folder in self._shares or folder.resolve() in above:
                return Layout(links=[str(folder)])
            if not required and (belongs_to_a_tool(str(folder)) or _is_study(folder)):
                return Layout(links=[str(folder)])
            required = required or any(share.is_relative_to(folder) for share in self._shares)
            if (folder / "__init__.py").exists():
                room = max(room, ENTRIES // 3)
            with os.scandir(folder) as listing:
                entries = list(listing if required else islice(listing, room + 1))
        except OSError:
            return Layout(links=[str(folder)])
        if len(entries) > room and not required:
            return Layout(data_folders=[str(folder)])

        layout, inner = Layout(folders=[str(folder)]), []
        for entry in entries:
            if entry.is_dir():
                inner.append(Path(entry.path))
            elif Path(entry.path) in self._shares or _must_be_linked(entry):
                layout.links.append(entry.path)
            elif entry.is_file():
                layout.files.append(entry.path)
        for part in self._share_out(inner, room - len(entries), (*above, folder.resolve())):
            layout.extend(part)
        return layout

    def _share_out(self, folders: list[Path], room: int, above: tuple[Path, ...]) -> list[Layout]:
        """Each folder gets an equal share, and those that it cramped then get what is left."""
        share = max(0, room) // max(1, len(folders))
        parts = {folder: self._folder(folder, share, above) for folder in folders}
        cramped = [folder for folder, part in parts.items() if part.data_folders]
        left = room - sum(len(part) for part in parts.values() if not part.data_folders)
        if cramped and left // len(cramped) > 1.5 * share:  # or it is not worth a new walk
            parts |= {f: self._folder(f, left // len(cramped), above) for f in cramped}
        return [*parts.values()]


def _is_study(folder: Path) -> bool:
    return (folder / "study.json").exists()


def _ends_of_links(layout: Layout) -> list[str]:
    """Returns where the user's own links lead, since those files are the project's too."""
    paths = (Path(name) for names in vars(layout).values() for name in names)
    links = (path for path in paths if path.is_symlink() and not belongs_to_a_tool(str(path)))
    return [os.path.realpath(link) for link in links]


def _must_be_linked(entry: os.DirEntry[str]) -> bool:
    """Python looks for a linked script's modules beside its target. A pipe cannot be copied."""
    if entry.is_symlink():
        return entry.name.endswith(".py")
    return not stat.S_ISREG(entry.stat().st_mode)


def _script_folders(settings: Settings, home: Path) -> list[Path]:
    code = in_file(settings.trainable)
    scripts = [code[0]] if code else [Path(w) for w in settings.command or () if w.endswith(".py")]
    folders = [Path(os.path.normpath(home / script)).parent for script in scripts]
    return [f for f in folders if f.is_dir() and not is_library(f)]


def _text_of(name: str) -> str:
    with suppress(OSError):
        if name.endswith((*_CODE, ".json")) and Path(name).stat().st_size < _TEXT_BYTES:
            return Path(name).read_text("utf-8", "replace")
    return ""


def _named_neighbours(home: Path, text: str) -> list[Path]:
    """Finds each `../name`. Such a folder is copied too, so later edits to it reach no trial."""
    named = set(re.findall(r"(?:\.\./)+[\w-][\w.-]*", text))
    paths = {Path(os.path.normpath(home / name)) for name in named}
    return sorted(p for p in paths if os.access(p, os.R_OK) and not home.is_relative_to(p))


def _by_size(names: list[str]) -> tuple[list[str], list[str]]:
    """Returns the files to copy, and those to link."""
    sizes = {}
    for name in names:
        with suppress(OSError):
            sizes[name] = Path(name).stat().st_size
    small, large, room = [], [], _ALL_SMALL_BYTES
    for name in sorted(sizes, key=sizes.__getitem__):
        if name.endswith(_CODE) or sizes[name] <= min(_SMALL_BYTES, room):
            small.append(name)
            room -= sizes[name]
        else:
            large.append(name)
    return small, large
