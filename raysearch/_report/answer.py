"""Puts together the top of the HTML report: the winner beside the defaults, and the front."""

from typing import Any

from .._base.console import number
from .._base.nested import dotted, flatten
from .._space.params.tree import Range
from .._study.results.study import StudyResults
from .._study.results.unseen import unseen_beside_baseline
from .._terminal.finalists import conditions, confirmation
from .._terminal.summary import (
    about_early_winner,
    about_forks,
    constraints_line,
    gain_in_the_search,
    headline,
    ordered_metrics,
    recipe_rows,
    side_by_side,
)
from .analysis.scales import end_of_options
from .data import ReportData
from .trials import trial_table


def answer(data: ReportData) -> dict[str, Any]:
    study = data.study
    first, baseline = study.best or study.nearest, study.complete_baseline
    rival = baseline if baseline is not first else None
    shown = [trial for trial in (first, rival) if trial]
    parameters = side_by_side(study.compared(shown))
    changing = dict(recipe_rows(first)) if first else {}
    defaults = flatten(rival.params) if rival else {}
    return {
        "best": study.best,
        "first": first,
        "rival": rival,
        "headline": headline(study),
        "confirmation": confirmation(study),
        "constraints_line": constraints_line(study),
        "noise": _noise(study),
        "gain": _gain(study),
        "unseen": unseen_beside_baseline(study),
        "about_early_winner": about_early_winner(study),
        "comparison": {
            "Parameter": [row for row in parameters if row[0] not in changing],
            "Metric": side_by_side([ordered_metrics(study, trial) for trial in shown]),
        },
        "recipe": [(name, cells, number(defaults.get(name))) for name, cells in changing.items()],
        "about_forks": about_forks(study),
        "at_ends": _at_ends(data),
        "front": trial_table(study, study.front)
        if len(study.objectives) > 1 and study.front
        else None,
    }


def _noise(study: StudyResults) -> str:
    if not (verdict := study.verdict):
        return "Not confirmed"
    if verdict.beyond_noise:
        return "Beyond noise"
    defaults_won = study.best is study.baseline
    return "Within noise" if verdict.margin is not None or defaults_won else "Not known"


def _gain(study: StudyResults) -> dict[str, Any] | None:
    """Take the gain of the confirmation if there is one, as the search flatters its winner."""
    if not (gain := gain_in_the_search(study)):
        return None
    if (confirmed := study.confirmed) and (verdict := confirmed.verdict).gain is not None:
        where = f"on {conditions(confirmed.plan)}"
        return {"size": verdict.gain, "margin": verdict.margin, "where": where}
    size, share = gain
    return {"size": size, "margin": None, "where": f"{share and f'{share}, '}in the search"}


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
