"""What the two SQLite views of a study, `optuna.db` and `mlflow.db`, have in common."""

import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import quote

_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


def sqlite_url(path: Path) -> str:
    """Return the URL under which Optuna and MLflow open the file."""
    return f"sqlite:///{quote(str(path), safe=' +/')}"


def connect(path: Path) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(path, timeout=60))


def open_or_rebuild(
    path: Path, attempt: Callable[[], None], close: Callable[[], None]
) -> Path | None:
    """Call `attempt`, which opens the database or creates it. Return where a damaged one now lies.

    A file is damaged only if the same attempt succeeds without it. Otherwise the fault lies
    elsewhere, as in a SQLite that is too old, and the file stays.
    """
    existed, aside = path.exists(), path.with_suffix(".suspect.db")
    try:
        attempt()
        return None
    except Exception as error:
        if not (existed and _may_be_damage(error)):
            raise
    close()
    path.replace(aside)
    remove_database(path)
    try:
        attempt()
    except Exception:
        close()
        remove_database(path)
        aside.replace(path)
        raise
    return aside


def _may_be_damage(error: BaseException | None) -> bool:
    """Rule out a database that is locked, or on a disk in trouble."""
    while error:
        if isinstance(error, OSError):
            return False
        if isinstance(error, sqlite3.Error) and (code := getattr(error, "sqlite_errorcode", 0)):
            return code & 0xFF in (*_DAMAGE, sqlite3.SQLITE_CONSTRAINT)
        error = error.__cause__ or error.__context__
    return True


def check_integrity(path: Path) -> None:
    """Raise `sqlite3.DatabaseError` if any page or index of the file is damaged."""
    with connect(path) as database:
        (verdict,) = database.execute("PRAGMA integrity_check(1)").fetchone()
    if verdict != "ok":
        raise sqlite3.DatabaseError(verdict)


def remove_database(path: Path) -> None:
    """Delete the file and its journals, which SQLite would apply to the next file of that name."""
    for ending in ("-journal", "-wal", "-shm", ""):
        path.with_name(path.name + ending).unlink(missing_ok=True)


def file_state(path: Path) -> tuple[int, int, int] | None:
    """Return a value that changes when anybody writes, replaces or deletes the file."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def has_enqueued_trials(path: Path) -> bool:
    """Say whether a user has called Optuna's `enqueue_trial` on a database."""
    with suppress(sqlite3.Error):
        if path.exists():
            with connect(path) as database:
                query = "SELECT 1 FROM trials WHERE state = 'WAITING'"
                return database.execute(query).fetchone() is not None
    return False
