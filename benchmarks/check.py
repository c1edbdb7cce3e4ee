"""Times `raysearch check` on examples/command beside the script alone, in turns.

python benchmarks/check.py [--runs 5]
"""

import argparse
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

EXAMPLE = Path(__file__).parents[1] / "examples" / "command"


def seconds(words: list[object], folder: str) -> tuple[float, float]:
    """Returns the wall time and the CPU time of a command."""

    def cpu() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    started, used = time.monotonic(), cpu()
    subprocess.run(list(map(str, words)), cwd=folder, check=True, capture_output=True)
    return time.monotonic() - started, cpu() - used


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    commands: dict[str, list[object]] = {
        "script": [sys.executable, EXAMPLE / "train.py"],
        "check": [sys.executable, "-m", "raysearch", "check", EXAMPLE / "space.yml"],
    }
    with tempfile.TemporaryDirectory() as folder:
        runs = [
            {name: seconds(words, folder) for name, words in commands.items()}
            for _ in range(parser.parse_args().runs)
        ]
    for name in commands:
        wall, cpu = map(statistics.median, zip(*(run[name] for run in runs), strict=True))
        print(f"{name:<8} {wall:5.2f} s, {cpu:5.2f} s of CPU (medians)")


if __name__ == "__main__":
    main()
