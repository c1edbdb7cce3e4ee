"""Keeps a study's own `mlflow.db` fit to open. Here is all the SQL that MLflow has no call for.

It must run on the oldest SQLite that MLflow accepts, 3.31, which has no `iif` or `UPDATE FROM`.
"""

import sqlite3
import tempfile
from contextlib import suppress
from pathlib import Path

import mlflow
import sqlalchemy
from mlflow.store.db import utils

from ..._base.environment import cache_folder
from ..._base.files import write_whole
from ..folder import StudyFolder
from .sqlite import check_integrity, connect, remove_database, sqlite_url

FOLDER_TAG = "raysearch.folder"

_FOLDER = f"FROM tags WHERE tags.run_uuid = runs.run_uuid AND key = '{FOLDER_TAG}'"
# `mlflow gc` deletes the artifact folder of a deleted run, and that is the trial's own folder.
_POINT_RUNS = f"""UPDATE runs SET artifact_uri = {{root}} || '/' || (
        SELECT CASE lifecycle_stage WHEN 'deleted' THEN 'artifacts/deleted' ELSE value END {_FOLDER}
    ) WHERE EXISTS (SELECT 1 {_FOLDER})"""


def prepare(folder: StudyFolder) -> None:
    """Create the database, or check it and adapt it to this MLflow and to the study's place."""
    if not folder.mlflow.exists():
        remove_database(folder.mlflow)
        write_whole(folder.mlflow, _empty_database())
    check_integrity(folder.mlflow)
    with connect(folder.mlflow) as database:
        # SQLite keeps no checksums, so zeroed text passes its check.
        for table in ("experiments", "runs", "tags", "params"):
            for row in database.execute(f"SELECT * FROM {table}"):
                if any(isinstance(value, str) and "\0" in value for value in row):
                    raise sqlite3.DatabaseError(f"the table {table} holds zeroed text")
    _upgrade(folder.mlflow)
    _point_here(folder)


def adopt_run(folder: StudyFolder, run_id: str, former_id: str | None) -> str:
    """Point a new run at its folder, and give it the id that it had before a rebuild."""
    with connect(folder.mlflow) as database, database:
        taken = database.execute("SELECT 1 FROM runs WHERE run_uuid = ?", [former_id]).fetchone()
        if former_id and not taken:
            for table in ("metrics", "latest_metrics", "params", "tags"):
                database.execute(f"DELETE FROM {table} WHERE run_uuid = ?", [former_id])
            for table in ("runs", "tags"):
                statement = f"UPDATE {table} SET run_uuid = ? WHERE run_uuid = ?"
                database.execute(statement, [former_id, run_id])
            run_id = former_id
        statement = _POINT_RUNS.format(root="?") + " AND runs.run_uuid = ?"
        database.execute(statement, [folder.path.as_uri(), run_id])
    return run_id


def stored_points(folder: StudyFolder, run_id: str) -> set[tuple[str, int, float | None]]:
    """Return the name, step and value of each point of a run's metrics. NaN is None."""
    query = "SELECT key, step, CASE WHEN NOT is_nan THEN value END FROM metrics WHERE run_uuid = ?"
    with connect(folder.mlflow) as database:
        return set(database.execute(query, [run_id]))


def clear_run(folder: StudyFolder, run_id: str) -> None:
    """Delete a run's metrics and parameters, so that they can be logged again."""
    with connect(folder.mlflow) as database, database:
        for table in ("metrics", "latest_metrics", "params"):
            database.execute(f"DELETE FROM {table} WHERE run_uuid = ?", [run_id])


def _point_here(folder: StudyFolder) -> None:
    """MLflow stores absolute paths, which a move of the study makes wrong."""
    root = folder.path.as_uri()
    point_runs = _POINT_RUNS.format(root=f"'{root}'")  # a URI has no quotes in it
    with connect(folder.mlflow) as database, database:
        database.execute(point_runs)
        database.execute("DROP TRIGGER IF EXISTS raysearch_artifacts")
        database.execute(
            f"""CREATE TRIGGER raysearch_artifacts AFTER UPDATE OF lifecycle_stage ON runs
            BEGIN {point_runs} AND runs.run_uuid = new.run_uuid; END"""
        )
        database.execute("UPDATE experiments SET artifact_location = ?", [f"{root}/artifacts"])
        database.execute(
            "UPDATE logged_models SET artifact_location = ? || model_id || '/artifacts'",
            [f"{root}/artifacts/models/"],
        )


def _upgrade(path: Path) -> None:
    engine = sqlalchemy.create_engine(sqlite_url(path))
    try:
        if utils._get_schema_version(engine) != utils._get_latest_schema_revision():
            with connect(path) as database:  # a migration cannot rename the tables that it names
                database.execute("DROP TRIGGER IF EXISTS raysearch_artifacts")
            utils._upgrade_db(engine)
    finally:
        engine.dispose()


def _empty_database() -> bytes:
    """MLflow lays out its tables by replaying all its migrations, so the result is cached."""
    cached = cache_folder() / "mlflow" / f"empty-{mlflow.__version__}.db"
    with suppress(OSError, sqlite3.DatabaseError):
        if content := cached.read_bytes():
            check_integrity(cached)
            return content
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "mlflow.db")
        engine = sqlalchemy.create_engine(sqlite_url(path))
        utils._initialize_tables(engine)
        engine.dispose()
        content = path.read_bytes()
    with suppress(OSError):
        write_whole(cached, content)
    return content
