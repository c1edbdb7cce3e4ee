"""Calls SLURM. Jobs are submitted through submitit, and followed with `squeue`.

submitit would follow them with `sacct`, which needs an accounting database and lags behind.
"""

import math
import os
import re
import secrets
import shlex
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import submitit

from ..._base.errors import InputError
from ..._base.reaper import reaped
from ..._space.settings import Resources
from .autoscaler import Status
from .options import ComputeNode, Options, as_arguments, job_options

_ANSWER_S = 60
_LEAVING_S, _LEAVING_POLL_S = 5, 0.5  # of the 15 seconds that a stop may take
_LOG_LINES = 15
# A user's defaults for these commands, such as SQUEUE_PARTITION, would hide jobs from us.
_FILTERS = ("SQUEUE_", "SCANCEL_", "SINFO_")
# Of the SLURM_ variables, only these say which cluster is meant. The rest describe a job.
_CLUSTER_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")
# The variables of `sbatch` that are not named as their options are.
_VARIABLES = {"time": "TIMELIMIT", "mem": "MEM_PER_NODE", "no-requeue": "REQUEUE"}
_GPU_COUNT = re.compile(r"(?:^|,)gpu:(?:[^:,(]+:)?(\d+)")  # as in gpu:4 or gpu:a100:4(S:0-1)


class Refusal(Exception):
    """What `sbatch` said when it did not take a job."""

    def as_input_error(self) -> InputError:
        return InputError(f"SLURM refused the job that resources.slurm describes:\n{self}")


def require_slurm(address: str | None) -> None:
    """Raise `InputError` unless a study that was given this Ray address can submit jobs."""
    if address:
        raise InputError(
            f"resources.slurm makes a Ray cluster of its own, so the study cannot also join "
            f"{address}. Leave out --address, or add resources.slurm=null."
        )
    if missing := [name for name in ("sbatch", "srun", "squeue") if not shutil.which(name)]:
        raise InputError(
            f"resources.slurm is set, but there is no `{missing[0]}` here. Run this on a login "
            "node of the cluster, or add resources.slurm=null to train on this machine."
        )


def list_partition(resources: Resources) -> list[ComputeNode]:
    """List the nodes that a job may get. With a wrong partition there are none."""
    assert resources.slurm
    named = resources.slurm.partition or os.environ.get("SBATCH_PARTITION")
    only = [f"--partition={named}"] if named else []
    rows = _rows("sinfo", "--Node", *only, columns=("%P", "%o", "%c", "%G")) or []
    return [
        ComputeNode(address, int(cpus), sum(map(int, _GPU_COUNT.findall(gres))))
        for partition, address, cpus, gres in rows
        if named or partition.endswith("*")  # which marks the default
    ]


def address_seen_from(nodes: list[ComputeNode]) -> str:
    """Return this machine's address on the network that leads to the nodes.

    Ray would choose the one that leads to the internet, which compute nodes often cannot reach.
    """
    for host in [*(node.address for node in nodes), socket.gethostname()]:
        with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as route:
            route.connect((host, 1))  # this only looks up the route, and sends nothing
            return str(route.getsockname()[0])
    raise InputError(
        "No node that `sinfo` lists can be reached from this machine, so no job could join the "
        "study. Run this on a login node of the cluster, or inside a job."
    )


@contextmanager
def open_queue(study: str, options: Options) -> Iterator["Queue"]:
    """Yield a queue whose jobs are cancelled when the block ends, or this process is killed."""
    name = f"{options.get('job-name', study)}-{secrets.token_hex(4)}"
    name = re.sub(r"[^\w.-]", "_", name, flags=re.ASCII).lstrip("-.")
    caches = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    folder = caches / "raysearch" / "slurm" / name
    with reaped(folder, last_command=_unfiltered("scancel", f"--name={name}")):
        folder.mkdir(mode=0o700, parents=True)
        yield Queue(name, folder, options)


class Queue:
    """The jobs of one run of a study. They share a name that no other job has."""

    def __init__(self, name: str, folder: Path, options: Options) -> None:
        self.name = name
        self.folder = folder
        """For the token, and the jobs' scripts and logs. Only this user can enter it."""
        # A job that SLURM requeued would come back beside the one that has replaced it.
        self._options = options | {"job-name": name, "no-requeue": True}

    def submit(self, function: Callable[[], None]) -> str:
        """Submit a job that calls the function, and return its id."""
        executor = _Executor(self.folder, python=f"exec {shlex.quote(sys.executable)}")
        executor.update_parameters(
            additional_parameters=self._options,
            job_name=None,  # these three have defaults of submitit's, where SLURM's should hold
            time=None,
            wckey=None,
            stderr_to_stdout=True,
            use_srun=False,  # from SLURM 22.05 on, `srun` would keep the node to one core
        )
        try:
            return str(executor.submit(function).job_id)
        except submitit.core.utils.FailedJobError as error:
            raise Refusal(str(error)) from error

    def list_jobs(self) -> dict[str, Status] | None:
        """Return each job's status by its id, or None if SLURM does not answer."""
        which = ("--all", "--states=all", f"--user={os.getuid()}", f"--name={self.name}")
        rows = _rows("squeue", *which, columns=("%i", "%T", "%L", "%r"))
        if rows is None:
            return None
        return {
            job: Status(state, "" if reason == "None" else reason, _seconds(time_left))
            for job, state, time_left, reason in rows
        }

    def cancel(self, *jobs: str) -> None:
        if jobs:
            _run("scancel", *jobs)

    def cancel_all(self) -> None:
        """Cancel every job, and give SLURM a moment to take them off their nodes."""
        _run("scancel", f"--name={self.name}")
        deadline = time.monotonic() + _LEAVING_S
        while time.monotonic() < deadline and not all(
            status.has_left_the_queue for status in (self.list_jobs() or {}).values()
        ):
            time.sleep(_LEAVING_POLL_S)

    def last_output(self, job: str) -> str | None:
        """Return the end of a job's log, or None if it has written none here."""
        for log in self.folder.glob(f"{job}_*.out"):
            return "\n".join(log.read_text("utf-8", "replace").splitlines()[-_LOG_LINES:])
        return None


def cancel_queued(name: str) -> None:
    _run("scancel", "--state=PENDING", f"--name={name}")


def try_a_job(resources: Resources) -> str:
    """Return a job's options, or raise `InputError` if SLURM refuses them. Nothing is submitted."""
    options = job_options(resources, list_partition(resources))
    command = [*_sbatch(options), "--test-only", *as_arguments(options), "--wrap=true"]
    if (answer := subprocess.run(command, capture_output=True, text=True)).returncode:
        raise Refusal(answer.stderr.strip()).as_input_error()
    return shlex.join(as_arguments(options))


class _Executor(submitit.SlurmExecutor):
    """The executor of submitit, with the environment of `_sbatch`."""

    def _make_submission_command(self, submission_file_path: Path) -> list[str]:
        return [*_sbatch(self.parameters["additional_parameters"]), str(submission_file_path)]


def _sbatch(options: Options) -> list[str]:
    """Return the command, without the variables that would overrule the options or mislead a job.

    A driver may itself run in a job, whose size and GPUs are not those of the new one.
    """
    overruled = {f"SBATCH_{_VARIABLES.get(key, key).upper().replace('-', '_')}" for key in options}
    unwanted = overruled | {"CUDA_VISIBLE_DEVICES", "SBATCH_OUTPUT", "SBATCH_ERROR", "SBATCH_WAIT"}
    unwanted |= {name for name in os.environ if name.startswith("SLURM_")} - {*_CLUSTER_VARIABLES}
    return _without(unwanted & os.environ.keys(), "sbatch")


def _seconds(time_left: str) -> float:
    """Read [[days-]hours:]minutes:seconds. SLURM writes a word for a job that has no limit."""
    parts = re.split("[-:]", time_left)[::-1]
    if not all(part.isdecimal() for part in parts):
        return math.inf
    return sum(int(part) * unit for part, unit in zip(parts, (1, 60, 3600, 86400), strict=False))


def _unfiltered(*command: str) -> list[str]:
    return _without({name for name in os.environ if name.startswith(_FILTERS)}, *command)


def _without(variables: set[str], *command: str) -> list[str]:
    return ["env", *(word for name in sorted(variables) for word in ("-u", name)), *command]


def _run(*command: str) -> str | None:
    """Return what a command prints, or None if it fails."""
    with suppress(subprocess.SubprocessError):
        return subprocess.check_output(
            _unfiltered(*command),
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            text=True,
            timeout=_ANSWER_S,
            start_new_session=True,  # or a Ctrl-C that is meant for the study would end it
        )
    return None


def _rows(*command: str, columns: tuple[str, ...]) -> list[list[str]] | None:
    printed = _run(*command, "--noheader", f"--format={'|'.join(columns)}")
    if printed is None:
        return None
    rows = (line.strip().split("|", len(columns) - 1) for line in printed.splitlines())
    return [row for row in rows if len(row) == len(columns)]
