"""Runs every GPU test and benchmark, with no network, and writes the table of docs/performance.md.

    python benchmarks/speed/gpu_check.py [PART ...] [--out build/gpu-check] [--small]

Each part is stopped before it has run for 10 minutes, and leaves its result in --out, so the parts
can be run one at a time. The table is made from all the results that are there. `--small` rehearses
on a CPU, with tiny models and simulated graphs, and leaves the docs alone.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from raysearch._base.environment import NO_CALLS_HOME

ROOT = Path(__file__).resolve().parents[2]
LIMIT_S = 580
# The name in the table, the target and the aim.
STEPS = {
    "cyclegan": ("CycleGAN step, 256 px, batch 1", 6, 12),
    "few_shot": ("few-shot step, SNGAN-128 and VGG16, batch 25", 2.5, 4),
    "detector": ("RAW detector step", 2, 4),
    "isp_policy": ("ISP policy step", 2, 4),
    "clips": ("clip step, S3D", 2, 4),
}
STUDY = ("CycleGAN study, 16 trials of 1,000 steps", 5, 12)
PARTS = ("doctor", "tests", *STEPS, "study", "manual")
UNKNOWN = "not measured"
_TABLE = re.compile(r"(?<=<!-- make gpu-check -->\n).*?(?=<!-- end -->)", re.DOTALL)


def arguments_of(part: str, small: bool) -> list[str]:
    if part == "doctor":
        return ["-m", "raysearch", "doctor", "--json"]
    if part == "tests":
        # Only these files, since others import packages that a GPU host need not have.
        files = sorted(ROOT.glob("tests/**/test_*.py"))
        chosen = [str(f) for f in files if re.search(r"mark\.gpu|use_tapes", f.read_text("utf-8"))]
        return ["-m", "pytest", "-q", *chosen, *([] if small else ["-m", "gpu"])]
    if part in STEPS:
        rehearsal = ["--small", "--steps", "2", *([] if part == "cyclegan" else ["--no-compile"])]
        return ["benchmarks/speed/steps.py", part, "--json", *(rehearsal if small else [])]
    rehearsal = ["--small", "--trials", "2", "--steps", "12", "--manual-trials", "1"]
    side = "manual" if part == "manual" else "raysearch"
    return ["benchmarks/speed/study.py", "--only", side, "--json", *(rehearsal if small else [])]


def run_part(part: str, out: Path, small: bool) -> bool:
    """Run one part, keep its output, and say whether it passed."""
    variables = os.environ | NO_CALLS_HOME | {"HF_HUB_OFFLINE": "1"}
    if small:
        variables["CUDA_VISIBLE_DEVICES"] = ""
    if small and part != "tests":  # the tests switch the simulation on where they want it
        variables["RAYSEARCH_SIMULATE_GRAPHS"] = "1"
    command = [
        "timeout",
        "--kill-after=10",
        str(LIMIT_S),
        sys.executable,
        *arguments_of(part, small),
    ]
    result, log, began = out / f"{part}.json", out / f"{part}.log", time.monotonic()
    result.unlink(missing_ok=True)
    with (
        log.open("w") as errors,
        subprocess.Popen(
            command, cwd=ROOT, env=variables, text=True, stdout=subprocess.PIPE, stderr=errors
        ) as ran,
    ):
        try:
            printed, _ = ran.communicate()
        finally:
            ran.terminate()  # `timeout` has a process group of its own, which Ctrl-C misses
        errors.write(printed)
    if not ran.returncode and part != "tests":
        result.write_text(printed)
    verdict = f"FAILED with status {ran.returncode}; see {log}" if ran.returncode else "passed"
    print(f"{part:11}{time.monotonic() - began:4.0f} s  {verdict}", flush=True)
    return not ran.returncode


def table(out: Path) -> str:
    """Make the table from the results in a folder. A part that has none is not measured."""
    results = {file.stem: json.loads(file.read_text()) for file in out.glob("*.json")}
    rows = ["| Work | Target (aim) | Speed-up | Compiled | Share of the peak |", "|---" * 5 + "|"]
    notes: list[str] = []
    for part, (name, target, aim) in STEPS.items():
        modes = results.get(part, {}).get("works", {}).get(part, {})
        tuned, compiled = (_speed_up(modes.get(mode)) for mode in ("tuned", "compiled"))
        share = max((mode["share_of_peak"] or 0 for mode in modes.values()), default=0)
        peak = f"{share:.1%}" if share else UNKNOWN
        rows.append(f"| {name} | {target}x ({aim}x) | {tuned} | {compiled} | {peak} |")
        notes += [f"- {name}: {line}" for mode in modes.values() for line in mode["notices"]]
    study = UNKNOWN
    if {"study", "manual"} <= results.keys():
        ours, manual = results["study"]["raysearch"], results["manual"]["manual"]
        study = f"{manual['total_s'] / ours['total_s']:.1f}x ({ours['total_s']:.0f} s)"
    rows.append(f"| {STUDY[0]} | {STUDY[1]}x ({STUDY[2]}x) | {study} | | |")
    if devices := {results[part]["device"] for part in results.keys() - {"doctor"}}:
        rows += ["", f"Measured on {' and '.join(sorted(devices))}.", *dict.fromkeys(notes)]
    return "\n".join(rows) + "\n"


def _speed_up(mode: dict[str, Any] | None) -> str:
    return f"{mode['speed_up']:.1f}x ({mode['step_ms']:.1f} ms)" if mode else UNKNOWN


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}, or table")
    parser.add_argument("--out", type=Path, default=ROOT / "build" / "gpu-check")
    parser.add_argument("--small", action="store_true")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - {*PARTS, "table"}:
        parser.error(f"there is no part {unknown.pop()}. Choose from {', '.join(PARTS)}, table.")
    parts = [part for part in arguments.parts or PARTS if part != "table"]
    if parts and not arguments.small:
        import torch

        if not torch.cuda.is_available():
            parser.error("torch sees no GPU: ask `raysearch doctor`. SMALL=1 rehearses on the CPU.")
    out = arguments.out / "rehearsal" if arguments.small else arguments.out
    out.mkdir(parents=True, exist_ok=True)
    passed = [run_part(part, out, arguments.small) for part in parts]
    print(text := table(out))
    if arguments.small:
        print("This was a rehearsal with tiny models. Its figures mean nothing.")
    else:
        page = ROOT / "docs" / "performance.md"
        page.write_text(_TABLE.sub(lambda _: text, page.read_text("utf-8")), "utf-8")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
