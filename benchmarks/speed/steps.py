"""The time of each built-in step: plain eager PyTorch beside FastStep, in one run.

    python benchmarks/speed/steps.py [WORK ...] [--steps 50] [--no-compile] [--small] [--json]

The plain loop runs the same definition of the step at PyTorch's default settings. Times include
making the batch, and leave out the warm-up, the checks and compiling. `--small` shrinks the
models, to try the script on a CPU.
"""

import argparse
import json
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode
from workloads import WORKS, device_name, started

from raysearch._trainable.fast import capture, step_options

WARM_UP = capture.STEPS_TO_REPLAY + 2
MODES = {"plain": (False, False), "tuned": (True, False), "compiled": (True, True)}
# Dense bfloat16, from NVIDIA's data sheets.
PEAK_TFLOPS = {"H100 PCIe": 756, "H100 NVL": 835, "H100": 989, "H200": 989, "A100": 312}


def measure(name: str, mode: str, steps: int, small: bool) -> dict[str, Any]:
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    settings = step_options.StepOptions(*MODES[mode])

    def seconds(span: range) -> float:
        began = time.perf_counter()
        for step in span:
            losses = model.step(step)
        float(next(iter(losses.values())))  # waits for the device
        return time.perf_counter() - began

    with tempfile.TemporaryDirectory() as folder, step_options.applied(settings):
        work, began = WORKS[name](Path(folder), small), time.perf_counter()
        model = started(work, device, WARM_UP + steps + 1)
        seconds(range(WARM_UP))
        result: dict[str, Any] = {"warm_up_s": time.perf_counter() - began}
        result["step_ms"] = 1000 * seconds(range(WARM_UP, WARM_UP + steps)) / steps
        if mode == "plain":
            with FlopCounterMode(display=False) as counter:
                model.step(WARM_UP + steps)
            result["gflop"] = counter.get_total_flops() / 1e9
    return result | {"notices": sorted(set(settings.notices))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="*", metavar="WORK", help=", ".join(WORKS))
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--peak-tflops", type=float, help="for a GPU that the script does not know")
    for flag in ("--no-compile", "--small", "--json"):
        parser.add_argument(flag, action="store_true")
    arguments = parser.parse_args()
    if unknown := set(arguments.works) - WORKS.keys():
        parser.error(f"there is no work {unknown.pop()}. Choose from {', '.join(WORKS)}.")
    device = device_name()
    known = (peak for model, peak in PEAK_TFLOPS.items() if model in device)
    peak = arguments.peak_tflops or next(known, None)
    results: dict[str, Any] = {}
    for name in arguments.works or WORKS:
        for mode in list(MODES)[: 2 if arguments.no_compile else 3]:
            # A process each, since tuning changes cuDNN's settings for good.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                row = process.submit(measure, name, mode, arguments.steps, arguments.small).result()
            plain = results.setdefault(name, {}).get("plain", row)
            row["speed_up"] = plain["step_ms"] / row["step_ms"]
            row["share_of_peak"] = peak and plain["gflop"] / row["step_ms"] / peak
            results[name][mode] = row
            if not arguments.json:
                share = f", {row['share_of_peak']:.1%} of the peak" if peak else ""
                print(
                    f"{name:11}{mode:9}{row['step_ms']:8.1f} ms {row['speed_up']:5.1f}x{share}; "
                    f"warm-up {row['warm_up_s']:.0f} s on {device}",
                    *row["notices"],
                    flush=True,
                )
    if arguments.json:
        print(json.dumps({"device": device, "works": results}))


if __name__ == "__main__":
    main()
