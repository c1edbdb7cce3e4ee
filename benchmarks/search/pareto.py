"""The front that 10 and 20 full trainings find, beside Optuna's samplers, and a constrained winner.

    python benchmarks/search/pareto.py [--seeds 20] [--first-seed 0] [--problems NAME ...]
                                       [--only ROW ...]

Only trials of full length count, by their true values. The first table gives their hypervolume as a
percentage of the true front's. The second limits the cost, and gives the winner's excess error over
the best that the limit allows. Optuna cannot prune with several objectives, so its rows train every
trial to the end. Rows named "halving" put another sampler under our early stopping.
"""

import argparse
import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import optuna
from optuna.samplers import NSGAIISampler, RandomSampler, TPESampler
from pareto_problems import PROBLEMS, STEPS, Problem, recorded
from recorded import bare_space

from raysearch._driver.standings import Standings
from raysearch._search.schedulers.halving import Halving
from raysearch._search.state import TrialState
from raysearch._space.settings import Budget, Limits, Search
from raysearch._study.objective import Objective
from raysearch._study.trial import Report, TrialRecord

BUDGETS = (10, 20)

Points = list[np.ndarray]
"""The front that a search hands over or, under the constraint, its winner if it has one."""


def ours(
    problem: Problem,
    trainings: int,
    seed: int,
    constrained: bool,
    sampler: str = "raysearch",
    late: bool = False,
) -> Points:
    """Run the scheduler of `raysearch tune`. With `late`, only a last report gives the cost."""
    params = {f"x{index}": {"uniform": [0, 1]} for index in range(problem.dimensions)}
    space = bare_space(
        params, STEPS, Budget(trainings=trainings), Search(seed=seed, sampler=sampler)
    )
    keys: dict[str, Any] = {"metric": {"loss": "min", "cost": "min"}}
    if constrained:
        keys = {"constraints": {"cost": Limits(max=problem.limit)}}
    space = replace(space, settings=space.settings.model_copy(update=keys))
    others = tuple(space.objectives.items())[1:]
    objective, scheduler = (
        Objective("loss", "min", "best", others, space.constraints),
        Halving(space),
    )
    standings, trials = Standings(objective, scheduler.plan.rungs), {}
    while run := scheduler.decide():
        x, reports = np.array([*run.params.values()]), []
        for step, loss in enumerate(problem.curve(x, run.seed)[: run.target], 1):
            cost = {} if late and step < STEPS else {"cost": problem.final(x)[1]}
            reports.append(Report(step=step, metrics={"loss": loss} | cost))
        trials[run.number] = TrialRecord(
            number=run.number,
            params=run.params,
            seed=run.seed,
            target=run.target,
            state=TrialState.COMPLETE if run.target == STEPS else TrialState.PAUSED,
            reports=tuple(reports),
        )
        scheduler.observe(standings.of(trials[run.number]))
    assert sum(trial.step for trial in trials.values()) <= trainings * STEPS
    return [np.array([*trial.params.values()]) for trial in objective.front(trials.values())]


def optunas(
    problem: Problem, trainings: int, seed: int, constrained: bool, sampler: Any, **options: Any
) -> Points:
    directions: Any = ["minimize"] if constrained else ["minimize", "minimize"]
    study = optuna.create_study(sampler=sampler(seed=seed, **options), directions=directions)
    for _ in range(trainings):
        trial = study.ask()
        x = np.array([trial.suggest_float(f"x{i}", 0, 1) for i in range(problem.dimensions)])
        loss, cost = min(problem.curve(x, seed)), problem.final(x)[1]
        if constrained:
            trial.set_constraint("cost", cost - problem.limit)
        study.tell(trial, [loss] if constrained else [loss, cost])
    return [np.array([*trial.params.values()]) for trial in study.best_trials]


ROWS: dict[str, Callable[[Problem, int, int, bool], Points]] = {
    "raysearch": ours,
    "raysearch_late": partial(ours, late=True),
    "tpe_halving": partial(ours, sampler="tpe"),
    "random_halving": partial(ours, sampler="random"),
    "tpe": partial(optunas, sampler=TPESampler),
    # By default TPE draws its first 10 trials at random, and NSGA-II its first 50.
    "tpe_startup_5": partial(optunas, sampler=TPESampler, n_startup_trials=5),
    "nsgaii_population_5": partial(optunas, sampler=NSGAIISampler, population_size=5),
    "random": partial(optunas, sampler=RandomSampler),
}


def measure(row: str, name: str, trainings: int, seed: int, constrained: bool) -> float:
    """Return one study's figure. Under the constraint, it is NaN if there is no winner."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    problem = PROBLEMS[name] if name in PROBLEMS else recorded(Path(name))
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        points = ROWS[row](problem, trainings, seed, constrained)
    if not constrained:
        return problem.share_of_front(points)
    if not points:
        return math.nan
    error, cost = problem.final(points[0])
    assert cost <= problem.limit, f"the winner of {row} misses the constraint"
    return error - problem.least_error_allowed


def _cell(figures: np.ndarray, digits: int) -> str:
    found = figures[~np.isnan(figures)]
    error = found.std() / math.sqrt(max(1, len(found) - 1))
    none = f" ({len(figures) - len(found)} none)" if len(found) < len(figures) else ""
    return f"{found.mean():.{digits}f} +/- {error:.{digits}f}{none}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument(
        "--problems",
        nargs="+",
        default=list(PROBLEMS),
        metavar="NAME",
        help=f"{', '.join(PROBLEMS)}, or a recorded task's .npz file with `cost`",
    )
    parser.add_argument("--only", nargs="+", choices=ROWS, default=list(ROWS), metavar="ROW")
    parser.add_argument("--jobs", type=int, default=-1, help="processes (default: one a core)")
    arguments = parser.parse_args()
    if arguments.seeds < 1 or arguments.first_seed < 0:
        parser.error("--seeds must be 1 or more, and --first-seed 0 or more")
    for name in arguments.problems:
        if name not in PROBLEMS and not Path(name).is_file():
            parser.error(f"{name} is neither a problem's name nor a file")
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    columns = [(name, trainings) for name in arguments.problems for trainings in BUDGETS]
    for constrained, title in ((False, "hypervolume, %"), (True, "excess error")):
        print(
            f"\n{title:20}"
            + "".join(f"{f'{Path(name).stem[:20]}, {count}':>26}" for name, count in columns)
        )
        for row in arguments.only:
            figures = joblib.Parallel(arguments.jobs)(
                joblib.delayed(measure)(row, *column, seed, constrained)
                for column in columns
                for seed in seeds
            )
            table = np.reshape(figures, (len(columns), len(seeds)))
            cells = (_cell(each, 3 if constrained else 1) for each in table)
            print(f"{row:20}" + "".join(f"{cell:>26}" for cell in cells), flush=True)


if __name__ == "__main__":
    main()
