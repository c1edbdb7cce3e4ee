"""What a job runs: a Ray node, for as long as the driver can be reached."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..._base.environment import NO_CALLS_HOME, environment
from ..._base.reaper import marks, reaped
from ..._driver.slots.resources import Machine, this_machine
from ..._space.settings import Settings
from ..cluster import granted_store_bytes, new_scratch, ray_variables
from ..compat import CLI_MODULE
from .queue import cancel_queued

JOB_LABEL = "raysearch/slurm-job"
"""The label that gives a Ray node's job."""

_PROBE_S = 5
_SILENCE_S = 30
"""A driver's machine that has not answered for this long is gone. Ray is about as patient."""
_GOODBYE_S = 5
# Training code takes these to mean that it is one rank of many, and waits for the others.
_TASK_VARIABLES = ("SLURM_PROCID", "SLURM_LOCALID", "SLURM_NTASKS", "SLURM_NPROCS")


@dataclass(frozen=True)
class WorkerNode:
    """A job's function. submitit stores it as a pickle, so it holds only the path of the token."""

    driver_host: str
    driver_port: int
    token_file: Path
    job_name: str
    settings: Settings

    def __call__(self) -> None:
        # submitit ignores SIGTERM, so that a cancelled job would hold its GPUs until it is killed.
        signal.signal(signal.SIGTERM, _leave)
        self._require_driver()
        machine = this_machine(self.settings)
        # What trials leave in the temporary folder goes with the job.
        with tempfile.TemporaryDirectory(prefix="raysearch-", ignore_cleanup_errors=True) as tmp:
            scratch = new_scratch()
            with reaped(scratch):
                self._serve(machine, scratch, tmp)

    def _serve(self, machine: Machine, scratch: Path, tmp: str) -> None:
        with (
            environment(ray_variables(machine, self.token_file, self.driver_host)),
            environment(NO_CALLS_HOME | marks(scratch) | {"TMPDIR": tmp}),
            environment(dict.fromkeys(_TASK_VARIABLES)),
        ):
            ray = subprocess.Popen(self._ray_start(machine, scratch))
        try:
            while ray.poll() is None:
                self._require_driver()
                time.sleep(_PROBE_S)
        finally:
            with suppress(subprocess.TimeoutExpired):  # a node that signs off is missed at once
                ray.terminate()
                ray.wait(_GOODBYE_S)
        self._require_driver()
        sys.exit("Ray's node has ended.")

    def _ray_start(self, machine: Machine, scratch: Path) -> list[str]:
        options = {
            "address": f"{self.driver_host}:{self.driver_port}",
            "num-cpus": machine.cpus,
            "num-gpus": machine.gpus,
            "object-store-memory": granted_store_bytes(machine),
            "labels": f"{JOB_LABEL}={os.environ['SLURM_JOB_ID']}",
            "temp-dir": scratch / "r",
            # Any free ports, since other jobs on this machine may run Ray too.
            "min-worker-port": 0,
            "max-worker-port": 0,
            "dashboard-agent-listen-port": 0,
        }
        words = [f"--{key}={value}" for key, value in options.items() if value is not None]
        return [sys.executable, "-m", CLI_MODULE, "start", "--block", *words]

    def _require_driver(self) -> None:
        """End the job if the driver is gone, and cancel the queued jobs, since nobody else can."""
        deadline = time.monotonic() + _SILENCE_S
        while True:
            try:
                socket.create_connection((self.driver_host, self.driver_port), _PROBE_S).close()
                return
            except OSError as error:
                if isinstance(error, ConnectionRefusedError) or time.monotonic() > deadline:
                    cancel_queued(self.job_name)
                    sys.exit(
                        f"The driver cannot be reached at {self.driver_host}:{self.driver_port} "
                        f"({error}). If a firewall is in the way, run the driver inside a job."
                    )
                time.sleep(1)


def _leave(number: int, _: object) -> None:
    signal.signal(number, signal.SIG_IGN)
    sys.exit(128 + number)
