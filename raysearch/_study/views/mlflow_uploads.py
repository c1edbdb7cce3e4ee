"""Sends a run's files to a tracking server."""

import logging
import os
import stat
import traceback
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from ..._base.errors import brief
from ..._base.passwords import hide_password

log = logging.getLogger("raysearch")

_NOT_ARTIFACTS = ("record.jsonl", "resume")
_READABLE = stat.S_IRGRP | stat.S_IROTH


class Uploads:
    """Uploads runs' files to a tracking server. A fault there costs only files, never metrics."""

    def __init__(self, tracking_uri: str) -> None:
        self._tracking_uri, self._warned = tracking_uri, False
        self._sent: dict[str, dict[str, tuple[int, int | None]]] = {}

    def send(self, artifact_uri: str, folder: Path, files: dict[str, os.stat_result]) -> bool:
        """Upload what is new in `files`, delete what `folder` has lost, and return the success."""
        try:
            store = get_artifact_repository(artifact_uri, self._tracking_uri)
            if artifact_uri not in self._sent:
                self._sent[artifact_uri] = {name: (size, None) for name, size in _listing(store)}
            sent = self._sent[artifact_uri]
            for name, status in files.items():
                version = status.st_size, status.st_mtime_ns
                # The server tells only sizes, so a file of an earlier run may have changed unseen.
                if sent.get(name) != version and not _kept(name, sent.get(name), status):
                    with suppress(FileNotFoundError):  # the trial has replaced it meanwhile
                        store.log_artifact(str(folder / name), name.rpartition("/")[0] or None)
                        sent[name] = version
        except Exception as error:
            details = "".join(traceback.format_exception(error))
            log.debug("An upload failed\n%s", hide_password(details))
            if not self._warned:
                reason = brief(hide_password(str(error)))
                log.warning("MLflow gets the metrics, but files could not be sent: %s", reason)
            self._warned = True
            return False
        ours = [name for name, (_, time) in sent.items() if time or _is_named_by_step(name)]
        for name in ours:
            if not (folder / name).exists():
                del sent[name]
                with suppress(Exception):  # some stores cannot delete, and some users may not
                    store.delete_artifacts(name)
        return True


def artifacts(folder: Path, skip: tuple[str, ...] = ()) -> dict[str, os.stat_result]:
    """List the files to send, by artifact path. Hidden, linked and private ones stay here."""
    found = {}
    for parent, folders, names in os.walk(folder):
        left_out = (*_NOT_ARTIFACTS, *skip) if parent == str(folder) else ()
        folders[:] = [name for name in folders if name[0] != "." and name not in left_out]
        for file in (Path(parent, n) for n in names if n[0] != "." and n not in left_out):
            with suppress(FileNotFoundError):
                name, status = file.relative_to(folder).as_posix(), file.lstat()
                if stat.S_ISREG(status.st_mode) and not _is_private(name, status, folder):
                    found[name] = status
    return dict(sorted(found.items()))


def private_files(folder: Path) -> list[str]:
    """List the files in a folder that are not to leave this machine."""
    files = {f.relative_to(folder).as_posix(): f for f in folder.rglob("*") if f.is_file()}
    return sorted(name for name, file in files.items() if _is_private(name, file.stat(), folder))


def _is_private(name: str, status: os.stat_result, folder: Path) -> bool:
    """Under a umask of 077 only its owner reads any file, and then only source counts as private.

    The safetensors library writes its files with mode 600 whatever the umask is.
    """
    if status.st_mode & _READABLE or name.endswith(".safetensors"):
        return False
    return name.startswith(("source/", "code/")) or bool(folder.stat().st_mode & _READABLE)


def _is_named_by_step(name: str) -> bool:
    return name.startswith(("checkpoints/", "pictures/"))


def _kept(name: str, sent: tuple[int, int | None] | None, status: os.stat_result) -> bool:
    return _is_named_by_step(name) and sent == (status.st_size, None)


def _listing(store: ArtifactRepository) -> Iterator[tuple[str, int]]:
    for folder in ("checkpoints", "pictures"):
        for file in store.list_artifacts(folder):
            yield file.path, file.file_size
