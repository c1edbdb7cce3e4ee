"""Whether a trial costs more at the end of a long study than at its start.

    python benchmarks/speed/scaling.py [--trials 2000] [--json]

Empty trials of one report each, so a trial is one segment. The baseline is the study's own second
tenth; its first pays for warming up. Time is given by the clock, and as the driver's CPU time.
"""

import argparse
import json
import logging
import time
from pathlib import Path

import psutil
from manual import Figures, apart

EMPTY = Path(__file__).resolve().with_name("empty_trainable.py")


def measure(trials: int, folder: Path) -> Figures:
    import raysearch

    driver, marks = psutil.Process(), []

    def mark(record: logging.LogRecord) -> bool:
        if " complete at step " in record.getMessage():
            marks.append((time.monotonic(), time.process_time(), driver.memory_info().rss))
        return True

    logging.getLogger("raysearch").addFilter(mark)
    space = {
        "trainable": f"{EMPTY}:Empty",
        "steps": 1,
        "budget": {"trials": trials},
        "resources": {"gpus": 0, "max_concurrent": 2},
        "params": {"x": {"uniform": [0, 1]}},
    }
    raysearch.tune(space, out=folder / "study")
    tenth, figures = len(marks) // 10, {"trials": float(len(marks))}
    for name, first in (("early", tenth), ("late", len(marks) - 1 - tenth)):
        for column, unit in enumerate(("trial_s", "driver_cpu_s")):
            figures[f"{name}_{unit}"] = (
                marks[first + tenth][column] - marks[first][column]
            ) / tenth
    growth = (marks[-1][2] - marks[tenth][2]) / (len(marks) - 1 - tenth)
    return figures | {"driver_kb_a_segment": growth / 1000}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    found = apart(measure, arguments.trials)
    print(
        json.dumps(found)
        if arguments.json
        else "\n".join(f"{k}: {v:.4g}" for k, v in found.items())
    )
