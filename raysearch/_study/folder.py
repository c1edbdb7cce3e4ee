"""The study folder: where things lie, what study it is, and who may write to it."""

import json
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from .._base.errors import InputError
from .._base.files import user_path
from .._base.nested import with_any_keys, with_text_keys
from .._space.constraints import Constraint
from .._space.settings import ENDLESS
from .._space.yaml.document import Document, read_document
from .copies import copy_of, is_stored, read_checked, restore, write_twice
from .format1.space import upgrade_space
from .objective import Objective
from .trial import TrialRecord
from .trial_files import TrialFiles

FORMAT = 3
SCORED_BY = "the metric that picks a trial's report"
"""The key of an identity whose `metric` is one that raysearch measures."""

_MANIFEST, _LOCK = "study.json", ".lock"


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """The content of `study.json`: which study a folder holds. Its fields are stored keys."""

    format: int = FORMAT
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    name: str
    command: str
    """tune or train."""
    identity: dict[str, Any]
    defaults: dict[str, Any] | None
    searched: list[list[Any]]
    """The path of each searched parameter."""
    folder: str
    """Where the search space lay."""
    path: str
    """Where the study itself lay."""
    tracking_server: str | None
    other_objectives: dict[str, str] = field(default_factory=dict)
    """The mode of each objective after the first. Like the constraints, they may be edited."""
    constraints: list[dict[str, Any]] = field(default_factory=list)
    """The fields of each `Constraint`."""
    scheduler: str = "halving"

    @cached_property
    def objective(self) -> Objective:
        metric, mode, use = (self.identity[key] for key in ("metric", "mode", "search.score"))
        constraints = tuple(Constraint(**fields) for fields in self.constraints)
        others = tuple(self.other_objectives.items())
        scored_by = tuple(self.identity[SCORED_BY]) if SCORED_BY in self.identity else None
        return Objective(metric, mode, use, others, constraints, scored_by)

    @property
    def steps(self) -> int:
        return self.identity["steps"] or ENDLESS


class StudyFolder:
    """The folder of a study, with the path of each of its files."""

    def __init__(self, path: Path) -> None:
        self.path = path = user_path(path).resolve()
        self.notes = path / "notes.json"
        self.problems = path / "problems.json"
        self.optuna = path / "optuna.db"
        self.mlflow = path / "mlflow.db"
        self.log = path / "raysearch.log"
        self.setup = path / "setup"
        self.space = self.setup / "space.yml"
        self.sources = self.setup / "source"
        self.parser = path / "parser.json"

    def files(self, trial: TrialRecord) -> TrialFiles:
        return TrialFiles(self.path / "trials" / trial.name)

    def manifest(self) -> Manifest:
        file = self.path / _MANIFEST
        self._refuse_newer(file.read_bytes)
        self._refuse_newer(lambda: read_checked(file))
        try:
            return Manifest(**with_any_keys(json.loads(read_checked(file))))
        except (FileNotFoundError, NotADirectoryError):
            raise InputError(
                f"{self.path} is not a study. Name a folder that `raysearch tune` printed."
            ) from None
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{file} is damaged ({error}). Restore it from a copy.") from error

    def _refuse_newer(self, read: Callable[[], bytes]) -> None:
        """The file is asked as well as its copy, since a later format may keep no such copy."""
        found = FORMAT
        with suppress(OSError, ValueError, LookupError, TypeError):
            found = max(found, json.loads(read())["format"])
        if found > FORMAT:
            raise InputError(
                f"{self.path} is a study of format {found}, and this raysearch reads up to "
                f"{FORMAT}. Upgrade raysearch."
            )

    def read_space(self) -> Document:
        """Return the search space that the study last ran with."""
        content = None
        with suppress(OSError):  # `read_document` has the message
            content = read_checked(self.space)
        return upgrade_space(read_document(self.space, content), self.manifest().format)

    @property
    def has_space(self) -> bool:
        return is_stored(self.space)

    def restore(self) -> None:
        """Mend the study's own files from their copies. Only the holder of the lock may."""
        for file in (self.path / _MANIFEST, self.notes, self.problems, self.space):
            restore(file)

    def write_manifest(self, manifest: Manifest) -> None:
        content = json.dumps(with_text_keys(asdict(manifest)), indent=2)
        write_twice(self.path / _MANIFEST, content)

    def existing(self, wanted: Manifest) -> Manifest | None:
        """Return the study that is here, if any. Refuse another study, or other things."""
        if not is_study(self.path):
            ours = (_LOCK, f".{_MANIFEST}.", f"..{_MANIFEST}.", ".DS_Store", "lost+found")
            if self.path.is_file() or any(not p.name.startswith(ours) for p in self.path.glob("*")):
                raise InputError(
                    f"{self.path} holds other things. Give --out a new or empty folder."
                )
            return None
        found = self.manifest()
        old, new = ({"command": m.command, **m.identity} for m in (found, wanted))
        changes = [
            f"{key} was {old.get(key, 'not set')} and is now {new.get(key, 'not set')}"
            for key in old | new
            if old.get(key) != new.get(key)
        ]
        if changes:
            raise InputError(
                f"{self.path} holds a different study: {'; '.join(changes)}. "
                "Change it back to resume that study, or give --out another folder."
            )
        return found

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the study's lock. The operating system frees it however the process ends."""
        lock = FileLock(self.path / _LOCK, timeout=0.5)  # `show` takes it for an instant
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise InputError(
                f"Another raysearch is running the study in {self.path}. Watch it with "
                "`raysearch show`, or give --out another folder."
            ) from None
        except OSError as error:
            raise InputError(
                f"Cannot write to {self.path}: {error.strerror}. Give --out another folder."
            ) from error
        try:
            yield
        finally:
            lock.release()

    def is_running(self) -> bool:
        try:
            with FileLock(self.path / _LOCK, timeout=0):
                return False
        except OSError as error:  # a folder that we may only read counts as at rest
            return isinstance(error, Timeout)


def is_study(path: Path) -> bool:
    return is_stored(path / _MANIFEST)


def latest_study() -> Path:
    names = (_MANIFEST, copy_of(Path(_MANIFEST)).name)
    patterns = [f"{place}{name}" for place in ("", "*/", "studies/*/") for name in names]
    found = [file for pattern in patterns for file in Path.cwd().glob(pattern)]
    if not found:
        raise InputError("There is no study here or under studies/. Name its folder.")
    return max(found, key=lambda file: file.stat().st_mtime).parent
