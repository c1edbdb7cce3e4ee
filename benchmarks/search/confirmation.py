"""How often a study claims a gain over the defaults, when there is none and when there is.

    python benchmarks/search/confirmation.py [--studies 1000]

Each study is run by the scheduler and the sampler of `raysearch tune`, with 12 trials, and then by
that of `raysearch confirm`, with 3 finalists. A score is a slope times a parameter from 0 to 1,
whose default is 1, plus noise with a deviation of 1. On seeds, that is drawn afresh for each run.
On folds, the first is the one that the search used, so a finalist keeps its luck there.
"""

import argparse
from collections import defaultdict
from dataclasses import asdict, replace

import numpy as np
import optuna
from recorded import bare_space

from raysearch._search.confirmation import Confirmation, fresh_seeds, judge
from raysearch._search.leaders import pick_finalists
from raysearch._search.run import Run
from raysearch._search.schedulers.confirming import Confirming
from raysearch._search.schedulers.halving import Halving
from raysearch._search.state import TrialState
from raysearch._space.settings import Budget, Search

SLOPES = (0, 3, 10)
CONDITIONS: dict[str, list[dict[str, int]]] = {
    "3 seeds": [{}] * 3,
    "5 folds": [{"fold": fold} for fold in range(5)],
}


def study(slope: float, seed: int, varied: list[dict[str, int]]) -> tuple[bool, bool, bool]:
    """Whether a trial beat the defaults, a finalist was dropped, and a gain was claimed."""
    params, search = {"x": {"uniform": [0, 1]}}, Search(seed=seed)
    space = bare_space(params, 1, Budget(trials=12), search, defaults={"x": 1.0})
    searching, confirming = Halving(space), Confirming(space)
    rng = np.random.default_rng([seed, 1])

    def ended(run: Run, score: float) -> Run:
        return replace(run, state=TrialState.COMPLETE, step=1, losses=(score,), score=score)

    trials: list[Run] = []
    while run := searching.decide():
        trials.append(ended(run, slope * run.params["x"] + rng.normal()))
        searching.observe(trials[-1])
        confirming.observe(trials[-1])
    plan = Confirmation(
        trials=[0, *pick_finalists(trials, "min", baseline=0, count=3)],
        baseline=0,
        seeds=fresh_seeds(seed, len(varied)),
        varied=varied,
        among=len(trials),
    )
    confirming.notes["confirmation"] = asdict(plan)
    losses: dict[int, list[float]] = defaultdict(list)
    while run := confirming.decide():
        assert run.confirms is not None
        score = slope * run.params["x"] + rng.normal()
        if run.varied == {"fold": 0}:
            score = trials[run.confirms].losses[0]
        confirming.observe(ended(run, score))
        losses[run.confirms].append(score)
    return (
        min(trial.losses for trial in trials) < trials[0].losses,
        any(len(each) < len(varied) for each in losses.values()),
        judge(losses, baseline=0).beyond_noise,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--studies", type=int, default=1000, help="for each row")
    count = parser.parse_args().studies
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    print(f"{'on':<8}{'slope':>6}{'seems to gain':>16}{'one is dropped':>16}{'gain claimed':>16}")
    for name, varied in CONDITIONS.items():
        for slope in SLOPES:
            shares = np.mean([study(slope, seed, varied) for seed in range(count)], axis=0)
            print(f"{name:<8}{slope:>6}", *(f"{share:>15.1%}" for share in shares), flush=True)


if __name__ == "__main__":
    main()
