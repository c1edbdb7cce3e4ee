"""Shows forks in MLflow: their values over time, and the family tree."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import pairwise

from ..._base.nested import flatten
from ..._space.recipe import changes, stage_at
from ..trial import Report, TrialRecord


def with_values(trial: TrialRecord, reports: Iterable[Report]) -> list[Report]:
    """Add a curve `params/NAME` for each number that changes in the trial's recipe."""
    names = {name for a, b in pairwise(trial.recipe) for name in changes(a.params, b.params)}

    def curves(step: int) -> dict[str, list[tuple[int, float]]]:
        values = flatten(stage_at(trial.stages, step - 1).params) if names else {}
        numbers = {n: v for n, v in values.items() if n in names and type(v) in (int, float)}
        return {f"params/{name}": [(step, value)] for name, value in numbers.items()}

    return [replace(report, curves=report.curves | curves(report.step)) for report in reports]


def family_tree(trials: Iterable[TrialRecord], links: Mapping[str, str]) -> str:
    """Return the tree as a nested Markdown list, or nothing if no trial has forked."""
    trials = [trial for trial in trials if trial.confirms is None]
    children = defaultdict(list)
    for trial in trials:
        children[trial.parent].append(trial)

    def lines(trial: TrialRecord, depth: int) -> Iterator[str]:
        name = f"[{trial.name}]({links[trial.name]})"
        yield f"{'  ' * depth}- {name}, steps {trial.inherited} to {trial.step}"
        for child in children.get(trial.number, ()):
            yield from lines(child, depth + 1)

    roots = [trial for trial in children[None] if trial.number in children]
    tree = [line for root in roots for line in lines(root, 0)]
    return "\n".join(["Forks, each under its parent:", "", *tree]) if tree else ""
