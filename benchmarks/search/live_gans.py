"""What `auto` delivers on the two built-in GANs, beside halving, random search and the defaults.

    python benchmarks/search/live_gans.py PHOTOS DOMAINS [--save FILE] [--seeds 3] [--first-seed 0]

PHOTOS is a folder of 50 pictures of one subject, for the few-shot GAN. DOMAINS holds trainA and
trainB, and 60 pictures each in testA and testB, for the CycleGAN. The spaces are the built-in ones,
shrunk by the overrides below. Every search has the same budget of steps, and its winner is scored
on pictures that it never read. With --save, the same command again resumes.
"""

import argparse
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from live_studies import Saved, Trainer, steps_spent, with_optuna, with_scheduler, within

from raysearch._space.loading import load_space
from raysearch._trainable.user_code import find_trainable

SHRUNK = {
    # 20 pictures train, 10 are the search's score, and the other 20 are the test.
    "adagan": [
        *("steps=200", "report_every=25", "params.batch=4", "params.score_samples=32"),
        *("params.max_images=30", "params.holdout=0.34"),
        "params.score_network=timm/resnet18.a1_in1k",
    ],
    # Of each test folder, 30 pictures are the search's score, and the other 30 are the test.
    "cyclegan": [
        *("steps=300", "report_every=60", "params.batch=2", "params.size=32"),
        "params.score_images=30",
    ],
}
SEARCHES = ("auto", "halving", "random")


def measure(gan: str, data: Path, search: str, trainings: int, seed: int) -> dict[str, float]:
    """Return the scores of the winner and of the defaults, and what the study spent."""
    scheduler = "halving" if search == "random" else search
    overrides = [f"params.data={data.resolve()}", f"budget={{trainings: {trainings}}}"]
    overrides += [f"search.seed={seed}", f"search.scheduler={scheduler}"]
    space = load_space(gan, [*SHRUNK[gan], *overrides])
    trainer = Trainer(find_trainable(gan), space)
    if search == "random":
        trials = within(with_optuna(trainer, prunes=False), trainings * space.steps)
    else:
        trials = with_scheduler(trainer)
    forks = sum(trial.parent is not None for trial in trials)
    result: dict[str, Any] = {"steps": steps_spent(trials), "forks": forks}
    for name, trial in (("winner", trainer.winner(trials)), ("defaults", trials[0])):
        result[f"{name} validation"] = trainer.objective.score(trial)
        result[f"{name} test"] = trainer.load_best(trial).evaluate_split("test")[space.metric]
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", type=Path, metavar="PHOTOS")
    parser.add_argument("domains", type=Path, metavar="DOMAINS")
    parser.add_argument("--trainings", type=int, default=10, help="of each study (default: 10)")
    parser.add_argument("--seeds", type=int, default=3, help="for each GAN (default: 3)")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=SEARCHES, default=SEARCHES, metavar="SEARCH")
    parser.add_argument("--save", type=Path, metavar="FILE", help="keep each result, as JSON")
    arguments = parser.parse_args()
    saved, trainings = Saved(arguments.save), arguments.trainings
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    for gan, data in zip(SHRUNK, (arguments.photos, arguments.domains), strict=True):
        results: dict[str, list[Any]] = {search: [] for search in arguments.only}
        for seed, search in product(seeds, arguments.only):
            study = partial(measure, gan, data, search, trainings, seed)
            results[search].append(saved.get(f"{gan} {search} {trainings} {seed}", study))
        print(f"{gan}, {trainings} trainings: lower is better")
        print(f"{'':10}{'validation':>16}{'test':>16}   test, by seed")
        for search, studies in results.items():
            _print_row(search, "winner", studies)
        _print_row("defaults", "defaults", studies)


def _print_row(title: str, trial: str, studies: list[dict[str, float]]) -> None:
    validation, test = ([s[f"{trial} {part}"] for s in studies] for part in ("validation", "test"))
    by_seed = " ".join(f"{score:.3f}" for score in test)
    print(f"{title:10}{_mean(validation):>16}{_mean(test):>16}   {by_seed}")


def _mean(scores: list[float]) -> str:
    """Give the mean with its standard error."""
    return f"{np.mean(scores):.3f}+-{np.std(scores) / np.sqrt(max(1, len(scores) - 1)):.3f}"


if __name__ == "__main__":
    main()
