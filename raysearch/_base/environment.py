"""The environment variables that keep Ray and MLflow on this machine, and quiet."""

import os
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

NO_CALLS_HOME = {
    "DO_NOT_TRACK": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    # Ray sends one report even with statistics off; an address with no scheme goes nowhere.
    "RAY_USAGE_STATS_REPORT_URL": "none",
}


# MLflow's own retries would hold a command for minutes when a server is down.
_MLFLOW_PATIENCE = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1", "MLFLOW_HTTP_REQUEST_TIMEOUT": "20"}


def quiet_libraries() -> AbstractContextManager[None]:
    patience = {name: os.environ.get(name, value) for name, value in _MLFLOW_PATIENCE.items()}
    return environment(NO_CALLS_HOME | patience)


@contextmanager
def environment(values: Mapping[str, str | None]) -> Iterator[None]:
    """Set variables, or unset those that are None, until the block ends."""

    def apply(values: Mapping[str, str | None]) -> None:
        for name, value in values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    before = {name: os.environ.get(name) for name in values}
    apply(values)
    try:
        yield
    finally:
        apply(before)


def search_path() -> str:
    """As if raysearch's own environment were activated, so `python` is the one that runs it."""
    # After `pip install --user`, the `raysearch` command does not lie beside Python.
    scripts = [sysconfig.get_path("scripts", name) for name in ("posix_prefix", "posix_user")]
    given = os.environ.get("PATH", os.defpath)
    return os.pathsep.join([str(Path(sys.executable).parent), given, *scripts])


def cache_folder() -> Path:
    """Return our cache under torch's hub folder, without importing torch."""
    caches = os.environ.get("XDG_CACHE_HOME", "~/.cache")
    return Path(os.environ.get("TORCH_HOME", f"{caches}/torch"), "hub", "raysearch").expanduser()
