"""What a search finds with 5, 10 and 20 full trainings, beside Optuna's own samplers and pruners.

    python benchmarks/search.py FOLDER [--seeds 8] [--first-seed 0] [--only ROW ...] [--json]

It replays the recorded curves in FOLDER (see search_tasks.py) through the scheduler and the
sampler that `raysearch tune` uses, with no defaults and no confirmation. A score is the percentage
of recorded configurations whose best value beats the best value seen, so lower is better.
"""

import argparse
import json
import math
import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import optuna
from optuna.pruners import HyperbandPruner, MedianPruner, NopPruner, SuccessiveHalvingPruner
from optuna.samplers import RandomSampler, TPESampler
from search_tasks import Axis, Task, read_tasks

from raysearch import Trainable
from raysearch._search.run import Run
from raysearch._search.scheduler import Scheduler
from raysearch._search.state import TrialState
from raysearch._space.distributions import read_tree
from raysearch._space.document import Document
from raysearch._space.settings import Budget, Search, Settings
from raysearch._space.space import Space

BUDGETS = (5, 10, 20)

Scores = list[float]
"""One for each budget."""


def ours(task: Task, seed: int) -> Scores:
    """Our plan depends on the budget, so each budget is a study of its own."""
    return [task.score(_replay(task, _scheduler(task, trainings, seed))) for trainings in BUDGETS]


def _scheduler(task: Task, trainings: float, seed: int) -> Scheduler:
    params = {axis.name: {_kind(axis): [axis.low, axis.high]} for axis in task.axes}
    budget = Budget(trainings=trainings)
    return Scheduler(bare_space(params, task.steps, budget, Search(seed=seed)))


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


def _kind(axis: Axis) -> str:
    return "log" * axis.log + ("randint" if axis.integer else "uniform")


def _replay(task: Task, scheduler: Scheduler) -> float:
    """The best value seen."""
    best, spent = math.inf, 0
    while run := scheduler.decide():
        after = _train(task, run, scheduler)
        scheduler.observe(after)
        spent += after.step + after.broken - run.step
        best = min(best, math.inf if after.score is None else after.score)
    assert spent <= (scheduler.spending(0).budget.trainings or 0) * task.steps
    return best


def _train(task: Task, run: Run, scheduler: Scheduler) -> Run:
    """As in a real study, a value that is not finite ends the trial."""
    seen = task.curve(run.params)[: run.target]
    state = "complete" if run.target == task.steps else "paused"
    if math.inf in seen:
        seen, state = seen[: seen.index(math.inf)], "diverged"
    losses = tuple(min(seen[:rung]) for rung in scheduler.plan.rungs if rung <= len(seen))
    return replace(
        run, state=TrialState(state), step=len(seen), losses=losses, score=min(seen, default=None)
    )


def stock(sampler: Any, pruner: Callable[[int], Any], task: Task, seed: int) -> Scores:
    """Optuna knows nothing of the budget, so one study serves for all."""
    study = optuna.create_study(
        study_name=f"{task.name}-{seed}",  # Hyperband draws its brackets from the name
        sampler=sampler(seed=seed),
        pruner=pruner(task.steps),
    )
    seen: list[float] = []
    while len(seen) < max(BUDGETS) * task.steps:
        trial = study.ask()
        curve = task.curve({axis.name: _suggest(trial, axis) for axis in task.axes})
        for step, value in enumerate(curve, 1):
            seen.append(value)
            trial.report(min(curve[:step]), step)
            if step < task.steps and (value == math.inf or trial.should_prune()):
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                break
        else:
            study.tell(trial, min(curve))
    return [task.score(min(seen[: trainings * task.steps])) for trainings in BUDGETS]


def _suggest(trial: optuna.Trial, axis: Axis) -> float:
    if axis.integer:
        return trial.suggest_int(axis.name, int(axis.low), int(axis.high), log=axis.log)
    return trial.suggest_float(axis.name, axis.low, axis.high, log=axis.log)


ROWS: dict[str, Callable[[Task, int], Scores]] = {
    "raysearch": ours,
    "random": partial(stock, RandomSampler, lambda steps: NopPruner()),
    "tpe_median": partial(stock, TPESampler, lambda steps: MedianPruner()),
    "tpe_hyperband": partial(stock, TPESampler, lambda steps: HyperbandPruner(1, steps)),
    "tpe_halving": partial(stock, TPESampler, lambda steps: SuccessiveHalvingPruner(1)),
    "random_halving": partial(stock, RandomSampler, lambda steps: SuccessiveHalvingPruner(1)),
}


def measure(row: str, task: Task, seed: int) -> Scores:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with np.errstate(invalid="ignore"):  # the median of infinite values
        return ROWS[row](task, seed)


def proposal_ms(task: Task, trials: int = 1000) -> dict[str, float]:
    """The median time of a proposal once a study has that many trials, and TPE's on the same."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    scheduler, study = (
        _scheduler(task, trials + 50, 0),
        optuna.create_study(sampler=TPESampler(seed=0)),
    )
    times: dict[str, list[float]] = {"raysearch": [], "tpe": []}
    while len(times["tpe"]) < 30:
        began = time.perf_counter()
        run = scheduler.decide()
        assert run
        if run.step == 0 and run.number >= trials:
            times["raysearch"].append(time.perf_counter() - began)
            began, trial = time.perf_counter(), study.ask()
            params = {axis.name: _suggest(trial, axis) for axis in task.axes}
            times["tpe"].append(time.perf_counter() - began)
            study.tell(trial, min(task.curve(params)))
        elif run.step == 0:
            study.enqueue_trial(run.params)
            trial = study.ask()
            study.tell(trial, min(task.curve({a.name: _suggest(trial, a) for a in task.axes})))
        scheduler.observe(_train(task, run, scheduler))
    return {name: 1000 * statistics.median(seconds) for name, seconds in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--seeds", type=int, default=8, help="for each task (default: 8)")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=ROWS, metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--jobs", type=int, default=-1, help="processes (default: one a core)")
    parser.add_argument("--json", action="store_true", help="print the mean scores alone")
    arguments = parser.parse_args()
    if arguments.seeds < 1 or arguments.first_seed < 0:
        parser.error("--seeds must be 1 or more, and --first-seed 0 or more")
    tasks = read_tasks(arguments.folder)
    pruning = any(task.steps > 1 for task in tasks)
    rows = arguments.only or list(ROWS)[: None if pruning else 3]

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
    timed = ", ".join(f"{name} {ms:.1f} ms" for name, ms in proposal_ms(tasks[0]).items())
    print(f"A proposal at 1,000 trials: {timed}")


if __name__ == "__main__":
    main()
