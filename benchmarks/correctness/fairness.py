"""How many of the best trials each rung would cut, by policy, with and without averaged weights.

    python benchmarks/correctness/fairness.py [--trials 200] [--seed 0] [--record FILE] [--json]

It trains a small classifier to full length with random schedules of every policy, through the
training loop that `raysearch tune` uses. The top tenth is by final score. A rung cuts whatever is
outside its best third, as halving would with all the trials in hand: first by the scores as
trained, then as `tune` judges them.
"""

import argparse
import json
import math
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

import optuna
import torch
from alone import run_alone

from raysearch._search.budget import REDUCTION_FACTOR
from raysearch._search.run import Run, signed
from raysearch._search.samplers.searcher import Searcher
from raysearch._search.schedulers.plan import plan_search
from raysearch._search.schedulers.rungs import with_trend_bonus
from raysearch._space.loading import load_space
from raysearch._space.space import Space
from raysearch._study.objective import Objective
from raysearch._study.trial import Report, TrialRecord
from raysearch._worker.classes.class_runner import ClassRunner
from raysearch._worker.job import ClassJob, Job
from raysearch._worker.messages import Device

DIGITS = Path(__file__).resolve().with_name("digits_trainable.py")
GAMMA, POWER = {"uniform": [0.1, 0.5]}, {"uniform": [0.5, 3]}
FINAL, LATE = {"loguniform": [1e-3, 0.1]}, {"uniform": [0.3, 0.8]}
POLICIES = {
    "fixed": {},
    "step": {"gamma": GAMMA, "step_size": {"uniform": [0.2, 0.5]}},
    "exp": {"final": FINAL},
    "inv": {"final": FINAL, "power": POWER},
    "multistep": {"gamma": GAMMA, "milestones": [LATE, 0.9]},
    "poly": {"power": POWER},
    "sigmoid": {"step_size": LATE, "width": {"uniform": [0.1, 0.5]}},
    "multistep-poly": {"gamma": GAMMA, "power": POWER, "milestones": [LATE]},
    "cosine": {},
    "linear": {"hold": LATE},
}


def digits_space(seed: int) -> Space:
    schedule = {"base_lr": {"loguniform": [3e-3, 0.2]}, "policy": {"choice": POLICIES}}
    return load_space(
        {
            "trainable": f"{DIGITS}:Digits",
            "steps": 900,
            "search": {"sampler": "random", "seed": seed},
            "params": {"schedule": schedule},
        }
    )


def record(space: Space, count: int, file: Path | None) -> list[TrialRecord]:
    """With a file, each trial is added to it, and those that it holds are not trained again."""
    lines = file.read_text().splitlines() if file and file.exists() else []
    job = Job.of(space, needs_metric=True)
    assert isinstance(job, ClassJob)
    runner = ClassRunner(job, Device())
    searcher, seed, trials = Searcher(space, count), space.settings.search.seed, []
    for number in range(count):
        params = searcher.propose()
        assert params
        searcher.tell(Run(number=number, params=params, seed=seed, target=space.steps), ())
        if number < len(lines):
            stored = json.loads(lines[number])
            if stored["params"] != params:
                raise SystemExit(f"{file} was recorded with another seed. Name another file.")
            reports = [Report(**report) for report in stored["reports"]]
        else:
            reports = [result.report for result in run_alone(runner, params, seed, space.steps)]
            if file:
                with file.open("a") as stream:
                    stored = {"params": params, "reports": [asdict(report) for report in reports]}
                    print(json.dumps(stored), file=stream)
        trials.append(
            TrialRecord(
                number=number, params=params, seed=seed, target=space.steps, reports=tuple(reports)
            )
        )
    return trials


def cuts(space: Space, trials: list[TrialRecord]) -> dict[str, Any]:
    """Counts by policy: the top tenth, and those of it that each rung cuts, judged both ways."""
    objective, plan = Objective(space.metric, space.mode), plan_search(space)

    def policies(some: list[TrialRecord]) -> Counter[str]:
        return Counter(trial.params["schedule"]["policy"] for trial in some)

    def cut(step: int, averaged: bool) -> Counter[str]:
        def loss(trial: TrialRecord) -> float:
            if trial.step < step:
                return math.inf
            if not averaged:
                scores = [r.metrics[space.metric] for r in trial.reports if r.step <= step]
                return min(signed(score, space.mode) for score in scores)
            losses = [objective.at_rung(trial, rung, space.steps) for rung in plan.rungs]
            return with_trend_bonus(losses, len(plan.rungs))[plan.rungs.index(step)]

        return policies(
            [t for t in sorted(trials, key=loss)[len(trials) // REDUCTION_FACTOR :] if t in top]
        )

    top = sorted(trials, key=objective.rank)[: len(trials) // 10]
    return {
        "trials": policies(trials),
        "top_tenth": policies(top),
        "cut_as_trained": {step: cut(step, averaged=False) for step in plan.pauses},
        "cut_with_averaging": {step: cut(step, averaged=True) for step in plan.pauses},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--record", type=Path, metavar="FILE", help="keeps trials between runs")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    space = digits_space(arguments.seed)
    found = cuts(space, record(space, arguments.trials, arguments.record))
    if arguments.json:
        print(json.dumps(found))
        return
    columns = {"trials": found["trials"], "top tenth": found["top_tenth"]}
    for step, counts in found["cut_as_trained"].items():
        columns |= {f"cut at {step}": counts, f"averaged {step}": found["cut_with_averaging"][step]}
    print(f"{'policy':15}" + "".join(f"{name:>14}" for name in columns))
    for policy in POLICIES:
        print(f"{policy:15}" + "".join(f"{counts[policy]:>14}" for counts in columns.values()))
    print(f"{'all':15}" + "".join(f"{counts.total():>14}" for counts in columns.values()))


if __name__ == "__main__":
    main()
