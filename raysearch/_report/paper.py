"""Gathers what a paper needs: the table of results in Markdown and LaTeX, the cost, the commit."""

import re
from collections.abc import Sequence

from .._base.console import counted, number
from .._study.results.study import StudyResults
from .._study.results.unseen import unseen_metrics, unseen_scores
from .._study.results.verdict import mean_and_std
from .._terminal.finalists import conditions, finalist_name

Table = list[list[str]]
"""Its first row holds the headers."""

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
}


def results(study: StudyResults) -> Table:
    """Return each finalist's mean and deviation, or else the search's scores of one run each."""
    if confirmed := study.confirmed:
        objective = study.manifest.objective
        values = [[objective.values(run) for run in row.runs] for row in confirmed.finalists]
        names = [*study.objectives, *unseen_metrics(study, values[0][0])]
        table = [["Configuration", *names, "Runs"]]
        for row, runs in zip(confirmed.finalists, values, strict=True):
            name = finalist_name(confirmed.plan, row).capitalize()
            failed = None in row.scores
            cells = ["-" if failed else _spread([run.get(n) for run in runs]) for n in names]
            note = " (failed)" if failed else " (dropped)" if row.dropped else ""
            table.append([name, *cells, f"{len(runs)}{note}"])
        return table
    if not study.best:
        return []
    trials = {f"Trial {study.best.number}": study.best} if study.best is not study.baseline else {}
    trials |= {"Defaults": baseline} if (baseline := study.complete_baseline) else {}
    names = [*study.objectives, *unseen_scores(study, study.best)]
    scores = {name: t.metrics | unseen_scores(study, t) for name, t in trials.items()}
    rows = [[name, *(number(each.get(n)) for n in names), "1"] for name, each in scores.items()]
    return [["Configuration", *names, "Runs"], *rows]


def notes(study: StudyResults) -> str:
    return " ".join([_caption(study), *facts(study)])


def _caption(study: StudyResults) -> str:
    if confirmed := study.confirmed:
        return f"Mean ± sample standard deviation on {conditions(confirmed.plan)}."
    return f"One run each. The search chose by {study.metric}, so that figure flatters its winner."


def facts(study: StudyResults) -> list[str]:
    """Say what the study cost, and which code it ran."""
    hours = [f"{number(n)} {kind}-hours" for kind, n in study.device_hours.items()]
    commits = [
        f"{each['commit'][:12]} ({'clean' if each['clean'] else 'with uncommitted changes'})"
        for each in study.commits
    ]
    runs = f" and {counted(len(study.confirmations), 'confirmation run')}" * bool(
        study.confirmations
    )
    cost = " and ".join(hours) or "device-hours that were not recorded"
    return [
        f"{counted(len(study.trials), 'trial')}{runs} took {cost}.",
        f"Git commit: {', then '.join(commits) or 'none was recorded'}.",
    ]


def markdown(study: StudyResults) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", " ".join(text.split()))

    header, *rows = results(study)
    rule = ["---", *["---:"] * (len(header) - 1)]
    lines = [[*map(escaped, header)], rule, *([*map(escaped, row)] for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\n{escaped(notes(study))}\n"


def latex(study: StudyResults) -> str:
    """Return a table that needs no package."""

    def escaped(text: str) -> str:
        return " ".join(text.split()).translate(str.maketrans(_LATEX))

    header, *rows = (f"    {' & '.join(map(escaped, row))} \\\\" for row in results(study))
    lines = [
        r"\begin{table}",
        r"  \centering",
        rf"  \begin{{tabular}}{{l{'r' * (len(results(study)[0]) - 1)}}}",
        *(r"    \hline", header, r"    \hline", *rows, r"    \hline"),
        r"  \end{tabular}",
        rf"  \caption{{{escaped(notes(study))}}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _spread(values: Sequence[float | None]) -> str:
    mean, std = mean_and_std(list(values))
    return number(mean) if std is None else f"{number(mean)} ± {std:.2g}"
