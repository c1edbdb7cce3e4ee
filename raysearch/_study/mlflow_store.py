"""Keeps a study's own MLflow database fit to open."""

import logging
import sqlite3
from contextlib import closing

import sqlalchemy

from .folder import StudyFolder
from .storage import sqlite_url

log = logging.getLogger("raysearch")

FOLDER_TAG = "raysearch.folder"


def clear_if_unsound(folder: StudyFolder) -> None:
    """Only the driver may call it. MLflow is then filled anew from the record."""
    path = folder.mlflow
    if not path.exists():
        return
    try:
        with closing(sqlite3.connect(path, timeout=60)) as database:
            sound = database.execute("PRAGMA quick_check(1)").fetchone() == ("ok",)
            tables = database.execute("SELECT name FROM sqlite_master").fetchall()
            if sound and ("runs",) in tables and database.execute("SELECT 1 FROM runs").fetchone():
                return
    except sqlite3.OperationalError:  # locked, or on a disk in trouble
        raise
    except sqlite3.DatabaseError:
        sound = False
    if sound:  # a kill while MLflow lays out its tables leaves some that it cannot go on from
        path.unlink()
    else:
        path.replace(aside := path.with_suffix(".damaged.db"))
        log.warning("%s was damaged, and is built anew. It is kept as %s.", path.name, aside.name)


def make_current(folder: StudyFolder) -> None:
    """For a study that has been moved, or that an older MLflow wrote."""
    from mlflow.store.db import utils

    if not folder.mlflow.exists():
        return
    engine = sqlalchemy.create_engine(sqlite_url(folder.mlflow))
    try:
        if utils._get_schema_version(engine) != utils._get_latest_schema_revision():
            utils._upgrade_db(engine)
    finally:
        engine.dispose()
    point_artifacts_here(folder)


def point_artifacts_here(folder: StudyFolder, run_id: str | None = None) -> None:
    """Make each run's artifact folder its folder in the study, wherever the study now lies.

    MLflow stores absolute paths, and has no call that sets or changes one.
    """
    root = folder.path.as_uri()
    with closing(sqlite3.connect(folder.mlflow, timeout=60)) as database, database:
        database.execute(
            """UPDATE runs SET artifact_uri = :root || '/' || tags.value FROM tags
            WHERE tags.run_uuid = runs.run_uuid AND tags.key = :key
            AND (:run IS NULL OR runs.run_uuid = :run)""",
            {"root": root, "key": FOLDER_TAG, "run": run_id},
        )
        if run_id is None:
            database.execute("UPDATE experiments SET artifact_location = ?", [f"{root}/artifacts"])
            database.execute(
                "UPDATE logged_models SET artifact_location = ? || model_id || '/artifacts'",
                [f"{root}/artifacts/models/"],
            )
