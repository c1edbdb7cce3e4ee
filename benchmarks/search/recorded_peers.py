"""Other libraries' searches, on a recorded task.

None of them knows of the budget, so one study serves for every budget. Each returns, for every step
that it has spent, the score of the best trial that was complete by then.
"""

import logging
import math
import warnings
from collections.abc import Callable
from datetime import datetime
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import optuna
from optuna.pruners import HyperbandPruner, MedianPruner, NopPruner, SuccessiveHalvingPruner
from optuna.samplers import GPSampler, RandomSampler, TPESampler
from recorded_tasks import Axis, Task

Peer = Callable[[Task, int, int], list[float]]
"""Takes a task, a seed and the steps that it may spend."""


def with_optuna(
    sampler: Any, pruner: Callable[[int], Any], task: Task, seed: int, steps: int
) -> list[float]:
    study = optuna.create_study(
        study_name=f"{task.name}-{seed}",  # Hyperband draws its brackets from the name
        sampler=sampler(seed=seed),
        pruner=pruner(task.steps),
    )
    winners = [math.inf]
    while len(winners) <= steps:
        with warnings.catch_warnings(action="ignore"):
            trial = study.ask()
            curve = task.curve({axis.name: suggest(trial, axis) for axis in task.axes})
        for step, value in enumerate(curve, 1):
            winners.append(winners[-1])
            trial.report(min(curve[:step]), step)
            if value == math.inf or (step < task.steps and trial.should_prune()):
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                break
        else:
            study.tell(trial, min(curve))
            winners[-1] = min(winners[-1], *curve)
    return winners


def suggest(trial: optuna.Trial, axis: Axis) -> float:
    if axis.integer:
        return trial.suggest_int(axis.name, int(axis.low), int(axis.high), log=axis.log)
    return trial.suggest_float(axis.name, axis.low, axis.high, log=axis.log)


def with_cqr(task: Task, seed: int, steps: int) -> list[float]:
    """Syne Tune's conformal quantile regression under ASHA, with its default settings."""
    from syne_tune import config_space
    from syne_tune.backend.trial_status import Trial
    from syne_tune.optimizer.baselines import ASHACQR

    logging.getLogger("syne_tune").setLevel(logging.ERROR)
    np.random.seed(seed)
    space = {axis.name: getattr(config_space, axis.kind)(*axis.bounds) for axis in task.axes}
    scheduler = ASHACQR(space, "loss", "step", task.steps, random_seed=seed)
    winners, number = [math.inf], 0
    while len(winners) <= steps and (suggestion := scheduler.suggest()):
        trial, number = Trial(number, suggestion.config, datetime.now()), number + 1
        scheduler.on_trial_add(trial)
        curve = task.curve(trial.config)
        for step, value in enumerate(curve, 1):
            winners.append(winners[-1])
            result = {"loss": min(*curve[:step], task.worst), "step": step}
            decision = scheduler.on_trial_result(trial, result)
            if value == math.inf or (step < task.steps and decision == "STOP"):
                scheduler.on_trial_remove(trial)
                break
        else:
            scheduler.on_trial_complete(trial, result)
            winners[-1] = min(winners[-1], *curve)
    return winners


def screened(task: Task, seed: int, steps: int) -> list[float]:
    """Random points for a tenth of a training, and then the best of them to the end.

    This one does need the budget, so its answer holds for `steps` alone.
    """
    study = optuna.create_study(sampler=RandomSampler(seed))
    first, finishers = max(1, task.steps // 10), max(1, steps // (2 * task.steps))
    count = max(finishers, (steps - finishers * (task.steps - first)) // first)
    trials = [study.ask() for _ in range(count)]
    curves = [task.curve({axis.name: suggest(t, axis) for axis in task.axes}) for t in trials]
    best = sorted(curves, key=lambda curve: min(curve[:first]))[:finishers]
    return [min((min(curve) for curve in best if math.inf not in curve), default=math.inf)]


PEERS: dict[str, Peer] = {
    "random": partial(with_optuna, RandomSampler, lambda steps: NopPruner()),
    "tpe_median": partial(with_optuna, TPESampler, lambda steps: MedianPruner()),
    "gp_median": partial(with_optuna, GPSampler, lambda steps: MedianPruner()),
    "tpe_hyperband": partial(with_optuna, TPESampler, lambda steps: HyperbandPruner(1, steps)),
    "tpe_halving": partial(with_optuna, TPESampler, lambda steps: SuccessiveHalvingPruner(1)),
    "random_halving": partial(with_optuna, RandomSampler, lambda steps: SuccessiveHalvingPruner(1)),
    "screened": screened,
}
if find_spec("syne_tune"):
    PEERS["cqr_asha"] = with_cqr
