"""What each scheduler gains over the defaults on tasks that really train, scored on test data.

    python benchmarks/live.py [--seeds 8] [--first-seed 0] [--tasks held_out] [--only ROW ...]
    python benchmarks/live.py --programs [--seeds 8] [--first-seed 0] [--save FILE]

The tasks are in live_tasks.py. raysearch's own schedulers decide, and the checkpoints stay in
memory. Every search begins with the defaults, and pays for them. A figure is the fall in the
winner's test loss from that of the defaults, as a share of the mean fall under halving with 10
trainings on the same task. With --programs, three of the tasks run as live_train.py instead.
"""

import argparse
import copy
import json
import math
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import joblib
import live_programs
import numpy as np
import optuna
import torch
from live_tasks import HELD_OUT, STEPS, TUNING, Task
from optuna.samplers import RandomSampler, TPESampler

from raysearch._driver.standings import Standings
from raysearch._search.samplers.axes import draw, locate
from raysearch._search.state import TrialState
from raysearch._session.schedulers import make_scheduler
from raysearch._space.loading import load_space
from raysearch._space.space import Space
from raysearch._study.objective import Objective
from raysearch._study.trial import AVERAGED, Report, TrialRecord
from raysearch._worker.classes import snapshot
from raysearch._worker.classes.averaging import WeightAverage
from raysearch._worker.messages import Segment

ROWS = {
    "branching": (5, 10, 20),
    "halving": (5, 10, 20),
    "pbt": (5, 10),
    "optuna": (5, 10, 20),
    "random": (5, 10),
}
UNIT = "halving", 10
_OBJECTIVE = Objective("loss", "min")


class Trainer:
    """Runs the segments of one study, as a worker would."""

    def __init__(self, task: type[Task], space: Space, averaged_at: tuple[int, ...] = ()) -> None:
        self._model: Any = snapshot.set_up(task, None, torch.device("cpu"), STEPS)
        self._space, self._averaged_at = space, averaged_at
        self.checkpoints: dict[int, Any] = {}

    def run(self, trial: TrialRecord) -> TrialRecord:
        """Train to the trial's target, and return it with its new reports and state."""
        model, every = self._model, self._space.report_every
        segment = Segment(
            trial=trial.name, params=trial.params, seed=0, start=trial.step, stop=0, folder=Path()
        ).following(trial.recipe)
        snapshot.restart(model, model.Params.model_validate(segment.params), trial.seed)
        if trial.step:
            state, random = copy.deepcopy(self.checkpoints[trial.number])
            snapshot.load_state(model, state, segment.changed)
            torch.set_rng_state(random)
        for start in range(trial.step, trial.target, every):
            report = self._train(start, start + every)
            if not math.isfinite(report.metrics["loss"]):
                return replace(trial, state=TrialState.DIVERGED)
            trial = replace(trial, reports=(*trial.reports, report))
        self.checkpoints[trial.number] = copy.deepcopy(model.state_dict()), torch.get_rng_state()
        return replace(
            trial, state=TrialState.PAUSED if trial.step < STEPS else TrialState.COMPLETE
        )

    def _train(self, start: int, stop: int) -> Report:
        model, average, curves = self._model, WeightAverage(start, stop), {}
        average.watch(model.optimizer)
        for step in range(start, stop):
            model.step(step)
            if stop in self._averaged_at:
                average.after(step + 1)
        if average:
            with average.applied():
                curves[f"{AVERAGED}loss"] = [(stop, model.evaluate()["loss"])]
        return Report(step=stop, metrics=model.evaluate(), curves=curves)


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


def with_scheduler(task: type[Task], space: Space) -> list[TrialRecord]:
    scheduler, trials = make_scheduler(space), dict[int, TrialRecord]()
    trainer = Trainer(task, space, scheduler.plan.pauses)
    standings = Standings(_OBJECTIVE, scheduler.plan.rungs)
    while run := scheduler.decide():
        trial = trials.get(run.number) or TrialRecord(
            number=run.number, params=run.params, seed=run.seed, target=0, recipe=run.recipe
        )
        if run.parent is not None and run.number not in trials:
            reports = trials[run.parent].reports
            trial = replace(trial, parent=run.parent, forked_at=run.inherited, reports=reports)
            trainer.checkpoints[run.number] = trainer.checkpoints[run.parent]
        trials[run.number] = trainer.run(replace(trial, target=run.target))
        scheduler.observe(standings.of(trials[run.number]))
    spent = sum(trial.step - trial.inherited for trial in trials.values())
    assert spent <= (space.settings.budget.trainings or 0) * STEPS
    return list(trials.values())


def with_optuna(task: type[Task], space: Space, prunes: bool) -> list[TrialRecord]:
    """Optuna's default is TPE with the median pruner. Without pruning, the search is random."""
    seed, trainer, trials = space.settings.search.seed, Trainer(task, space), list[TrialRecord]()
    study = optuna.create_study(sampler=TPESampler(seed=seed) if prunes else RandomSampler(seed))
    study.enqueue_trial({n: v for n, (v, _) in locate(space.tree, space.defaults or {}).items()})
    while sum(trial.target for trial in trials) < (space.settings.budget.trainings or 0) * STEPS:
        asked = study.ask()
        params = draw(space.tree, asked._suggest)
        trial = TrialRecord(number=asked.number, params=params, seed=seed, target=0)
        while not trial.ended:
            target = trial.step + space.report_every if prunes else STEPS
            trial = trainer.run(replace(trial, target=target))
            asked.report(_OBJECTIVE.loss(trial), target)
            if prunes and not trial.ended and asked.should_prune():
                trial = replace(trial, state=TrialState.PRUNED)
        if trial.state == TrialState.COMPLETE:
            study.tell(asked, _OBJECTIVE.loss(trial))
        else:
            study.tell(asked, state=optuna.trial.TrialState.PRUNED)
        trials.append(trial)
    return trials


def gain(trials: list[TrialRecord]) -> float:
    """Return the defaults' test loss less that of the winner, which validation picks."""
    winner = min(trials, key=_OBJECTIVE.rank)
    return _OBJECTIVE.values(trials[0])["test"] - _OBJECTIVE.values(winner)["test"]


def measure(row: str, task: type[Task], seed: int, budgets: tuple[int, ...]) -> list[float]:
    torch.set_num_threads(1)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        if row not in ("optuna", "random"):
            return [gain(with_scheduler(task, space_for(task, row, b, seed))) for b in budgets]
        # These know nothing of the budget, so one study serves for all.
        trials = with_optuna(task, space_for(task, "halving", max(budgets), seed), row == "optuna")
    spent = np.cumsum([trial.target for trial in trials])
    return [gain(trials[: (spent <= budget * STEPS).sum()]) for budget in budgets]


def main() -> None:
    groups = {"held_out": HELD_OUT, "tuning": TUNING, "all": (*TUNING, *HELD_OUT)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=8, help="for each task (default: 8)")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--tasks", choices=groups, default="all")
    parser.add_argument("--only", nargs="+", choices=ROWS, default=ROWS, metavar="ROW")
    parser.add_argument("--jobs", type=int, default=-1, help="processes (default: one a core)")
    parser.add_argument("--save", type=Path, metavar="FILE", help="write every gain, as JSON")
    parser.add_argument("--programs", action="store_true", help="run three tasks as programs")
    arguments = parser.parse_args()
    tasks, rows = groups[arguments.tasks], list(dict.fromkeys([*arguments.only, UNIT[0]]))
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    if arguments.programs:
        live_programs.compare(seeds, arguments.save)
        return
    cases = [(row, task, seed) for row in rows for task in tasks for seed in seeds]
    results = iter(
        joblib.Parallel(arguments.jobs)(joblib.delayed(measure)(*c, ROWS[c[0]]) for c in cases)
    )
    gains = {row: np.array([[next(results) for _ in seeds] for _ in tasks]) for row in rows}
    if arguments.save:
        arguments.save.write_text(json.dumps({row: each.tolist() for row, each in gains.items()}))
    unit = gains[UNIT[0]][..., ROWS[UNIT[0]].index(UNIT[1])].mean(1)
    names = [task.__name__ for task in tasks]
    print(f"{len(seeds)} seeds: the gain, as a share of halving's with 10 trainings")
    print(f"{'':14}" + "".join(f"{name:>12}" for name in [*names, "tuning", "held out"]))
    for row in rows:
        for index, budget in enumerate(ROWS[row]):
            shares = gains[row][..., index] / unit[:, None]
            cells = [f"{share:.2f}" for share in shares.mean(1)]
            cells += [
                _mean(shares[[task in group for task in tasks]]) for group in (TUNING, HELD_OUT)
            ]
            print(f"{row:10}{budget:>4}" + "".join(f"{cell:>12}" for cell in cells))


def _mean(shares: np.ndarray) -> str:
    """Give the mean over tasks and seeds, with its standard error."""
    if not len(shares):
        return "-"
    error = np.sqrt(shares.var(1).sum() / max(1, shares.shape[1] - 1)) / len(shares)
    return f"{shares.mean():.2f}+-{error:.2f}"


if __name__ == "__main__":
    main()
