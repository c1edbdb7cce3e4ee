"""What each search gains over the defaults on tasks that really train, scored on test data.

    python benchmarks/search/live.py [--seeds 8] [--first-seed 0] [--tasks GROUP] [--only ROW ...]
    python benchmarks/search/live.py --programs [--seeds 8] [--first-seed 0]

The tasks are in live_tasks.py, and the searches in live_studies.py. A figure is the fall in the
winner's test loss from that of the defaults, as a share of the mean fall under halving with 10
trainings on the same task. With --programs, three of the tasks run as live_train.py instead. With
--save FILE, the same command again resumes. The row `priorband` needs neural-pipeline-search.
"""

import argparse
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import live_programs
import numpy as np
from live_studies import (
    Saved,
    Snapshots,
    Trainer,
    with_optuna,
    with_priorband,
    with_scheduler,
    within,
)
from live_tasks import HELD_OUT, OVERFITTING, STEPS, TUNING, Task

from raysearch._space.loading import load_space
from raysearch._space.space import Space
from raysearch._study.trial import TrialRecord

GROUPS = {"tuning": TUNING, "held_out": HELD_OUT, "overfitting": OVERFITTING}
SCHEDULERS = ("branching", "halving", "pbt")
PEERS: dict[str, Callable[[Trainer], Snapshots]] = {
    "optuna": partial(with_optuna, prunes=True),
    "random": partial(with_optuna, prunes=False),
    "priorband": with_priorband,
}
UNIT = "halving", 10

Outcome = dict[str, float]


def space_for(task: type[Task], scheduler: str, trainings: float, seed: int) -> Space:
    return load_space(
        {
            "trainable": f"{Path(__file__).with_name('live_tasks.py')}:{task.__name__}",
            "steps": STEPS,
            "budget": {"trainings": trainings},
            "search": {"scheduler": scheduler, "seed": seed},
            "params": task.space(),
        }
    )


def outcome(trainer: Trainer, trials: list[TrialRecord]) -> Outcome:
    """Return the test losses of the winner, which validation picks, and of the defaults."""
    objective, winner = trainer.objective, trainer.winner(trials)
    held = [report.metrics["loss"] for t in trials if not t.broken for report in t.reports]
    return {
        "winner": objective.values(winner)["test"],
        "defaults": objective.values(trials[0])["test"],
        "beaten": min(held) < objective.loss(winner),
    }


def run_scheduler(row: str, task: type[Task], trainings: int, seed: int) -> Outcome:
    trainer = Trainer(task, space_for(task, row, trainings, seed))
    return outcome(trainer, with_scheduler(trainer))


def run_peer(row: str, task: type[Task], trainings: int, seed: int) -> list[Outcome]:
    """Return the outcomes after 1, 2 and so on up to `trainings`."""
    trainer = Trainer(task, space_for(task, "halving", trainings, seed))
    snapshots = PEERS[row](trainer)
    return [outcome(trainer, within(snapshots, (n + 1) * STEPS)) for n in range(trainings)]


def measure(
    saved: Saved, row: str, task: type[Task], trainings: int, seed: int, most: int
) -> Outcome:
    """Return a study's outcome. A peer runs once, for the `most` trainings that are asked for."""
    run, budget = (run_scheduler, trainings) if row in SCHEDULERS else (run_peer, most)
    name = f"{row} {task.__name__} {budget} {seed}"
    result = saved.get(name, partial(run, row, task, budget, seed))
    return result if row in SCHEDULERS else result[trainings - 1]


def compare(saved: Saved, group: str, rows: list[str], budgets: list[int], seeds: range) -> None:
    """Print the table of a group of tasks."""
    tasks = GROUPS[group]

    def table(row: str, trainings: int, key: str) -> np.ndarray:
        study = partial(measure, saved, row, trainings=trainings, most=max(budgets))
        return np.array([[study(task, seed=seed)[key] for seed in seeds] for task in tasks])

    def gains(row: str, trainings: int) -> np.ndarray:
        return table(row, trainings, "defaults") - table(row, trainings, "winner")

    print(f"\n{group}, {len(seeds)} seeds: the gain, as a share of halving's with 10 trainings")
    print(f"{'':14}" + "".join(f"{name:>15}" for name in [*(t.__name__ for t in tasks), "mean"]))
    unit = gains(*UNIT).mean(1, keepdims=True)
    for row in rows:
        for trainings in budgets:
            shares = gains(row, trainings) / unit
            cells = [*(_mean(each[None]) for each in shares), _mean(shares)]
            print(f"{row:10}{trainings:>4}" + "".join(f"{cell:>15}" for cell in cells), flush=True)
    for trainings in budgets if {"branching", "halving"} <= {*rows} else ():
        ahead = (gains("branching", trainings) - gains("halving", trainings)) / unit
        cells = [*(_mean(each[None]) for each in ahead), _mean(ahead)]
        beaten = table("branching", trainings, "beaten").sum()
        print(f"{'difference':10}{trainings:>4}" + "".join(f"{cell:>15}" for cell in cells), end="")
        print(f"   branching less halving; a held model beat its winner in {beaten} studies")


def _mean(shares: np.ndarray) -> str:
    """Give the mean over tasks and seeds, with its standard error."""
    error = np.sqrt(shares.var(1).sum() / max(1, shares.shape[1] - 1)) / len(shares)
    return f"{shares.mean():.2f}+-{error:.2f}"


def main() -> None:
    rows = [*SCHEDULERS, *PEERS]
    installed = [row for row in rows if row != "priorband" or find_spec("neps")]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=8, help="for each task (default: 8)")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--tasks", nargs="+", choices=GROUPS, default=GROUPS)
    parser.add_argument("--only", nargs="+", choices=rows, default=installed, metavar="ROW")
    parser.add_argument("--trainings", nargs="+", type=int, default=[5, 10, 20])
    parser.add_argument("--save", type=Path, metavar="FILE", help="keep each result, as JSON")
    parser.add_argument("--programs", action="store_true", help="run three tasks as programs")
    arguments = parser.parse_args()
    saved = Saved(arguments.save)
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    if arguments.programs:
        live_programs.compare(saved, seeds)
        return
    for group in arguments.tasks:
        compare(saved, group, arguments.only, arguments.trainings, seeds)


if __name__ == "__main__":
    main()
