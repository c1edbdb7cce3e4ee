"""Measures how often the report's importance and advice are right, and how often they are made up.

The real scheduler and samplers run each study, on made-up scores of nine parameters.

python benchmarks/correctness/advice.py --seeds 100 --first-seed 1000
"""

import argparse
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import optuna

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

from made_up_studies import conclusions, planted_edge, study_of

SEARCHES: dict[str, dict[str, Any]] = {
    "5 trainings": {"budget": {"trainings": 5}},
    "10 trainings": {"budget": {"trainings": 10}},
    "20 trainings, 4 slots": {"budget": {"trainings": 20}, "slots": 4},
    "10 trainings, TPE": {"budget": {"trainings": 10}, "sampler": "tpe"},
    "20 full trials": {"budget": {"trials": 20}, "early_stopping": False},
}


def measure(seed: int, search: dict[str, Any], noise: float) -> dict[str, float]:
    idle_study = study_of(lambda params: 0, seed, **search)
    important, advice = conclusions(idle_study)
    found = {"trials": len(idle_study.entries), "noise: any claim": bool(important or advice)}
    name, side, bowl, loss = planted_edge(seed)
    important, advice = conclusions(study_of(loss, seed, noise=noise, **search))
    edges = {(each, advice[each].kind) for each in advice if advice[each].kind in ("top", "bottom")}
    idle = {each for each in advice if advice[each].kind == "idle"}
    return found | {
        "planted: named": name in important,
        "its edge": (name, side) in edges,
        "a wrong name": bool({*important} - {name, bowl}),
        "a wrong edge": bool(edges - {(name, side)}),
        "wrongly idle": bool(idle & {name, bowl}),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument(
        "--noise", type=float, default=0.25, help="Its deviation, where the planted effect is 1."
    )
    arguments = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    for title, search in SEARCHES.items():
        totals: Counter[str] = Counter()
        for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
            totals.update(measure(seed, search, arguments.noise))
        trials = totals.pop("trials") / arguments.seeds
        shares = ", ".join(f"{name} {n / arguments.seeds:.0%}" for name, n in totals.items())
        print(f"{title} ({trials:.0f} trials): {shares}", flush=True)


if __name__ == "__main__":
    main()
