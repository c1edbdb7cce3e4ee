"""Finds a study in MLflow, and adds its HTML report and its exported models there."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Experiment, LoggedModelOutput, Run, ViewType

from ..._base.errors import StudyError
from ..._base.passwords import hide_password
from ..folder import Manifest, StudyFolder
from .mlflow_store import FOLDER_TAG, prepare
from .mlflow_uploads import private_files
from .sqlite import sqlite_url

STUDY_TAG = "raysearch.study"


def open_client(folder: StudyFolder, manifest: Manifest) -> MlflowClient:
    if server := manifest.tracking_server:  # it is stored without its password
        given = os.environ.get("MLFLOW_TRACKING_URI", "")
        return MlflowClient(given if hide_password(given) == server else server)
    prepare(folder)
    return MlflowClient(sqlite_url(folder.mlflow))


def release(client: MlflowClient) -> None:
    """Close the connections that MLflow pools, which would outlive a replaced `mlflow.db`."""
    if engine := getattr(client._tracking_client.store, "engine", None):
        engine.dispose()


def find_experiment(client: MlflowClient, manifest: Manifest) -> str:
    """Return the id of the study's experiment, which is created if need be."""
    name = manifest.name
    if manifest.tracking_server is None:
        found = [e for e in client.search_experiments(ViewType.ALL) if e.experiment_id != "0"]
        if experiment := min(found, key=lambda e: int(e.experiment_id), default=None):
            if _is_deleted(experiment):
                client.restore_experiment(experiment.experiment_id)
            return experiment.experiment_id
    elif chosen := os.environ.get("MLFLOW_EXPERIMENT_ID"):
        return chosen
    else:
        # To restore an experiment on a server would bring back other people's deleted runs.
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or name
        while (experiment := client.get_experiment_by_name(name)) and _is_deleted(experiment):
            name = f"{name}-{manifest.id[:4]}"
        if experiment:
            return experiment.experiment_id
    location = None if manifest.tracking_server else Path(manifest.path, "artifacts").as_uri()
    tags = {"mlflow.experimentKind": "custom_model_development"}
    return client.create_experiment(name, location, tags)


def find_runs(
    client: MlflowClient, experiment: str, query: str, view: int = ViewType.ACTIVE_ONLY
) -> Iterator[Run]:
    """Yield the runs that match, the newest first."""
    page = None
    while page is None or page.token:
        token = None if page is None else page.token
        page = client.search_runs([experiment], query, view, page_token=token)
        yield from page


def log_report(folder: StudyFolder, report: Path) -> None:
    """Make the HTML report an artifact of the study's own run."""
    manifest = folder.manifest()
    if manifest.tracking_server is None:
        (copy := folder.setup / report.name).unlink(missing_ok=True)
        try:
            copy.hardlink_to(report)
        except OSError:  # not every file system has links
            shutil.copyfile(report, copy)
        return
    query = f"tags.`{STUDY_TAG}` = '{manifest.id}' AND tags.`{FOLDER_TAG}` = '{folder.setup.name}'"
    with _client(folder) as client:
        for run in find_runs(client, find_experiment(client, manifest), query):
            client.log_artifact(run.info.run_id, str(report))


def log_model(folder: StudyFolder, run_id: str, export: Path) -> str:
    """Log an export as the model of a trial's run, and return its URI."""
    if folder.manifest().tracking_server and (private := private_files(export)):
        raise StudyError(f"only you may read {private[0]}, so the model is not sent to a server.")
    with _client(folder) as client:
        experiment = client.get_run(run_id).info.experiment_id
        model = client.create_logged_model(experiment, "model", source_run_id=run_id).model_id
        client.log_model_artifacts(model, str(export))
        client.finalize_logged_model(model, "READY")
        client.log_outputs(run_id, [LoggedModelOutput(model, step=0)])
    return f"models:/{model}"


@contextmanager
def _client(folder: StudyFolder) -> Iterator[MlflowClient]:
    """MLflow's errors quote the server's address with its password, so they are not passed on."""
    try:
        client = open_client(folder, folder.manifest())
        try:
            yield client
        finally:
            release(client)
    except Exception as error:
        raise StudyError(hide_password(str(error))) from None


def _is_deleted(experiment: Experiment) -> bool:
    return experiment.lifecycle_stage == "deleted"
