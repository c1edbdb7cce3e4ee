"""Starts a Ray that needs a token and calls nobody, or joins one that is running."""

import os
import secrets
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path

import ray

from .._base.environment import environment
from .._base.errors import InputError, StudyError
from .._base.files import write_whole
from .._base.reaper import marks, reaped
from .._driver.slots.resources import Machine
from . import compat

_NODE_LABEL = "ray.io/node-id"
_SETUP_HOOK = "raysearch._base.garbage.collect_rarely"
_STORE_SHARE, _LEAST_STORE_MB = 0.25, 100  # Ray refuses a store of under 75 MB
# A socket's path must fit in 107 bytes, most of which Ray's own names take.
_LONGEST_TEMP_PATH = 11
_QUIET = {"log_to_driver": False, "configure_logging": False}


@dataclass(frozen=True)
class Cluster:
    """The Ray that a study runs on."""

    scratch: Path
    """For Tune's and Train's own state, which is disposable."""
    dashboard: str | None
    token_file: Path | None = None
    is_local: bool = False
    """Whether it is this machine alone, on loopback, and nothing else uses it."""


@contextmanager
def ray_cluster(
    address: str | None, machine: Machine, host: str | None = None
) -> Iterator[Cluster]:
    """Join the Ray at `address`, or start one: on loopback, or at a `host` for nodes to join."""
    scratch = new_scratch()
    # Ray points `breakpoint()` at its own debugger, and would leave it so after the study.
    debugger = {"PYTHONBREAKPOINT": os.environ.get("PYTHONBREAKPOINT")}
    with reaped(scratch), compat.without_sigterm_handler(), environment(debugger):
        if ray.is_initialized():
            yield Cluster(scratch, None)
        else:
            opened = _joined(address, scratch) if address else _started(machine, scratch, host)
            with opened as cluster:
                yield cluster


def new_scratch() -> Path:
    """Make a private folder whose path is short enough for Ray's sockets."""
    is_short = len(tempfile.gettempdir()) <= _LONGEST_TEMP_PATH
    return Path(tempfile.mkdtemp(prefix="raysearch-", dir=None if is_short else "/tmp"))


def ray_variables(machine: Machine, token: Path, host: str | None) -> dict[str, str | None]:
    """Return the environment of a node that we start, in a Ray that others may join at `host`."""
    variables = {
        # Despite its name, 0 binds Ray to loopback on Linux too.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0" if _is_loopback(host) else "1",
        "RAY_AUTH_MODE": "token" if host else os.environ.get("RAY_AUTH_MODE", "token"),
        "RAY_AUTH_TOKEN": None,
        "RAY_AUTH_TOKEN_PATH": str(token),
        # Near the memory's end, Ray would kill its newest processes. Linux kills the largest.
        "RAY_memory_monitor_refresh_ms": os.environ.get("RAY_memory_monitor_refresh_ms", "0"),  # noqa: SIM112
        # Workers started in advance would lack our runtime environment, and never be used.
        "RAY_enable_worker_prestart": "0",
        "RAY_prestart_worker_first_driver": "0",
        # Ray's workers would yield to every other process, and so start slowly on a busy machine.
        "RAY_worker_niceness": os.environ.get("RAY_worker_niceness", "0"),  # noqa: SIM112
    }
    if host is None:
        variables |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    if machine.visible:
        variables["CUDA_VISIBLE_DEVICES"] = machine.visible
    return variables


def granted_store_bytes(machine: Machine) -> int | None:
    """Return the object store's size in a batch job. Ray would go by the whole node's memory."""
    for name, times in (("SLURM_MEM_PER_NODE", 1), ("SLURM_MEM_PER_CPU", max(1, machine.cpus))):
        if (given := os.environ.get(name, "")).isdecimal() and int(given):
            return max(int(int(given) * times * _STORE_SHARE), _LEAST_STORE_MB) * 2**20
    return None


def node_selector(node: str | None = None, excluded: Sequence[str] = ()) -> dict[str, str]:
    """Return Ray's label selector for one node, or for any node but those excluded."""
    if node:
        return {_NODE_LABEL: node}
    return {_NODE_LABEL: f"!in({','.join(excluded)})"} if excluded else {}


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
def _started(machine: Machine, scratch: Path, host: str | None) -> Iterator[Cluster]:
    # Only this user can enter the scratch folder. Ray opens its own to all, so that lies inside.
    token = scratch / "token"
    write_whole(token, secrets.token_hex(32).encode(), mode=0o600)
    # Ray's dashboard asks three cloud metadata addresses where it runs, with no switch to stop it,
    # unless its home folder holds this file.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}")
    settings = ray_variables(machine, token, host)
    workers = {"env_vars": {"HOME": str(Path.home())}, "worker_process_setup_hook": _SETUP_HOOK}
    with environment(settings), compat.with_new_token(_is_loopback(host)):
        try:
            with environment({"HOME": str(scratch), **marks(scratch)}), _starting():
                context = ray.init(
                    "local",
                    num_cpus=machine.cpus,
                    num_gpus=machine.gpus,
                    dashboard_host="127.0.0.1",
                    runtime_env=workers,
                    object_store_memory=granted_store_bytes(machine),
                    **compat.init_options(str(scratch / "r"), host),
                    **_QUIET,
                )
            needs_token = settings["RAY_AUTH_MODE"] == "token"
            yield Cluster(
                scratch, context.dashboard_url, token if needs_token else None, host is None
            )
        finally:
            ray.shutdown()


def _is_loopback(host: str | None) -> bool:
    return host is None or ip_address(host).is_loopback


@contextmanager
def _starting() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise StudyError(
            f"Ray did not start: {error}\nIt waits only 30 s for its processes, which a busy "
            "machine may exceed. Nothing is lost: run the same command again."
        ) from error
