"""How often a study claims a gain over the defaults, when there is none and when there is.

    python benchmarks/search_confirmation.py [--studies 1000]

Each study is run by the scheduler and the sampler of `raysearch tune`, with 12 trials and
`search.confirm: 3`. A score is a slope times a parameter from 0 to 1, whose default is 1, plus
noise with a deviation of 1 that is drawn afresh for each run.
"""

import argparse
from collections import defaultdict
from dataclasses import replace

import numpy as np
import optuna
from search import bare_space

from raysearch._search.confirmation import judge
from raysearch._search.halving import Halving
from raysearch._search.state import TrialState
from raysearch._space.settings import Budget, Search

SLOPES = (0, 3, 10)


def study(slope: float, seed: int) -> tuple[bool, bool]:
    """Whether a trial beat the defaults in the search, and whether the verdict claims a gain."""
    params, search = {"x": {"uniform": [0, 1]}}, Search(confirm=3, seed=seed)
    scheduler = Halving(bare_space(params, 1, Budget(trials=12), search, defaults={"x": 1.0}))
    rng = np.random.default_rng([seed, 1])
    scores: list[float] = []
    repeats: dict[int, list[float]] = defaultdict(list)
    while run := scheduler.decide():
        score = slope * run.params["x"] + rng.normal()
        scheduler.observe(
            replace(run, state=TrialState.COMPLETE, step=1, losses=(score,), score=score)
        )
        (scores if run.confirms is None else repeats[run.confirms]).append(score)
    return min(scores) < scores[0], judge(repeats, baseline=0).beyond_noise


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--studies", type=int, default=1000, help="for each slope")
    count = parser.parse_args().studies
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    print(f"{'slope':>6}{'seems to gain':>16}{'gain claimed':>16}")
    for slope in SLOPES:
        seems, claimed = np.mean([study(slope, seed) for seed in range(count)], axis=0)
        print(f"{slope:>6}{seems:>16.1%}{claimed:>16.1%}")


if __name__ == "__main__":
    main()
