"""Times a program in a trial, where it is observed, beside the same program run alone.

    python benchmarks/speed/hook.py [steps] [pictures] [growth] [--repeats 5] [--pictures 100000]

`steps` trains a network whose updates take about a millisecond, and reports and saves ten times.
`pictures` decodes a folder of JPEG files. `growth` compares both with ten times as much work, and
only reads the pictures. A program times its own loop, so start-up does not count. The runs take
turns, and each figure is a median. Use a quiet machine, or read only the processor times.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
from PIL import Image

from raysearch._driver.jobs import job_for
from raysearch._space.loading import load_space
from raysearch._worker.messages import Completed, Device, Segment
from raysearch._worker.runners import make_runner

UPDATES, EPOCHS, SIDE, IN_A_FOLDER = 3000, 10, 256, 1000
PROGRAM = f"""
import json, os, resource, sys, time
import torch
from PIL import Image

work, count, result = sys.argv[1], int(sys.argv[2]), sys.argv[3]
torch.set_num_threads(1)
layers = torch.nn.Linear(128, 256), torch.nn.ReLU(), torch.nn.Linear(256, 10)
model, x, y = torch.nn.Sequential(*layers), torch.randn(256, 128), torch.randint(10, (256,))
optimizer = torch.optim.Adam(model.parameters())

def update():
    optimizer.zero_grad()
    loss = torch.nn.functional.cross_entropy(model(x), y)
    loss.backward()
    optimizer.step()
    return loss.item()

def load(number):
    with open(f"data/{{number // {IN_A_FOLDER}}}/{{number}}.jpg", "rb") as file:
        return Image.open(file).convert("RGB") if work == "decode" else file.read()

update()
began, each = (time.perf_counter(), time.process_time()), count // {EPOCHS}
for epoch in range({EPOCHS}):
    for number in range(epoch * each, (epoch + 1) * each):
        update() if work == "train" else load(number)
    print(f"epoch {{epoch}} loss: {{update()}}")
    torch.save(model.state_dict(), "model.pt")
wall, processor = time.perf_counter() - began[0], time.process_time() - began[1]
memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
with open(result, "w") as file:
    json.dump({{"wall_s": wall, "processor_s": processor, "memory_mb": memory}}, file)
"""
Figures = dict[str, float]


def write_pictures(folder: Path, count: int) -> None:
    """The files of each folder are hard links to one smooth picture with some noise."""
    random = np.random.default_rng(0)
    for number in range(count):
        path = folder / str(number // IN_A_FOLDER) / f"{number}.jpg"
        if number % IN_A_FOLDER:
            os.link(path.with_stem(str(number - number % IN_A_FOLDER)), path)
            continue
        path.parent.mkdir(parents=True)
        coarse = Image.fromarray(random.integers(230, size=(16, 16, 3), dtype=np.uint8))
        noise = random.integers(25, size=(SIDE, SIDE, 3), dtype=np.uint8)
        Image.fromarray(np.array(coarse.resize((SIDE, SIDE))).clip(0, 230) + noise).save(path)


def alone(project: Path, words: list[str]) -> Figures:
    subprocess.run([sys.executable, *words], cwd=project, check=True, stdout=subprocess.DEVNULL)
    (project / "model.pt").unlink()
    return {}


def in_a_trial(project: Path, words: list[str]) -> Figures:
    """Returns what the worker used meanwhile, from the trial's start to its end."""
    keys = {"command": ["python", *words, "${no_args}"], "steps": EPOCHS, "params": {"unused": 0}}
    (project / "space.yml").write_text(json.dumps(keys))
    space = load_space(str(project / "space.yml"), [])
    with tempfile.TemporaryDirectory() as scratch, job_for(space, True, Path(scratch)) as job:
        folder = Path(scratch, "trials", "trial-0000")
        folder.mkdir(parents=True)
        segment = Segment(trial=folder.name, params={}, seed=0, stop=EPOCHS, folder=folder)
        began = time.process_time()
        with closing(make_runner(job, Device())) as runner:
            *_, end = runner.run(segment)
        if not isinstance(end, Completed):
            raise SystemExit(f"The trial did not complete: {end}")
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return {"worker_processor_s": time.process_time() - began, "worker_memory_mb": memory}


def compare(project: Path, work: str, count: int, repeats: int) -> None:
    result = project.with_name("result.json")
    runs: dict[str, list[Figures]] = {"alone": [], "in_a_trial": []}
    for repeat in range(repeats):
        for run in (alone, in_a_trial)[:: -1 if repeat % 2 else 1]:
            with ProcessPoolExecutor(1) as fresh:
                used = fresh.submit(run, project, ["train.py", work, str(count), str(result)])
            runs[run.__name__].append(used.result() | json.loads(result.read_text()))
    plain, observed = (
        {name: statistics.median(run[name] for run in each) for name in each[0]}
        for each in runs.values()
    )
    print(f"{work} {count:,}: {1000 * plain['processor_s'] / count:.3f} ms each")
    for name, value in observed.items():
        base = plain.get(name)
        beside = f"{base:9.2f} alone, {value / base - 1:+.1%}" if base else ""
        print(f"  {name:<19}{value:9.2f}{beside}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=["steps", "pictures", "growth"])
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--pictures", type=int, default=100_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (project := Path(scratch, "project")).mkdir()
        (project / "train.py").write_text(PROGRAM)
        if "steps" in options.parts:
            compare(project, "train", UPDATES, options.repeats)
        if "growth" in options.parts:
            for times in (1, 10):
                compare(project, "train", times * UPDATES, 1)
        if {"pictures", "growth"} & set(options.parts):
            times = 10 if "growth" in options.parts else 1
            write_pictures(project / "data", times * options.pictures)
        if "pictures" in options.parts:
            compare(project, "decode", options.pictures, options.repeats)
        if "growth" in options.parts:
            for times in (1, 10):
                compare(project, "read", times * options.pictures, 1)


if __name__ == "__main__":
    main()
