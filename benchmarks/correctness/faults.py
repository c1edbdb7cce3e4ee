"""Kills a branching study's processes at seeded random moments, and checks that nothing is lost.

    python benchmarks/correctness/faults.py RESULTS --kill function --seed 1
    python benchmarks/correctness/faults.py RESULTS --kill class --seed 2
    python benchmarks/correctness/faults.py RESULTS

With `--kill`, it runs one part, which is one study of a few minutes. The same command continues a
part that was interrupted. Without it, each finished part is compared with unbroken runs, and all
parts are added up. The exit status is then 1 if there was any fault.
"""

import argparse
import random
import shutil
import sys
import time
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Any

from faults_part import REPORT_EVERY, TRAININGS, Part
from faults_victim import Victim

from raysearch._base.environment import quiet_libraries

# Whom to kill and when, with its weight. A worker is replaced far sooner than a driver restarts.
KILLS = {
    ("worker", "training"): 32,
    ("worker", "writing a checkpoint"): 12,
    ("mailbox", "training"): 2,
    ("driver", "training"): 1,
    ("driver", "writing a checkpoint"): 1,
    ("driver", "writing the record"): 1,
}
# The chances of a further kill of the driver: when forks are due, and after it has been restarted.
_AT_A_FORK, _AT_A_START = 0.2, 0.3


def run_part(part: Part, kills: int, minutes: float) -> None:
    """Spread about so many kills over the study's steps. After `minutes`, it is left to finish."""
    rng, deadline = random.Random(f"{part.kind} {part.seed}"), time.monotonic() + 60 * minutes
    steps = sorted(rng.randrange(TRAININGS * part.steps) for _ in range(kills))
    with closing(Victim(part, rng)) as victim:

        def kill(whom: str, when: str) -> None:
            before = len(part.kills)
            victim.kill(whom, when)
            if len(part.kills) > before:
                print(f"Kill {len(part.kills)}: {whom}, {when}", flush=True)
                if whom == "driver" and when != "closing" and rng.random() < _AT_A_START:
                    kill("driver", "starting")

        for step in steps[len(part.kills) :]:
            victim.wait_for_steps(step)
            if victim.has_ended() or time.monotonic() > deadline:
                break
            if victim.has_forks_to_make() and rng.random() < _AT_A_FORK:
                kill("driver", "making a fork")
            else:
                kill(*rng.choices([*KILLS], [*KILLS.values()])[0])
        kill("driver", "closing")
        victim.finish()


def add_up(parts: list[Part]) -> None:
    """Print the results of the parts, and delete the studies of those that were sound."""
    from faults_comparison import compare

    runs, hit, redone, faults = Counter[str](), Counter[str](), list[float](), list[str]()
    for part in [part for part in parts if part.status is None]:
        print(f"{part.folder.name} is unfinished, so its kills are not counted.")
        faults += [f"{part.folder}: {fault}" for fault in part.faults]
    parts = [part for part in parts if part.status is not None]
    kills: list[dict[str, Any]] = [
        kill | {"kind": part.kind} for part in parts for kill in part.kills
    ]
    for part in parts:
        if part.comparison is None or part.comparison["faults"]:
            part.comparison = compare(part)
            part.save()
        runs.update(part.comparison["runs"])
        hit.update(part.comparison["hit"])
        redone += part.comparison["redone"]
        if found := part.faults + part.comparison["faults"]:
            faults += [f"{part.folder}: {fault}" for fault in found]
        else:
            shutil.rmtree(part.study, ignore_errors=True)
    counts = Counter((kill["whom"], kill["when"], kill["kind"]) for kill in kills)
    print(f"{'':32}{'function':>10}{'class':>10}")
    for whom, when in sorted({key[:2] for key in counts}):
        cells = "".join(f"{counts[whom, when, kind]:10}" for kind in REPORT_EVERY)
        print(f"{f'{whom}, {when}':32}{cells}")
    drivers = [kill for kill in kills if kill["whom"] == "driver"]
    print(f"Kills: {len(kills)}, in {len(parts)} studies. Killed workers ran: {dict(hit)}")
    at_work = [kill for kill in drivers if kill["when"] != "starting"]
    print(
        f"Kills of a driver with planned forks to make: {sum(k['among_forks'] for k in at_work)}. "
        f"Of a driver that left a trial half made: {sum(k['half_made'] for k in at_work)}."
    )
    lived = max((kill["all_gone_s"] for kill in drivers), default=0)
    print(f"A killed driver's processes lived on for at most {lived:.1f} s.")
    print(f"Compared with unbroken runs: {dict(runs)}")
    print(f"Setbacks: {len(redone)}, of at most {max(redone, default=0):g} report interval.")
    if faults:
        sys.exit("\n".join(faults))
    print("Nothing was lost.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("results", type=Path, help="the folder that holds the parts")
    parser.add_argument("--kill", choices=[*REPORT_EVERY], help="the kind of trainable")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--kills", type=int, default=55)
    parser.add_argument("--minutes", type=float, default=5)
    arguments = parser.parse_args()
    if arguments.kill:
        if (part := Part.open(arguments.results, arguments.kill, arguments.seed)).status is None:
            run_part(part, arguments.kills, arguments.minutes)
        return
    files = sorted(arguments.results.resolve().glob("*/part.json"))
    parts = [Part.load(file.parent) for file in files]
    if all(part.status is None for part in parts):
        sys.exit(f"{arguments.results} holds no finished part. Run one with --kill.")
    with quiet_libraries():
        add_up(parts)


if __name__ == "__main__":
    main()
