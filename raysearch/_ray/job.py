"""What differs when a study is started by `ray job submit`."""

import os
from pathlib import Path

from .._base.errors import InputError
from . import compat


def job_address() -> str | None:
    """Return the address of the job's cluster, or None outside a job."""
    inside = compat.JOB_VARIABLE in os.environ
    return os.environ.get("RAY_ADDRESS", "auto") if inside else None


def refuse_temporary(study: Path) -> None:
    """Raise `InputError` for a study that would be deleted with the job."""
    if compat.JOB_FOLDER in f"{study.resolve()}/":
        raise InputError(
            f"{study} is inside the job's working folder, which Ray deletes. Give --out the "
            "absolute path of a folder that lasts."
        )


def refuse_client(address: str | None) -> None:
    """Raise `InputError` for the address of a Ray Client."""
    if address and address.startswith("ray://"):
        raise InputError(
            f"{address} is a Ray Client address, and a study must run on a node of its cluster. "
            "Use `ray job submit -- raysearch tune ...`, or run it on the head node with "
            "--address auto."
        )
