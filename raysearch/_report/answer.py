"""Puts together the top of a report: the winner beside the defaults, and the front."""

from typing import Any

from .._base.nested import dotted
from .._space.tree import Range
from .._study.view import Study, Trial
from .._terminal.finalists import confirmation
from .._terminal.summary import (
    about_forks,
    constraints_line,
    headline,
    ordered_metrics,
    recipe_rows,
    side_by_side,
)
from .data import ReportData
from .scales import end_of_options


def answer(data: ReportData) -> dict[str, Any]:
    study = data.study
    first, baseline = study.best or study.nearest, study._complete_baseline
    rival = baseline if baseline is not first else None
    shown = [trial for trial in (first, rival) if trial]
    return {
        "best": study.best,
        "first": first,
        "rival": rival,
        "headline": headline(study),
        "confirmation": confirmation(study),
        "constraints_line": constraints_line(study),
        "noise": _noise(study),
        "gain": _gain(study, rival),
        "comparison": {
            "Parameter": side_by_side(study._compared(shown)),
            "Metric": side_by_side([ordered_metrics(study, trial) for trial in shown]),
        },
        "recipe": recipe_rows(first) if first else [],
        "about_forks": about_forks(study),
        "at_ends": _at_ends(data),
        "front": _with_values(study, study.front) if len(study.objectives) > 1 else [],
    }


def _with_values(study: Study, trials: list[Trial]) -> list[tuple[Trial, dict[str, Any]]]:
    return list(zip(trials, study._compared(trials), strict=True))


def _noise(study: Study) -> str:
    if not (verdict := study._verdict):
        return "Not confirmed"
    if verdict.beyond_noise:
        return "Beyond noise"
    defaults_won = study.best is study.baseline
    return "Within noise" if verdict.margin is not None or defaults_won else "Not known"


def _gain(study: Study, rival: Trial | None) -> dict[str, Any] | None:
    """Take the gain on fresh seeds if there were any, as the search's scores flatter the winner."""
    best = study.best
    if not best or not rival or best.score is None or rival.score is None or not rival.feasible:
        return None
    if (verdict := study._verdict) and verdict.gain is not None:
        return {"size": verdict.gain, "margin": verdict.margin, "where": "on fresh seeds"}
    size = rival.score - best.score if study.mode == "min" else best.score - rival.score
    share = f"{size / abs(rival.score):.0%}, " if rival.score else ""
    return {"size": size, "margin": None, "where": f"{share}in the search"}


def _at_ends(data: ReportData) -> dict[str, str]:
    """Note the winner's values that lie at an end of what was searched. That is no advice yet."""
    notes = {}
    for leaf, value in data.winner.values.items() if data.winner else ():
        name = dotted(leaf.path)
        if end := end_of_options(leaf, value):
            notes[name] = f"{end} option"
        elif isinstance(leaf, Range) and leaf.low < leaf.high and value in (leaf.low, leaf.high):
            notes[name] = "upper bound" if value == leaf.high else "lower bound"
    return notes
