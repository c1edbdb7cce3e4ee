"""Helpers for the tests of functions and programs."""

import json
from pathlib import Path

from raysearch._export.commands import run_export


def write(
    script, keys="steps: 4\nparams: {x: 1}", command="[sh, run.sh, ${params.x}, ${trial_dir}]"
):
    """Write a shell script and its search space, and return the name of the space."""
    Path("run.sh").write_text(script)
    Path("run.yml").write_text(f"command: {command}\n{keys}")
    return "run.yml"


def exported(study, trial=None, to="model"):
    """Export a trial, and return its export.json."""
    run_export(study, trial, Path(to))
    return json.loads(Path(to, "export.json").read_text())
