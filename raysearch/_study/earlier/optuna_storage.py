"""Reads a study from one of Optuna's storages, and never writes to it."""

import shutil
import sqlite3
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import optuna
from optuna.storages import BaseStorage, JournalStorage, RDBStorage
from optuna.storages.journal import JournalFileBackend
from optuna.study import StudyDirection
from optuna.trial import TrialState

from ..._base.errors import suggest
from ..._space.space import Space
from ..views.sqlite import sqlite_url
from .runs import ForeignRun, Unusable

_SQLITE, _JOURNAL = b"SQLite format 3\0", b'{"op_code"'


def is_storage(place: str) -> bool:
    return "://" in place or _start_of(place).startswith((_SQLITE, _JOURNAL))


def read_storage(place: str, name: str | None, space: Space) -> list[ForeignRun]:
    """`name` is that of the study, which may be left out if only one has trials."""
    try:
        with warnings.catch_warnings(action="ignore"), _opened(place) as storage:
            study = optuna.load_study(study_name=_choose(storage, name), storage=storage)
            names, directions, trials = study.metric_names or [], study.directions, study.trials
    except Unusable:
        raise
    except Exception as error:
        reason = str(error).partition("\n")[0].rstrip(".")
        raise Unusable(f"cannot be read as an Optuna storage ({reason}). Check it.") from error
    index = names.index(space.metric) if space.metric in names else 0
    if (mode := "max" if directions[index] == StudyDirection.MAXIMIZE else "min") != space.mode:
        raise Unusable(
            f"{mode}imised its value, and this study ranks by {space.metric} ({space.mode}). Name "
            "a study of the same metric."
        )
    # A trial of Optuna's also fails when its process is interrupted, so that says nothing.
    return [
        ForeignRun(
            trial.params, trial.values[index] if trial.state == TrialState.COMPLETE else None
        )
        for trial in trials
        if trial.state in (TrialState.COMPLETE, TrialState.PRUNED)
    ]


def _start_of(file: str) -> bytes:
    with Path(file).open("rb") as opened:
        return opened.read(len(_SQLITE))


def _choose(storage: BaseStorage, name: str | None) -> str:
    studies = storage.get_all_studies()
    names = [each.study_name for each in studies if storage.get_n_trials(each._study_id)]
    if name is not None and name not in names:
        raise Unusable(f"names no study that has trials. {suggest(name, names)}")
    if not names:
        raise Unusable("has no trials. Let its study run, or remove the key.")
    if name is None and len(names) > 1:
        raise Unusable(f"holds the studies {', '.join(names)}. Add one to it, as #{names[0]}.")
    return name or names[0]


@contextmanager
def _opened(place: str) -> Iterator[BaseStorage]:
    """A file is read from a copy, which is upgraded if an older Optuna wrote it."""
    with tempfile.TemporaryDirectory(prefix="raysearch-") as scratch:
        copy, is_file = Path(scratch, "copy"), "://" not in place
        if is_file and _start_of(place).startswith(_JOURNAL):
            yield JournalStorage(JournalFileBackend(str(shutil.copyfile(place, copy))))
            return
        if is_file:
            with (
                closing(sqlite3.connect(f"{Path(place).as_uri()}?mode=ro", uri=True)) as original,
                closing(sqlite3.connect(copy)) as target,
            ):
                original.backup(target)
        storage = RDBStorage(
            sqlite_url(copy) if is_file else place,
            skip_compatibility_check=is_file,
            skip_table_creation=True,
        )
        try:
            if is_file and storage.get_current_version() != storage.get_head_version():
                storage.upgrade()
            yield storage
        finally:
            storage.remove_session()
            storage.engine.dispose()
