"""`raysearch doctor`: says what this machine has, and whether the tuned step works on it."""

import json
import math
import platform
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import asdict, dataclass, field
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import torch

from .._base import gpus
from .._base.console import say
from .._trainable.fast import capture, precision, step_options
from .._trainable.fast.graphs import release_memory
from .._trainable.trainable import Trainable
from .._worker.classes import snapshot
from .._worker.errors import failure_of
from .._worker.messages import Cause

_TIMED_STEPS, _TIMED_S = 30, 2.0
_LOSS_TOLERANCE = 0.1


@dataclass
class Finding:
    """How a trainable's tuned step compares with its plain one. None means that it was not run."""

    name: str
    agrees: bool | None = None
    gradient_error: float | None = None
    graph: bool = False
    """Whether replays passed their check against ordinary steps."""
    plain_ms: float | None = None
    tuned_ms: float | None = None
    speed_up: float | None = None
    notes: list[str] = field(default_factory=list)


def run_doctor(as_json: bool) -> int:
    """Print the findings, and return the exit status: 0 if all is well, with or without a GPU."""
    machine = _machine()
    device = torch.device(machine["device"])
    if not as_json:
        for line in _machine_lines(machine):
            say(line)
    findings = []
    for point in sorted(entry_points(group="raysearch.trainables"), key=lambda point: point.name):
        with redirect_stdout(sys.stderr):
            findings.append(_examine(point.name, point.load, device))
        if not as_json:
            say(_finding_line(findings[-1]))
    is_stranded = machine["gpus"] and not any(gpu["usable"] for gpu in machine["gpus"])
    ok = not (is_stranded or machine["problem"] or any(f.agrees is False for f in findings))
    if as_json:
        print(
            json.dumps({"ok": ok, **machine, "trainables": list(map(asdict, findings))}, indent=2)
        )
    else:
        say("All is well." if ok else "Not all is well: see above.", "bold")
    return 0 if ok else 1


def _machine() -> dict[str, Any]:
    visible, described = gpus.seen_by_torch(), []
    for gpu in visible:
        problem = gpus.torch_problem(gpu)
        fix = gpus.fix_for(gpu) if problem else None
        described.append(asdict(gpu) | {"usable": not problem, "problem": problem, "fix": fix})
    names = [f"cuda:{number}" for number, gpu in enumerate(described) if gpu["usable"]]
    errors = {name: _kernel_error(name) for name in names}
    failed = [f"A convolution on {name} failed: {error}" for name, error in errors.items() if error]
    device = next((name for name, error in errors.items() if not error), "cpu")
    if device != "cpu":
        torch.cuda.set_device(device)
    return {
        "python": platform.python_version(),
        "torch": torch.__version__,
        "cuda": torch.version.cuda,
        "driver": next((gpu.driver for gpu in gpus.installed()), None),
        "gpus": described,
        "problem": " ".join(failed) or gpus.driver_problem(),
        "device": device,
        "simulated_graphs": device == "cpu" and capture.is_simulated(),
    }


def _kernel_error(device: str) -> str | None:
    try:
        ones = torch.ones(1, 1, 3, 3, device=device)
        torch.nn.functional.conv2d(ones, ones).item()
    except RuntimeError as error:
        return str(error).partition("\n")[0]
    return None


def _examine(name: str, load: Callable[[], type[Trainable]], device: torch.device) -> Finding:
    """Compare the steps at full size or, on a CPU or a GPU that has no room for it, small ones."""
    notes = []
    for small in (True,) if device.type == "cpu" else (False, True):
        finding = Finding(name)
        try:
            with tempfile.TemporaryDirectory() as folder:
                if (values := (kind := load()).sample_params(Path(folder), small)) is None:
                    finding.notes.append("It has no sample_params.")
                else:
                    _compare(finding, kind, kind.Params.model_validate(values), device)
        except Exception as error:
            text = f"{type(error).__name__}: {error}"
            if failure_of(text).cause == Cause.OUT_OF_MEMORY:
                notes.append(f"There is no room for its {'small' if small else 'full-size'} model.")
                continue
            finding.agrees = False
            finding.notes.append(f"It failed with {text}")
        finding.notes[:0] = notes
        return finding
    return Finding(name, notes=notes)


def _compare(finding: Finding, kind: type[Trainable], params: Any, device: torch.device) -> None:
    release_memory(device)  # of the model before this one
    torch.backends.cudnn.benchmark = False  # an earlier tuned step has switched it on
    with step_options.applied(step_options.StepOptions(fast=False)):
        steps = capture.STEPS_TO_REPLAY + _TIMED_STEPS
        trainable = snapshot.set_up(kind, params, device, steps)
        snapshot.restart(trainable, params, 0)
        plain, finding.plain_ms = _run(trainable, warm_up=2)
    del trainable
    release_memory(device)
    with step_options.applied(options := step_options.StepOptions()):
        trainable = snapshot.set_up(kind, params, device, steps)
        restart = partial(snapshot.restart, trainable, params, 0)
        error = precision.gradient_error(trainable, restart, precision.TUNED)
        restart()
        tuned, finding.tuned_ms = _run(trainable, warm_up=capture.STEPS_TO_REPLAY)
    finding.gradient_error = error if math.isfinite(error) else None
    finding.speed_up = finding.plain_ms / finding.tuned_ms
    finding.graph, finding.notes = bool(options.proved), options.notices
    faults = [
        f"Its {name} is {tuned.get(name, math.nan):.4g}, where the plain step's is {value:.4g}."
        for name, value in plain.items()
        if not math.isclose(tuned.get(name, math.nan), value, rel_tol=_LOSS_TOLERANCE, abs_tol=1e-3)
    ]
    if error >= precision.FAR_OFF:
        faults.append(f"Its gradient is {error:.0%} off, so a study would run in float32.")
    finding.agrees = not faults and not any(capture.DIFFERS in note for note in finding.notes)
    finding.notes += faults


def _run(trainable: Trainable, warm_up: int) -> tuple[dict[str, float], float]:
    """Return the losses of the first two steps, and the milliseconds of a step once it is warm."""
    losses = {}
    for step in range(warm_up):
        for name, value in (trainable.step(step) or {}).items():
            if step < 2 and "loss" in name:
                losses[f"{name} at step {step}"] = float(value)
    began, made = _clock(trainable.device), 0
    while made < _TIMED_STEPS and time.perf_counter() - began < _TIMED_S:
        trainable.step(warm_up + made)
        made += 1
    return losses, 1000 * (_clock(trainable.device) - began) / made


def _clock(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()


def _machine_lines(machine: dict[str, Any]) -> list[str]:
    build = f"for CUDA {machine['cuda']}" if machine["cuda"] else "without CUDA"
    lines = [f"Python {machine['python']}, torch {machine['torch']}, built {build}"]
    lines.append(f"NVIDIA driver: {machine['driver'] or 'none'}")
    for gpu in machine["gpus"]:
        verdict = "torch can use it."
        if gpu["problem"]:
            verdict = f"torch cannot use it: {gpu['problem']}. {gpu['fix']}"
        lines.append(f"GPU {gpu['index']}: {gpu['name']}, {gpu['memory']}; {verdict}")
    if machine["problem"]:
        lines.append(machine["problem"])
    elif not machine["gpus"] and machine["device"] == "cpu":
        lines.append("No GPU is visible, so trials run on the CPU.")
    how = f"on {machine['device']}, not compiled"
    if machine["device"] == "cpu":
        graphs = "simulated graphs" if machine["simulated_graphs"] else "no graphs"
        how = f"on the CPU, with small models and {graphs}"
    return [*lines, f"The tuned step beside the plain one, {how}:"]


def _finding_line(finding: Finding) -> str:
    verdict = {True: "agrees", False: "DISAGREES", None: "skipped"}[finding.agrees]
    if finding.speed_up:
        verdict += ", replayed as a graph" if finding.graph else ""
        verdict += f"; {finding.speed_up:.1f}x as fast"
        verdict += f" ({finding.tuned_ms:.1f} ms a step, against {finding.plain_ms:.1f})"
    return "\n    ".join([f"  {finding.name:17}{verdict}", *finding.notes])
