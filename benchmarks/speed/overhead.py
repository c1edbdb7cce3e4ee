"""Times studies of empty trials, beside an earlier release and a plain Ray Tuner in the same run.

    python benchmarks/speed/overhead.py [--repeats 3] [--trials 200] [--manual-trials 0]
                                        [--beside COMMIT] [--json]

Start-up is the whole command for four trials. The cost of a trial comes from a long study of a
class: five reports a trial, each with a checkpoint, two at a time, logged to MLflow.
`--manual-trials` adds the set-up that Ray's manual teaches, which is slow.
"""

import argparse
import compileall
import io
import json
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path
from typing import Any

from manual import apart, manual_study

from raysearch._base.environment import NO_CALLS_HOME

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
LAST_RELEASE, REPORTS, AT_ONCE = "0c522b0", 5, 2
COMMON = f"""
steps: {REPORTS}
budget: {{trials: 4}}
resources: {{gpus: 0, max_concurrent: {AT_ONCE}}}
search: {{early_stopping: false}}
params: {{x: {{uniform: [0, 1]}}}}
"""
SPACES = {
    "program": f"command: [sh, empty.sh, '${{params.x}}']{COMMON}",
    "class": f"trainable: {HERE / 'empty_trainable.py'}:Empty\nreport_every: 1{COMMON}",
}
SCRIPT = "".join(f'echo "epoch {epoch} loss: $1"\n' for epoch in range(REPORTS))


def run(command: list[str], folder: Path, code: Path | None = None) -> tuple[float, float]:
    """Return the seconds until the first trial is complete, and until the command has ended."""
    variables = os.environ | NO_CALLS_HOME | ({"PYTHONPATH": str(code)} if code else {})
    began, first, lines = time.monotonic(), None, []
    pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([sys.executable, *command], cwd=folder, env=variables, **pipes) as child:
        for line in child.stdout or ():
            lines.append(line)
            if first is None and " complete at step " in line:
                first = time.monotonic() - began
    if child.returncode:
        raise SystemExit("".join(lines))
    return first or 0.0, time.monotonic() - began


def study(kind: str, code: Path | None, trials: int = 4) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "space.yml").write_text(SPACES[kind])
        Path(scratch, "empty.sh").write_text(SCRIPT)
        tune = ["-m", "raysearch", "tune", "space.yml", f"budget.trials={trials}"]
        return run(tune, Path(scratch), code)


def plain_tuner() -> None:
    """Run four empty trials with Ray Tune alone: no Optuna, MLflow, Ray Train or report."""
    from ray import tune

    from raysearch._driver.slots.resources import Machine
    from raysearch._ray.cluster import ray_cluster

    def trial(config: dict[str, float]) -> None:
        for _ in range(REPORTS):
            tune.report({"loss": config["x"]})

    with ray_cluster(None, Machine(AT_ONCE, 0)) as cluster:
        tune.Tuner(
            trial,
            param_space={"x": tune.uniform(0, 1)},
            tune_config=tune.TuneConfig(num_samples=4),
            run_config=tune.RunConfig(storage_path=str(cluster.scratch), verbose=0),
        ).fit()


def manual(trials: int, folder: Path) -> dict[str, float]:
    def loop(config: dict[str, Any]) -> None:
        import ray.train
        import torch

        for _ in range(REPORTS):
            with tempfile.TemporaryDirectory() as scratch:
                torch.save({"x": torch.tensor(config["x"])}, Path(scratch, "model.pt"))
                ray.train.report(
                    {"loss": config["x"]}, ray.train.Checkpoint.from_directory(scratch)
                )

    return manual_study(loop, trials, AT_ONCE, False, folder)


def unpack_release(commit: str, folder: Path) -> Path:
    archive = subprocess.check_output(["git", "archive", commit, "raysearch"], cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    compileall.compile_dir(folder, quiet=2)
    return folder


def measure(repeats: int, trials: int, manual_trials: int, beside: str) -> dict[str, float]:
    times: dict[str, list[float]] = {}
    example = ROOT / "examples" / "command"
    space, script = f"{example}/space.yml", f"{example}/train.py"
    with tempfile.TemporaryDirectory() as scratch:
        others = {
            "four trials, a plain Tuner": ["-c", "import overhead; overhead.plain_tuner()"],
            "raysearch --help": ["-m", "raysearch", "--help"],
            "raysearch check on examples/command": ["-m", "raysearch", "check", space],
            "its script, for as many epochs": [script, "--epochs=2", f"--out={scratch}"],
        }
        versions = {"now": None, beside: unpack_release(beside, Path(scratch))}
        for _ in range(repeats):
            for kind in SPACES:
                for name, code in versions.items():
                    seconds = study(kind, code)[1]
                    times.setdefault(f"four trials of a {kind}, {name}", []).append(seconds)
            for name, command in others.items():
                times.setdefault(name, []).append(run(command, HERE)[1])
        figures = {name: statistics.median(values) for name, values in times.items()}
        for name, code in versions.items() if trials else ():
            first, last = study("class", code, trials)
            figures[f"a trial, {name}"] = (last - first) / trials
    if manual_trials:
        figures["a trial, Ray's manual"] = apart(manual, manual_trials)["trial_s"]
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--manual-trials", type=int, default=0)
    parser.add_argument("--beside", default=LAST_RELEASE, metavar="COMMIT")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    figures = measure(
        arguments.repeats, arguments.trials, arguments.manual_trials, arguments.beside
    )
    lines = [f"{seconds:8.3f} s  {name}" for name, seconds in figures.items()]
    print(json.dumps(figures) if arguments.json else "\n".join(lines))


if __name__ == "__main__":
    main()
