"""Starts a Ray that listens on loopback and calls nobody, or joins one that is running."""

import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import ray

from .._base.environment import environment
from .._base.errors import InputError
from .._base.reaper import marks, reaped
from .._driver.resources import Machine

NODE_LABEL = "ray.io/node-id"
_QUIET = {"log_to_driver": False, "configure_logging": False}


@dataclass(frozen=True)
class Cluster:
    scratch: Path
    """For Tune's and Train's own state, which is disposable."""
    dashboard: str | None
    token_file: Path | None = None
    is_own: bool = False
    """Whether we started it: one machine, on loopback, that nothing else uses."""


@contextmanager
def ray_cluster(address: str | None, machine: Machine) -> Iterator[Cluster]:
    # Ray's socket paths must fit in 107 bytes.
    roomy = len(tempfile.gettempdir()) < 20
    scratch = Path(tempfile.mkdtemp(prefix="raysearch-", dir=None if roomy else "/tmp"))
    # Ray would take SIGTERM for itself, and end the process before the trials have saved.
    with reaped(scratch), mock.patch.object(ray._private.utils, "set_sigterm_handler"):
        if ray.is_initialized():
            yield Cluster(scratch, None)
        else:
            with _joined(address, scratch) if address else _local(machine, scratch) as cluster:
                yield cluster


def on_node(node: str) -> dict[str, Any]:
    return {"label_selector": {NODE_LABEL: node}}


def here() -> dict[str, Any]:
    """Options that keep an actor on the driver's node, where no other node's loss can end it."""
    return on_node(ray.get_runtime_context().get_node_id())


@contextmanager
def _joined(address: str, scratch: Path) -> Iterator[Cluster]:
    try:
        context = ray.init(address, **_QUIET)
    except Exception as error:
        raise InputError(
            f"Cannot join Ray at {address}: {error}\nCheck the address, or leave --address out."
        ) from error
    try:
        yield Cluster(scratch, context.dashboard_url)
    finally:
        ray.shutdown()


@contextmanager
def _local(machine: Machine, scratch: Path) -> Iterator[Cluster]:
    token = scratch / "token"  # only this user can enter the scratch folder
    token.write_text(secrets.token_hex(32))
    # Ray's dashboard asks three cloud metadata addresses where it runs, with no switch to stop it,
    # unless its home folder holds this file.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}")
    settings = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # binds to loopback, on Linux too
        "RAY_AUTH_MODE": os.environ.get("RAY_AUTH_MODE", "token"),
        "RAY_AUTH_TOKEN": None,
        "RAY_AUTH_TOKEN_PATH": str(token),
        # Near the memory's end, Ray would kill its newest processes. Linux kills the largest.
        "RAY_memory_monitor_refresh_ms": os.environ.get("RAY_memory_monitor_refresh_ms", "0"),  # noqa: SIM112
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
    }
    workers = {"env_vars": {"HOME": str(Path.home())}}
    # Ray read the first variable, and perhaps a token, when it was imported or last started.
    loopback = mock.patch.object(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", False)
    with environment(settings), loopback:
        ray._raylet.Config.initialize("")
        ray._raylet.AuthenticationTokenLoader.instance().reset_cache()
        try:
            with environment({"HOME": str(scratch), **marks(scratch)}):
                context = ray.init(
                    "local",
                    num_cpus=machine.cpus,
                    num_gpus=machine.gpus,
                    dashboard_host="127.0.0.1",
                    runtime_env=workers,
                    object_store_memory=_granted_store(),
                    _temp_dir=str(scratch),
                    **_QUIET,
                )
            locked = settings["RAY_AUTH_MODE"] == "token"
            yield Cluster(scratch, context.dashboard_url, token if locked else None, True)
        finally:
            ray.shutdown()
            ray._raylet.AuthenticationTokenLoader.instance().reset_cache()


def _granted_store() -> int | None:
    """Ray would size its object store by the whole node's memory, and a batch job has less."""
    megabytes = os.environ.get("SLURM_MEM_PER_NODE", "")
    return (
        max(int(megabytes) // 4, 100) * 2**20 if megabytes.isdecimal() and int(megabytes) else None
    )
