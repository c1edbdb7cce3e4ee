"""Every private name of Ray that raysearch uses. Check these first with a new version of Ray.

`cluster.py` and `tune_slots.py` also set environment variables of Ray's, some of them undocumented.
Ray is imported inside the functions, since commands that never start it use this module too.
"""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from unittest import mock

log = logging.getLogger("raysearch")

CLI_MODULE = "ray.scripts.scripts"
"""What the `ray` command runs. That command need not be on a SLURM job's PATH."""
JOB_VARIABLE = "RAY_JOB_CONFIG_JSON_ENV_VAR"
"""It is set for a command that `ray job submit` has started."""
JOB_FOLDER = "/runtime_resources/working_dir_files/"
"""A part of the path of such a command's working folder."""


def without_sigterm_handler() -> AbstractContextManager[Any]:
    """Keep Ray from taking SIGTERM, which would end the process before the trials have saved."""
    import ray

    return mock.patch.object(ray._private.utils, "set_sigterm_handler")


@contextmanager
def with_new_token(on_loopback: bool) -> Iterator[None]:
    """Make Ray read its settings again. It read them when it was imported, or last started."""
    import ray

    tokens = ray._raylet.AuthenticationTokenLoader.instance()
    with mock.patch.object(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", not on_loopback):
        ray._raylet.Config.initialize("")
        tokens.reset_cache()
        try:
            yield
        finally:
            tokens.reset_cache()


def gpu_variable() -> str:
    """Name the variable in which Ray lists a worker's GPUs. Each make of GPU has its own."""
    import ray

    manager = ray._private.accelerators.get_accelerator_manager_for_resource("GPU")
    return str(manager.get_visible_accelerator_ids_env_var())


def init_options(temp_dir: str, host: str | None) -> dict[str, str | None]:
    """Return the arguments of `ray.init` for the folder of its sockets, and for its address."""
    return {"_temp_dir": temp_dir, "_node_ip_address": host}


def metric_and_mode(scheduler_or_searcher: Any) -> dict[str, str | None]:
    """Return what one of Tune's objects was made with. A scheduler has no public `mode`."""
    return {name: getattr(scheduler_or_searcher, f"_{name}", None) for name in ("metric", "mode")}


def show_worker_as(name: str) -> None:
    """Name this worker in the dashboard and `ps`, where Ray titles it by its actor's class.

    The name is cosmetic, so a failure is only logged.
    """
    import ray

    try:
        for actor in ray._private.worker.global_worker.actors.values():
            type(actor).__name__ = name
    except Exception:
        log.debug("The worker could not be renamed", exc_info=True)
