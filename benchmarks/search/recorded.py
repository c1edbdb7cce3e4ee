"""What a search delivers with 5, 10 and 20 full trainings, beside other libraries' searches.

    python benchmarks/search/recorded.py FOLDER [--reports 10] [--seeds 8] [--first-seed 0]
                                         [--only ROW ...]

It replays the recorded curves in FOLDER (see recorded_tasks.py) through the scheduler and the
sampler that `raysearch tune` uses, with no defaults and no confirmation. A study delivers its best
complete trial. Its score is the percentage of recorded configurations that are better, so lower is
better. The row `cqr_asha` needs `pip install syne-tune`.
"""

import argparse
import json
import math
import statistics
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import optuna
from recorded_peers import PEERS, screened, suggest
from recorded_tasks import Task, read_tasks

from raysearch import Trainable
from raysearch._search.run import Run
from raysearch._search.schedulers.halving import Halving
from raysearch._search.state import TrialState
from raysearch._space.params.distributions import read_tree
from raysearch._space.settings import Budget, Search, Settings
from raysearch._space.space import Space
from raysearch._space.yaml.document import Document

BUDGETS = (5, 10, 20)
ROWS = ("raysearch", *PEERS)
_WITHOUT_CURVES = 4
"""The later rows differ from these first ones in their early stopping alone."""


def measure(row: str, task: Task, seed: int) -> list[float]:
    """Return a score for each budget."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    limits = [trainings * task.steps for trainings in BUDGETS]
    if row == "raysearch":  # its plan depends on the budget, so each budget is a study of its own
        winners = [_replay(task, _scheduler(task, trainings, seed)) for trainings in BUDGETS]
    elif PEERS[row] is screened:
        winners = [screened(task, seed, limit)[-1] for limit in limits]
    else:
        with np.errstate(invalid="ignore"):  # the median of infinite values
            by_step = PEERS[row](task, seed, max(limits))
        winners = [by_step[: limit + 1][-1] for limit in limits]
    return [task.score(winner) for winner in winners]


def _scheduler(task: Task, trainings: float, seed: int) -> Halving:
    params = {axis.name: {axis.kind: list(axis.bounds)} for axis in task.axes}
    return Halving(bare_space(params, task.steps, Budget(trainings=trainings), Search(seed=seed)))


def bare_space(
    params: dict[str, Any], steps: int, budget: Budget, search: Search, defaults: Any = None
) -> Space:
    """Make a space for the scheduler alone: it has no trainable, and reports at every step."""
    return Space(
        name="replay",
        folder=Path(),
        settings=Settings(trainable="", budget=budget, search=search),
        spec=Trainable,
        metric="loss",
        mode="min",
        steps=steps,
        report_every=1,
        tree=read_tree(Document({"params": params})),
        defaults=defaults,
    )


def _replay(task: Task, scheduler: Halving) -> float:
    """Return the score of the best complete trial."""
    best, spent = math.inf, 0
    while run := scheduler.decide():
        after = _train(task, run, scheduler)
        scheduler.observe(after)
        spent += after.step + after.broken - run.step
        if after.complete:
            best = min(best, after.losses[-1])
    assert spent <= (scheduler.budget.trainings or 0) * task.steps
    return best


def _train(task: Task, run: Run, scheduler: Halving) -> Run:
    """As in a real study, a value that is not finite ends the trial."""
    seen = task.curve(run.params)[: run.target]
    state = "complete" if run.target == task.steps else "paused"
    if math.inf in seen:
        seen, state = seen[: seen.index(math.inf)], "diverged"
    losses = tuple(min(seen[:rung]) for rung in scheduler.plan.rungs if rung <= len(seen))
    return replace(
        run, state=TrialState(state), step=len(seen), losses=losses, score=min(seen, default=None)
    )


def proposal_ms(task: Task, trials: int = 1000) -> dict[str, float]:
    """The median time of a proposal once a study has that many trials, and TPE's on the same."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    scheduler = _scheduler(task, trials + 50, 0)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
    times: dict[str, list[float]] = {"raysearch": [], "tpe": []}
    while len(times["tpe"]) < 30:
        began = time.perf_counter()
        run = scheduler.decide()
        assert run
        if run.step == 0 and run.number >= trials:
            times["raysearch"].append(time.perf_counter() - began)
            began, trial = time.perf_counter(), study.ask()
            params = {axis.name: suggest(trial, axis) for axis in task.axes}
            times["tpe"].append(time.perf_counter() - began)
            study.tell(trial, min(task.curve(params)))
        elif run.step == 0:
            study.enqueue_trial(run.params)
            trial = study.ask()
            study.tell(trial, min(task.curve({a.name: suggest(trial, a) for a in task.axes})))
        scheduler.observe(_train(task, run, scheduler))
    return {name: 1000 * statistics.median(seconds) for name, seconds in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--reports", type=int, default=10, help="of a trial (default: 10)")
    parser.add_argument("--seeds", type=int, default=8, help="for each task (default: 8)")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=ROWS, metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--jobs", type=int, default=-1, help="processes (default: one a core)")
    parser.add_argument("--json", action="store_true", help="print the mean scores alone")
    parser.add_argument("--speed", action="store_true", help="time a proposal at 1,000 trials too")
    arguments = parser.parse_args()
    if arguments.seeds < 1 or arguments.reports < 1 or arguments.first_seed < 0:
        parser.error("--seeds and --reports must be 1 or more, and --first-seed 0 or more")
    tasks = [task.with_reports(arguments.reports) for task in read_tasks(arguments.folder)]
    pruning = any(task.steps > 1 for task in tasks)
    rows = arguments.only or ROWS[: None if pruning else _WITHOUT_CURVES]

    # No two studies share a seed: tasks may share their configurations, and so their luck.
    first, count = arguments.first_seed, arguments.seeds
    seeds = [[1000 * s + index for s in range(first, first + count)] for index in range(len(tasks))]
    results = joblib.Parallel(arguments.jobs)(
        joblib.delayed(measure)(row, task, seed)
        for row in rows
        for task, own in zip(tasks, seeds, strict=True)
        for seed in own
    )
    scores = dict(zip(rows, np.reshape(results, (len(rows), len(tasks), count, -1)), strict=True))
    if arguments.json:
        means = {row: scores[row].mean((0, 1)).tolist() for row in rows}
        print(json.dumps({row: dict(zip(BUDGETS, means[row], strict=True)) for row in rows}))
        return
    print(f"{len(tasks)} tasks x {count} seeds: mean score +/- standard error")
    print(f"{'full trainings':16}" + "".join(f"{budget:>16}" for budget in BUDGETS))
    for row, table in scores.items():
        errors = np.sqrt(table.var(1).sum(0) / max(1, count - 1)) / len(tasks)
        cells = (f"{m:.2f} +/- {e:.2f}" for m, e in zip(table.mean((0, 1)), errors, strict=True))
        print(f"{row:16}" + "".join(f"{cell:>16}" for cell in cells))
    if arguments.speed:
        timed = ", ".join(f"{name} {ms:.1f} ms" for name, ms in proposal_ms(tasks[0]).items())
        print(f"A proposal at 1,000 trials: {timed}")


if __name__ == "__main__":
    main()
