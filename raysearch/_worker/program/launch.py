"""Starts a command in a trial's working folder, with the hook inside it."""

import os
import re
import shlex
import signal
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from ... import _hook
from ..._base.environment import search_path
from ..._base.passwords import hide_password
from ..._space.yaml.macros import macros_in
from ..events import EventStream
from ..messages import Device
from ..output import OutputFile
from ..reading import Failure
from ..workdir.working_folder import WorkingFolder
from .process import ProcessGroup

_STARTUP = Path(_hook.__file__).with_name("startup")
_SECRET = re.compile(r"envvar:(.*(?:key|token|secret|password).*)", re.IGNORECASE)
_OF_ANOTHER_STORE = ("MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_ID")


def launch(
    words: Sequence[str],
    as_written: Sequence[str],
    folder: WorkingFolder,
    device: Device,
    output: OutputFile,
    stream: EventStream,
) -> ProcessGroup:
    """Runs the words, after showing them in `output`. Raises `Failure` if they cannot be run."""
    output.write(f"$ {_shown(words, as_written)}\n")
    output.last_line = ""
    environment = hooked(_environment(folder, device), stream)
    try:
        return folder.start(
            lambda: ProcessGroup(_with_hook(words), folder.path, environment, output, stream)
        )
    except OSError as error:
        raise Failure(f"cannot run {words[0]}: {error.strerror}") from error


def hooked(environment: Mapping[str, str], stream: EventStream) -> dict[str, str]:
    """Returns an environment in which any Python starts the hook."""
    path = os.pathsep.join(filter(None, [str(_STARTUP), environment.get("PYTHONPATH")]))
    kept = {name: value for name, value in environment.items() if name not in _OF_ANOTHER_STORE}
    return kept | {"PYTHONPATH": path, "RAYSEARCH_HOOK": stream.folder}


def how_it_failed(status: int, output: OutputFile) -> str:
    """Says how a command ended, with its last words."""
    how = f"exited with status {status}"
    if status < 0:
        how = f"was ended by a signal ({signal.strsignal(-status)})"
    return how + (f": {output.last_line[:300]}" if output.last_line else "")


def _with_hook(words: Sequence[str]) -> list[str]:
    """With `-I`, `-E` or `-S`, Python runs no `sitecustomize` of ours, so that is run first."""
    switches = 1
    while switches < len(words) and re.fullmatch(r"-[bBdEiIOPqsSuv]+", words[switches]):
        switches += 1
    is_python = Path(words[0]).name.startswith("python")
    if not (is_python and re.search("[IES]", "".join(words[1:switches]))):
        return [*words]
    if switches == len(words) or re.match(r"-[^mc]|-..", words[switches]):
        return [*words]
    return [*words[:switches], "-u", str(_STARTUP / "sitecustomize.py"), *words[switches:]]


def _environment(folder: WorkingFolder, device: Device) -> Mapping[str, str]:
    """A project that is on Python's path, or installed as editable, is imported from the copy."""
    environment = {
        **os.environ,
        "PATH": search_path(),
        "PWD": str(folder.path),
        "PYTHONUNBUFFERED": "1",
    }
    given = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    after_libraries = max((i for i, e in enumerate(sys.path) if "site-packages" in e), default=0)
    editable = [entry for entry in sys.path[after_libraries:] if folder.covers(Path(entry))]
    if given or editable:
        environment["PYTHONPATH"] = os.pathsep.join(folder.relocate(given + editable))
    if device.threads:
        environment["OMP_NUM_THREADS"] = str(device.threads)
    return environment


def _shown(words: Sequence[str], command: Sequence[str] | None) -> str:
    """Returns the command as a shell would take it. output.txt may go to a tracking server."""
    line = shlex.join(words)
    for secret in filter(None, map(_SECRET.fullmatch, macros_in(command))):
        if value := os.environ.get(secret[1]):
            line = line.replace(value, f"${secret[1]}")
    return hide_password(line)
