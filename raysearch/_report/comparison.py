"""Sets studies side by side: their winners, their spaces, their problems and their progress."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .._base.console import counted, duration, number, shown
from .._base.nested import MISSING, dotted, flatten, overlaps
from .._space.params.tree import Choice, Range
from .._study.problem.description import Problem
from .._study.problem.identity import CONTENT
from .._study.problem.leaderboard import current_problem
from .._terminal.summary import Rows, ordered_metrics, side_by_side
from .data import Leaf, ReportData
from .summary import count_savings

_NOT_OF_THE_PROBLEM = ("params", "search.seed", CONTENT)
_SHARES_OF_TRAINING = (0.1, 0.25, 0.5, 0.75)


@dataclass(frozen=True)
class Comparison:
    """The tables and charts that set several studies side by side."""

    names: list[str]
    tables: dict[str, Rows]
    """Each row has a name, and a cell for each study."""
    differences: list[str]
    """Why the scores do not compare."""
    doubts: list[str]
    verdict: str | None
    charts: list[dict[str, Any]]
    """One for each metric that some study is ranked by."""


def compare(studies: Sequence[ReportData]) -> Comparison:
    names = [data.study.path.name for data in studies]
    if len(set(names)) < len(names):
        names = [shown(data.study.path) for data in studies]
    problems = [current_problem(data.folder) for data in studies]
    differences = [
        f"{name} differs from {names[0]}: {'; '.join(changes)}."
        for name, data, problem in zip(names, studies, problems, strict=True)
        if (changes := _changes(studies[0], data, problems[0], problem))
    ]
    doubts = [
        f"{name} has no record of its code and data, so a change in them would not show here."
        for name, problem in zip(names, problems, strict=True)
        if problem is None
    ]
    winners = [data.study.best for data in studies]
    values = [flatten(best.params) if best else {} for best in winners]
    searched = [dotted(leaf.path) for data in studies for leaf in data.leaves]
    tables = {
        "Study": side_by_side([_overview(data) for data in studies]),
        "The winner's metrics": side_by_side(
            [ordered_metrics(d.study, d.study.best) if d.study.best else {} for d in studies]
        ),
        "The winner's parameters": [
            (name, cells) for name, cells in side_by_side(values) if overlaps(name, searched)
        ],
        "What differs between the spaces": [
            row for row in side_by_side([_space(data) for data in studies]) if len(set(row[1])) > 1
        ],
        "Best score after training": _progress(studies),
    }
    verdict = None if differences or len(studies) < 2 else _verdict(names, studies)
    return Comparison(names, tables, differences, doubts, verdict, _charts(names, studies))


def _overview(data: ReportData) -> dict[str, Any]:
    study, savings = data.study, count_savings(data)
    baseline, verdict = study.complete_baseline, study.verdict
    overview = {
        "metric": ", ".join(f"{name} ({mode})" for name, mode in study.objectives.items()),
        "winner": f"trial {study.best.number}" if study.best else "none",
        "winner's score": study.best and study.best.score,
        "defaults' score": baseline and baseline.score,
        "confirmed on fresh seeds": "yes" if verdict else "no",
        "trials": sum(trial.competes for trial in study.trials),
        "full trainings spent": round(savings.spent_trainings, 1),
        "training time": duration(savings.spent_s),
    }
    if len(study.objectives) > 1:
        overview["front"] = ", ".join(str(trial.number) for trial in study.front) or "empty"
    return overview


def _space(data: ReportData) -> dict[str, str]:
    """Describe each setting and each parameter in one line, with every digit of its numbers."""

    def described(node: Any) -> str:
        if isinstance(node, Range):
            step = f" in steps of {node.q}" if node.q else ""
            other = f", or {node.otherwise}" if node.otherwise is not MISSING else ""
            return f"{node.kind} {node.low:.12g} to {node.high:.12g}{step}{other}"
        if isinstance(node, Choice):
            return f"one of {', '.join(map(str, node.values))}"
        return f"[{', '.join(map(described, node))}]" if isinstance(node, list) else str(node)

    def with_default(leaf: Leaf) -> str:
        has_default = leaf.default is not MISSING
        return f"{described(leaf)} (default {leaf.default})" if has_default else described(leaf)

    stored = data.document.data if data.document else {}
    settings = {key: value for key, value in stored.items() if key not in ("params", "folder")}
    lines = {
        name: described(node) for name, node in flatten(settings | {"params": data.tree}).items()
    }
    for leaf in data.leaves:
        lines[f"params.{leaf.name}"] = with_default(leaf)
        branches = leaf.branches if isinstance(leaf, Choice) else None
        for name, node in flatten(branches or {}, f"params.{leaf.name}.").items():
            if node != {}:
                lines.setdefault(name, described(node))
    return lines


def _changes(
    first: ReportData, other: ReportData, old: Problem | None, new: Problem | None
) -> list[str]:
    """Name what makes the second study's scores those of another problem than the first's."""
    before, now = ({**d.study.manifest.identity, **_fixed(d, first, other)} for d in (first, other))
    if before["trainable"] != now["trainable"]:
        code = [each["trainable"] for each in (now, before)]
        runs = [shlex.join(each) if isinstance(each, list) else each for each in code]
        return [f"it runs {runs[0]}, against {runs[1]}"]
    lines = [
        f"{key} is {now.get(key, 'not set')}, against {before.get(key, 'not set')}"
        for key in before | now
        if key not in _NOT_OF_THE_PROBLEM and before.get(key) != now.get(key)
    ]
    if CONTENT in before and CONTENT in now and before[CONTENT] != now[CONTENT]:
        lines.append("the data is not the same")
    if old and new:
        settings = (old.settings | new.settings).keys() - {"the command"}
        lines += [
            f"{n} differs" for n in sorted(settings) if old.settings.get(n) != new.settings.get(n)
        ]
        files, others = old.code | old.data, new.code | new.data
        lines += [f"{n} is not the same" for n in files if others.get(n, files[n]) != files[n]]
    return lines


def _fixed(data: ReportData, *both: ReportData) -> dict[str, Any]:
    """Return the values that neither study searches, which for own code may change a score.

    A class says which of its parameters do that, and they are part of its identity.
    """
    if any(
        (problem := current_problem(each.folder)) and "score_version" in problem.settings
        for each in both
    ):
        return {}
    searched = [dotted(leaf.path) for each in both for leaf in each.leaves]
    return {
        f"params.{name}": value
        for name, value in flatten(data.tree).items()
        if not overlaps(name, searched)
    }


def _verdict(names: Sequence[str], studies: Sequence[ReportData]) -> str | None:
    losses = {
        name: data.objective.loss(data.winner.record)
        for name, data in zip(names, studies, strict=True)
        if data.winner
    }
    if len(losses) < 2:
        return None
    if len({tuple(map(str, data.study.constraints)) for data in studies}) > 1:
        return "The winners were chosen under different constraints."
    ahead = [name for name, loss in losses.items() if loss == min(losses.values())]
    if len(ahead) > 1:
        return f"The winners of {' and '.join(ahead)} have the same score."
    return f"The winner of {ahead[0]} has the best score. Each is one run, so luck is part of it."


def _progress(studies: Sequence[ReportData]) -> Rows:
    """Give the best score at full length, at a few amounts of training and at each study's end."""
    totals = [data.training_spent()[1] for data in studies]
    leaders = [data.leaders_in_turn() for data in studies]
    marks = {max(1.0, round(share * max(totals))) for share in _SHARES_OF_TRAINING}

    def best_by(mark: float, index: int) -> str:
        scores = [entry.trial.score for spent, entry in leaders[index] if spent <= mark + 1e-9]
        score = number(scores[-1] if scores else None)
        return f"{score} (ended)" if mark > totals[index] + 1e-9 else score

    return [
        (counted(round(mark, 1), "full training"), [best_by(mark, i) for i in range(len(studies))])
        for mark in {round(mark, 1): mark for mark in sorted(marks | {*totals}) if mark}.values()
    ]


def _charts(names: Sequence[str], studies: Sequence[ReportData]) -> list[dict[str, Any]]:
    charts: dict[str, list[dict[str, Any]]] = {}
    for index, (name, data) in enumerate(zip(names, studies, strict=True)):
        if leaders := data.leaders_in_turn():
            line = {
                "name": name,
                "index": index,
                "points": [[spent, e.trial.score, e.trial.number] for spent, e in leaders],
                "spent": data.training_spent()[1],
            }
            charts.setdefault(data.study.metric, []).append(line)
    return [{"metric": metric, "lines": lines} for metric, lines in charts.items()]
