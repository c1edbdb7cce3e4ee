"""Puts the HTML report together, and writes it into its study."""

import math
import time
import uuid
from collections import Counter
from pathlib import Path
from typing import Any

from .._base.console import command, shown
from .._base.files import write_whole
from .._study.results.study import StudyResults
from .._terminal.summary import status_of
from . import paper
from .analysis.advice import advise
from .analysis.findings import importance_for, weight_effects
from .analysis.importance import Importance, trials_needed
from .analysis.terms import find_terms
from .answer import answer
from .chart_data import MOST_SCHEDULES, chart_data
from .data import ReportData
from .pictures import choose_pictures
from .render import render
from .series import series_of
from .shell import shell_command
from .spaces import Spaces
from .summary import count_savings, group_failures
from .trials import trial_table

REPORT, NARROWED = "report.html", "narrowed.yml"
VERSION = ".report.js"
"""Names the latest version. A page opened from a file may load a script, but may fetch nothing."""

_LEADERS, _MOST_CAUSES = 500, 20


def write_report(
    study: Path, to: Path | None = None, running: bool | None = None, check_ranges: bool = True
) -> Path:
    """Write the HTML report, by default into the study and with the narrowed space beside it.

    `running` is for the study's own driver, which holds the lock that would otherwise tell. Without
    `check_ranges` the trainable is not imported, and so no narrowed space is offered.
    """
    data = ReportData.read(study)
    running = data.folder.is_running() if running is None else running
    importances = {metric: importance_for(data, metric) for metric in data.study.objectives}
    version = uuid.uuid4().hex
    content = {
        "running": running,
        "live": {"file": VERSION, "version": version} if running and to is None else None,
        **answer(data),
        **_next_steps(data, importances[data.study.metric], check_ranges),
        **_charts(data, importances),
        **_overview(data),
    }
    path = to or data.folder.path / REPORT
    if to is None and content["narrowed"]:
        write_whole(path.with_name(NARROWED), content["narrowed"].encode())
    write_whole(path, render("report.html", content))
    if to is None and (running or path.with_name(VERSION).exists()):
        write_whole(path.with_name(VERSION), f'latestReportIs("{version}");'.encode())
    return path


def _next_steps(
    data: ReportData, importance: Importance | None, check_ranges: bool
) -> dict[str, Any]:
    path, winner = data.study.path, data.winner
    spaces = Spaces(data, winner) if winner and data.document else None
    advice, narrowed = [], None
    if spaces and check_ranges:
        advice = advise(data, importance, spaces.allows)
        changes = {each.leaf: each.change for each in advice if each.change is not each.leaf}
        narrowed = spaces.narrowed(changes) if changes else None
    elif spaces:
        advice = advise(data, importance, lambda old, new: True)
    return {
        "winner_yaml": spaces and spaces.winner(),
        "shell": winner and shell_command(data, data.objective.as_scored(winner.record)),
        "checkpoint": winner and winner.trial.checkpoint and shown(winner.trial.checkpoint),
        "advice": advice,
        "narrowed": narrowed,
        "commands": {
            "train": command("train", path),
            "narrowed": command("tune", path / NARROWED),
            "csv": command("show", path, "--csv"),
            "export": command("export", path, "--to", "model"),
            "export_any": command("export", path, "--trial", "N", "--to", "model"),
            "confirm": command("confirm", path),
            "ui": command("ui", path),
        },
    }


def _charts(data: ReportData, importances: dict[str, Importance | None]) -> dict[str, Any]:
    entries, importance = data.entries, importances[data.study.metric]
    series = {entry.trial.number: series_of(entry.record) for entry in entries}
    mattering = [leaf for each in importances.values() if each for leaf in each.shares]
    factors = importance.log_factors if importance else {}
    own = data.founder.values if data.founder else {}
    others = sorted(data.leaves, key=lambda leaf: (leaf not in own, -factors.get(leaf, -math.inf)))
    leaves = [
        leaf
        for leaf in dict.fromkeys([*mattering, *others])
        if len({repr(entry.values[leaf]) for entry in entries if leaf in entry.values}) > 1
    ]
    terms = find_terms(leaves, dict.fromkeys(name for each in series.values() for name in each))
    charts = chart_data(data, series, leaves, terms)
    metrics = [metric["name"] for metric in charts["metrics"]]
    reached = [
        sum(bool(t["scores"][i]) for t in charts["trials"]) for i in range(len(charts["steps"]))
    ]
    return {
        "charts": charts,
        "metrics": metrics,
        "tradeoffs": [name for name in data.study.declared_metrics[1:] if name in metrics],
        "has_rates": any(rate for trial in charts["trials"] for rate in trial["rate"][1]),
        "leaves": leaves,
        "reached": reached,
        "first_step": max((i for i, n in enumerate(reached) if 2 * n > reached[0]), default=0),
        "most_schedules": MOST_SCHEDULES,
        "importances": importances,
        "known_to_matter": len(set(mattering)),
        "needed": [trials_needed(len(data.leaves), share) for share in (1 / 2, 1 / 4)],
        "terms": [name for name in terms.names if name in metrics],
        "weights": weight_effects(data, series, terms, importance),
        "gallery": choose_pictures(data),
    }


def _overview(data: ReportData) -> dict[str, Any]:
    study, failures = data.study, group_failures(data)
    return {
        "data": data,
        "study": study,
        "name": study.path.name,
        "searching": study.manifest.command == "tune",
        "written": time.strftime("%Y-%m-%d %H:%M:%S %Z"),
        "states": Counter(status_of(trial) for trial in study.trials).most_common(),
        "earlier": sum(not trial.competes for trial in study.trials),
        "failures": failures[:_MOST_CAUSES],
        "other_failures": sum(len(failure.trials) for failure in failures[_MOST_CAUSES:]),
        "savings": count_savings(data),
        "leaders": trial_table(study, study.ranking[:_LEADERS]),
        "paper": study.best and _paper(study),
    }


def _paper(study: StudyResults) -> dict[str, Any]:
    return {
        "table": paper.results(study),
        "notes": paper.notes(study),
        "markdown": paper.markdown(study),
        "latex": paper.latex(study),
    }
