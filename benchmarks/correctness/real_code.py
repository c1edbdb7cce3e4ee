"""Tunes programs that are built on other libraries, unchanged, and checks each result.

    python benchmarks/correctness/real_code.py [NAME ...] [--venv DIR] [--keep DIR] [--trials N]

The libraries are installed into an environment of their own, which borrows torch from this one.
Their telemetry and downloads are off. A study passes if its score is the one that the library
recorded, some trial was stopped early, and the library gives the exported model that score again.
"""

import argparse
import json
import math
import os
import shutil
import site
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from PIL import Image

from raysearch._base.environment import NO_CALLS_HOME

RELEASES = (
    *("lightning==2.6.6", "tensorboard==2.22.0", "transformers==5.27.1", "accelerate==1.16.0"),
    *("keras==3.16.0", "ultralytics==8.4.190"),
)
NAMES = ("lightning", "huggingface", "keras", "ultralytics")
PROJECT = Path(__file__).with_name("real_code_project")

# The libraries print four digits, and Ultralytics saves its weights in half precision.
_RECORDED, _EVALUATED = 1e-3, 2e-2


def install(folder: Path) -> Path:
    """Makes the libraries' environment if it is not there, and gives its `bin` folder."""
    if not (folder / "bin/yolo").exists():
        venv.create(folder, with_pip=True)
        packages = next(folder.glob("lib/python*/site-packages"))
        (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
        subprocess.run([folder / "bin/pip", "install", "--quiet", *RELEASES], check=True)
    return folder / "bin"


def go_offline(home: Path) -> None:
    """Turns off what the libraries would send or fetch, for every process started from here."""
    os.environ.update(NO_CALLS_HOME, HF_HUB_OFFLINE="1", KERAS_BACKEND="torch")
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=str(home))
    os.environ.update(KERAS_HOME=str(home / "keras"))
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    (home / "Ultralytics").mkdir(parents=True, exist_ok=True)
    font = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")
    shutil.copyfile(font, home / "Ultralytics/Arial.ttf")  # or it downloads one


def write_shapes(folder: Path) -> None:
    """Writes a detection set of bright squares on noise."""
    random = np.random.default_rng(0)
    for split, count in (("train", 96), ("val", 24)):
        for kind in ("images", "labels"):
            (folder / kind / split).mkdir(parents=True)
        for index in range(count):
            size = int(random.integers(24, 40))
            x, y = random.integers(0, 64 - size, 2)
            pixels = random.integers(0, 60, (64, 64, 3), dtype=np.uint8)
            pixels[y : y + size, x : x + size] = 230
            Image.fromarray(pixels).save(folder / "images" / split / f"{index}.png")
            box = " ".join(str(value / 64) for value in (x + size / 2, y + size / 2, size, size))
            (folder / "labels" / split / f"{index}.txt").write_text(f"0 {box}\n")
    (folder / "data.yaml").write_text("train: images/train\nval: images/val\nnames: [square]\n")


def run(project: Path, *words: object) -> str:
    done = subprocess.run([*map(str, words)], cwd=project, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{' '.join(map(str, words))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def measure(name: str, project: Path, programs: Path, trials: int) -> dict[str, Any]:
    raysearch = (sys.executable, "-m", "raysearch")
    study, exported = project.parent / f"{name}-study", project.parent / f"{name}-model"
    program = programs / ("yolo" if name == "ultralytics" else "python")
    keys = (f"command.0={program}", f"budget.trials={trials}", "resources.max_concurrent=1")
    began = time.monotonic()
    run(project, *raysearch, "tune", f"{name}.yml", *keys, "--out", study)
    seconds = time.monotonic() - began
    run(project, *raysearch, "export", study, "--to", exported)
    states = [
        t["state"] for t in json.loads(run(project, *raysearch, "show", study, "--json"))["trials"]
    ]
    facts = json.loads((exported / "export.json").read_text())
    files = study / "trials" / f"trial-{facts['trial']:04d}" / "files"
    answer = run(
        project, programs / "python", "own_records.py", name, exported / facts["model"], files
    )
    curve, evaluated = json.loads(answer.splitlines()[-1])
    score, recorded = facts["score"], curve[facts["step"] - 1]
    return {
        "program": name,
        "lines of YAML": len((project / f"{name}.yml").read_text().splitlines()),
        "stopped early": f"{states.count('pruned')} of {len(states)}",
        "score": f"{score:.5g}",
        "its own record": f"{recorded:.5g}",
        "the export's score": f"{evaluated:.5g}",
        "seconds": round(seconds),
        "passed": "pruned" in states
        and "failed" not in states
        and math.isclose(score, recorded, rel_tol=_RECORDED)
        and math.isclose(score, evaluated, rel_tol=_EVALUATED),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(NAMES)}")
    parser.add_argument("--venv", type=Path, help="an environment to make, or to use again")
    parser.add_argument("--keep", type=Path, help="a new folder in which the studies stay")
    parser.add_argument("--trials", type=int, default=5)
    args = parser.parse_args()
    if unknown := set(args.names) - set(NAMES):
        parser.error(f"there is no program {unknown.pop()}")
    rows = []
    with tempfile.TemporaryDirectory(prefix="real-code-") as scratch:
        home = (args.keep or Path(scratch)).absolute()
        programs = install((args.venv or home / "venv").absolute())
        go_offline(home / "settings")
        project = Path(shutil.copytree(PROJECT, home / "project"))
        write_shapes(project / "shapes")
        for name in args.names or NAMES:
            rows.append(measure(name, project, programs, args.trials))
            print(", ".join(f"{key}: {value}" for key, value in rows[-1].items()), flush=True)
    raise SystemExit(0 if all(row["passed"] for row in rows) else 1)


if __name__ == "__main__":
    main()
