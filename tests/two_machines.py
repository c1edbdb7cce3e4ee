"""Two machines, each a network namespace with a link to the other and no route out."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

HEAD, OTHER = "10.77.0.1", "10.77.0.2"


class Network:
    """`hidden` is a folder that the other machine cannot see. Both see `scratch`, their home."""

    def __init__(self, scratch, hidden):
        self.names = {HEAD: f"rs{os.getpid()}a", OTHER: f"rs{os.getpid()}b"}
        self.scratch, self.hidden = scratch, hidden
        (scratch / "ray_bootstrap_config.yaml").write_text("{}")  # or Ray probes for a cloud
        self.env = os.environ | {"HOME": str(scratch), "RAY_AUTH_MODE": "disabled"}
        self.env.pop("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", None)

    def build(self):
        a, b = self.names.values()
        commands = [f"netns add {a}", f"netns add {b}"]
        commands += [f"link add eth0 netns {a} type veth peer name eth0 netns {b}"]
        for address, name in self.names.items():
            commands += [f"-n {name} addr add {address}/24 dev eth0"]
            commands += [f"-n {name} link set {link} up" for link in ("lo", "eth0")]
        for command in commands:
            subprocess.run(["ip", *command.split()], check=True)

    def popen(self, address, command, **options):
        hide = ["sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', self.hidden]
        inside = ["ip", "netns", "exec", self.names[address], *(hide if address == OTHER else [])]
        env = self.env | {"GLOO_SOCKET_IFNAME": "eth0", "TORCH_HOME": str(self.scratch / address)}
        return subprocess.Popen([*inside, *command], **{"env": env, "cwd": "/"} | options)

    def processes(self, address):
        """Every process in the machine's namespace: all were started here."""
        listed = subprocess.run(["ip", "netns", "pids", self.names[address]], capture_output=True)
        found = []
        for pid in listed.stdout.split():
            with suppress(psutil.NoSuchProcess):
                found.append(psutil.Process(int(pid)))
        return found

    def kill(self, address):
        for process in self.processes(address):
            with suppress(psutil.NoSuchProcess):
                process.kill()

    @classmethod
    @contextmanager
    def built(cls, hidden):
        if os.geteuid() or not shutil.which("ip"):
            pytest.skip("network namespaces need root and iproute2")
        with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as scratch:
            network = cls(Path(scratch), hidden)
            try:
                network.build()
                yield network
            finally:
                for address, name in network.names.items():
                    network.kill(address)
                    subprocess.run(["ip", "netns", "delete", name])
