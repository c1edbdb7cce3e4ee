"""The copy of a user's project that a run takes at its start, and that its trials work from.

Folders are made anew. Code, small files and models are copied, and large data is linked.
Everything is laid out by its absolute path, so that `../data` leads where it always did.
"""

import hashlib
import json
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from itertools import islice
from pathlib import Path
from typing import Self

from ..._base.files import walk_files
from ..._space.settings import Settings
from ..._trainable.user_code import in_file
from .live_files import Stamp, copy_file, stamp_of

_ENTRIES = 6000
"""How many files and folders are made anew. A folder that does not fit is linked whole."""
_SMALL_BYTES, _ALL_SMALL_BYTES = 16 * 2**20, 256 * 2**20
_ALL_MODEL_BYTES = 16 * 2**30
_WATCHED_FILES = 20_000
_LEVELS_UP = 3

_CODE = (".py", ".sh", ".yml", ".yaml", ".toml", ".cfg", ".ini", ".gin")
_TOOL_FOLDERS = (".git", ".hg", ".svn", ".cache", ".local", "node_modules", "site-packages")
_TOOL_MARKS = ("pyvenv.cfg", "conda-meta", "study.json")
_OUTPUT_WORDS = ("checkpoints", "models", "weights", "logs", "runs", "outputs", "results")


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
    path: Path
    """Holds the copy, and the working folders of the trials."""
    home: str
    """The folder in which the user's code would run without us."""
    roots: list[str]
    """`home`, and the folders beside it that the code or the search space names."""
    folders: list[str]
    copies: dict[str, str]
    """For each original, the file to copy from."""
    links: list[str]
    watched: Mapping[str, Stamp]
    """Linked data, as it stood at the start."""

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
        return Path(f"{self.path}/project{self.home}")

    def overwritten(self) -> str | None:
        """Returns a file of the linked data that has changed since the run began, if any has."""
        for name, stamp in self.watched.items():
            try:
                if stamp_of(Path(name).stat()) != tuple(stamp):
                    return name
            except FileNotFoundError:
                return name
        return None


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
    texts = [json.dumps([settings.command, settings.resume, settings.params], default=str)]
    texts += map(_text_of, survey.layout.files)
    text = "\n".join(texts)
    roots += _named_neighbours(home, text)
    for root in [*roots, *shares]:
        survey.add(root)
    layout = survey.finish(home)

    frozen, models, large = _sort_files(layout.files, shutil.disk_usage(path).free)
    copies = {name: name for name in models}
    Path(f"{path}/project{home}").mkdir(parents=True)
    for name in frozen:
        try:
            copy_file(Path(name), Path(copies.setdefault(name, f"{path}/project{name}")))
        except (PermissionError, FileNotFoundError):
            del copies[name]
    project = Project(
        path=path,
        home=str(home),
        roots=[*map(str, roots)],
        folders=sorted(set(layout.folders)),
        copies=copies,
        links=[*layout.links, *layout.data_folders, *large],
        watched=_stamps([n for n in [*large, *layout.data_folders] if _may_be_data(n, home, text)]),
    )
    facts = {key: value for key, value in asdict(project).items() if key != "path"}
    (path / "project.json").write_text(json.dumps(facts))
    return project


def place_for_copy(study: Path) -> Path:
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
            self.layout.extend(self._folder(root, _ENTRIES, (), required=not self._roots))
        self._roots.add(root)

    def finish(self, home: Path) -> Layout:
        """Links whatever else lies in the folders just above the project."""
        known = {name for paths in vars(self.layout).values() for name in paths}
        known.update(map(str, self._ours))
        for parent in home.parents[:_LEVELS_UP]:
            with suppress(OSError), os.scandir(parent) as entries:
                self.layout.links += [e.path for e in islice(entries, 1000) if e.path not in known]
        return self.layout

    def _folder(
        self, folder: Path, room: int, above: tuple[Path, ...], required: bool = False
    ) -> Layout:
        if folder in self._ours or folder in self._roots or folder.name == "__pycache__":
            return Layout()
        try:
            if folder in self._shares or folder.resolve() in above:
                return Layout(links=[str(folder)])
            if not required and _belongs_to_a_tool(folder):
                return Layout(links=[str(folder)])
            required = required or any(share.is_relative_to(folder) for share in self._shares)
            if folder.name.endswith(_OUTPUT_WORDS) or (folder / "__init__.py").exists():
                room = max(room, _ENTRIES // 3)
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
        if cramped and left // len(cramped) > 1.5 * share:
            parts |= {f: self._folder(f, left // len(cramped), above) for f in cramped}
        return [*parts.values()]


def _belongs_to_a_tool(folder: Path) -> bool:
    if folder.name in _TOOL_FOLDERS or (folder.name[0] == "." and folder.parent == Path.home()):
        return True
    return any((folder / m).exists() for m in _TOOL_MARKS)


def _must_be_linked(entry: os.DirEntry[str]) -> bool:
    """Python looks for a linked script's modules beside its target. A pipe cannot be copied."""
    if entry.is_symlink():
        return entry.name.endswith(".py")
    return not stat.S_ISREG(entry.stat().st_mode)


def _script_folders(settings: Settings, home: Path) -> list[Path]:
    code = in_file(settings.trainable)
    scripts = [code[0]] if code else [Path(w) for w in settings.command or () if w.endswith(".py")]
    folders = [Path(os.path.normpath(home / script)).parent for script in scripts]
    return [f for f in folders if f.is_dir() and "site-packages" not in f.parts]


def _text_of(name: str) -> str:
    with suppress(OSError):
        if name.endswith((*_CODE, ".json")) and Path(name).stat().st_size < 2**18:
            return Path(name).read_text("utf-8", "replace")
    return ""


def _named_neighbours(home: Path, text: str) -> list[Path]:
    """Finds `../name` in the text and, for paths that are joined in code, a quoted `"name"`."""
    named = set(re.findall(r"(?:\.\./)+[\w-][\w.-]*", text))
    if home.parent != home.parent.parent and re.search(r"""["']\.\.["']|\.parent|dirname""", text):
        named.update(f"../{name}" for name in re.findall(r"""["']([\w-][\w.-]*)["'/]""", text))
    paths = {Path(os.path.normpath(home / name)) for name in named}
    return sorted(p for p in paths if os.access(p, os.R_OK) and not home.is_relative_to(p))


def _sort_files(names: list[str], free_bytes: int) -> tuple[list[str], list[str], list[str]]:
    """Returns the files to copy now, the large models to copy for trials, and the large data."""
    sizes = {}
    for name in names:
        with suppress(OSError):
            sizes[name] = Path(name).stat().st_size
    frozen, others, models, large = [], [], [], []
    small_room, model_room = _ALL_SMALL_BYTES, min(free_bytes // 10, _ALL_MODEL_BYTES)
    for name in sorted(sizes, key=sizes.__getitem__):
        if name.endswith(_CODE) or sizes[name] <= min(_SMALL_BYTES, small_room):
            frozen.append(name)
            small_room -= sizes[name]
        else:
            others.append(name)
    for name in sorted(others, key=lambda name: name.count("/")):  # old runs tend to lie deeper
        if sizes[name] <= model_room:
            models.append(name)
            model_room -= sizes[name]
        else:
            large.append(name)
    return frozen, models, large


def _may_be_data(name: str, home: Path, text: str) -> bool:
    """A folder that nothing names may be that of other work, which is free to change it."""
    path = Path(name)
    if not path.is_relative_to(home) or (path.parent == home and path.is_file()):
        return True
    return path.relative_to(home).parts[0] in text


def _stamps(linked: list[str]) -> dict[str, Stamp]:
    paths = [path for path in map(Path, linked) if not path.is_dir()]
    folders = [path for path in map(Path, linked) if path.is_dir()]
    for folder in folders:
        paths += islice(walk_files(folder), max(1, _WATCHED_FILES // len(folders)))
    stamps = {}
    for path in paths:
        with suppress(OSError):
            stamps[str(path)] = stamp_of(path.stat())
    return stamps
