"""How to reach a page on loopback from the other end of an SSH session."""

import getpass
import os
import shlex
import socket


def tunnel_command(*ports: int) -> str | None:
    """None outside SSH."""
    if len(connection := os.environ.get("SSH_CONNECTION", "").split()) != 4:
        return None
    address, port = connection[2:]
    words = ["ssh", "-N", *(part for p in ports for part in ("-L", f"{p}:127.0.0.1:{p}"))]
    login = f"{getpass.getuser()}@{address}"
    if "SLURM_JOB_ID" in os.environ:  # a job inherits the session of the login node
        jump = login if ":" not in address else f"{getpass.getuser()}@[{address}]"
        words += [
            "-J",
            jump + f":{port}" * (port != "22"),
            f"{getpass.getuser()}@{socket.gethostname()}",
        ]
    else:
        words += [*["-p", port] * (port != "22"), login]
    return shlex.join(words)
