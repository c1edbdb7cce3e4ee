"""Every private name of Ray that raysearch uses. A new Ray version can break only these."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from unittest import mock

import ray

log = logging.getLogger("raysearch")


def without_sigterm_handler() -> AbstractContextManager[Any]:
    """Keep Ray from taking SIGTERM, which would end the process before the trials have saved."""
    return mock.patch.object(ray._private.utils, "set_sigterm_handler")


@contextmanager
def with_new_token(on_loopback: bool) -> Iterator[None]:
    """Make Ray read its settings again. It read them when it was imported, or last started."""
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
    manager = ray._private.accelerators.get_accelerator_manager_for_resource("GPU")
    return str(manager.get_visible_accelerator_ids_env_var())


def init_options(temp_dir: str, host: str | None) -> dict[str, str | None]:
    """Return the arguments of `ray.init` for the folder of its sockets, and for its address."""
    return {"_temp_dir": temp_dir, "_node_ip_address": host}


def show_worker_as(name: str) -> None:
    """Name this worker in the dashboard and `ps`, where Ray titles it by its actor's class.

    The name is cosmetic, so a failure is only logged.
    """
    try:
        for actor in ray._private.worker.global_worker.actors.values():
            type(actor).__name__ = name
    except Exception:
        log.debug("The worker could not be renamed", exc_info=True)
