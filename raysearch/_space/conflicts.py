"""Refuses settings of the search that cannot go together, with the reason."""

import math
from typing import Any

from .._base.nested import dotted
from .params.grid import count_points
from .params.tree import Range, searched
from .settings import Settings
from .yaml.document import Document

MAX_GRID = 100_000


def refuse_conflicts(
    document: Document, settings: Settings, tree: dict[str, Any], first: int, is_objective: bool
) -> None:
    """Raises `InputError` for a conflict. `first` counts the defaults and `try_first`.

    The ranges of an Optuna objective are not known yet.
    """
    search, trials = settings.search, settings.budget.trials or math.inf
    ranges = [(leaf, when) for leaf, when in searched(tree) if isinstance(leaf, Range)]
    gpus = settings.resources.gpus
    if gpus != "auto" and gpus > 1 and not settings.command:
        raise document.error(
            ("resources", "gpus"),
            "only a `command` can take several GPUs on one worker. For a class or a Ray Train "
            f"loop, write resources.workers: {gpus:g}.",
        )
    if search.sampler_name == "grid":
        for leaf in (leaf for leaf, _ in ranges if not (leaf.q or leaf.integer)):
            raise document.error(
                leaf.written,
                f"a grid cannot cover a {leaf.kind} range. Use choice, quniform or randint for "
                f"{dotted(leaf.path)}, or another search.sampler.",
            )
        if (size := count_points(tree)) > MAX_GRID:
            raise document.error(
                ("search", "sampler"),
                f"this grid has {size:,} points, and the most is {MAX_GRID:,}. Make it coarser, "
                "or use qmc.",
            )
    if search.sampler_name == "cmaes" and all(when for _, when in ranges) and not is_objective:
        raise document.error(
            ("search", "sampler"),
            "cmaes learns only ranges outside branches, and this space has none. Use another.",
        )
    if isinstance(settings.metric, dict) and len(settings.metric) > 1:
        if search.sampler_name == "cmaes":
            raise document.error(
                ("search", "sampler"),
                "cmaes follows one objective, and `metric` has several. Remove search.sampler, "
                "or use tpe, gp, nsgaii or nsgaiii.",
            )
        if search.learn_from and search.learns and search.sampler_name != "raysearch":
            raise document.error(
                ("search", "learn_from"),
                f"an earlier study teaches the first objective alone, and {search.sampler_name} "
                "needs all of them for every trial. Remove this key or search.sampler.",
            )
    if search.learn_from and not search.learns:
        raise document.error(
            ("search", "learn_from"),
            f"the {search.sampler_name} sampler learns nothing from results. Remove search.sampler,"
            " or list the points to repeat under search.try_first.",
        )
    if search.average_weights and not search.early_stopping:
        raise document.error(
            ("search", "average_weights"),
            "averaged weights are only judged at rungs, and search.early_stopping is false. "
            "Remove one of the two.",
        )
    if search.try_first and first > trials:
        raise document.error(
            ("search", "try_first"),
            f"these points and any defaults take {first} trials, but budget.trials is {trials}. "
            "Raise it, or list fewer.",
        )
