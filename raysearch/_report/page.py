"""Puts a report together, and writes it into its study."""

import base64
import time
from collections import Counter
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2

from .._base.console import command, duration, number
from .._base.files import write_whole
from .._study.view import Study, Trial
from .._terminal.summary import confirmation, headline
from . import charts
from .advice import advise
from .data import Facts
from .importance import LEAST_TRIALS, measure_importance
from .spaces import Spaces
from .summary import count_savings, group_failures

REPORT, NARROWED = "report.html", "narrowed.yml"

_LEADERS, _MOST_CAUSES = 15, 20


def write_report(study: Path, to: Path | None = None, running: bool | None = None) -> Path:
    """By default into the study, with the narrowed space beside it.

    `running` is for the study's own driver, which holds the lock that would otherwise tell.
    """
    facts = Facts(study)
    content = _content(facts)
    content["running"] = facts.folder.is_running() if running is None else running
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"number": number, "duration": duration, "data_url": _data_url}
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    plotly = (files("plotly") / "package_data" / "plotly.min.js").read_text("utf-8")
    page = templates.get_template("page.html").render(content, plotly=plotly)
    if to is None and content["narrowed"]:
        write_whole(facts.folder.path / NARROWED, content["narrowed"].encode())
    path = to or facts.folder.path / REPORT
    write_whole(path, page.encode(errors="replace"))
    return path


def _content(facts: Facts) -> dict[str, Any]:
    study, best = facts.study, facts.study.best
    baseline = study._complete_baseline
    rival = baseline if baseline is not best else None
    importance = measure_importance(facts.leaves, facts.entries)
    spaces = Spaces(facts, facts.winner) if facts.winner and facts.document else None
    advice = advise(facts, importance, spaces.allows) if spaces else None
    leaves = dict.fromkeys([*(importance.shares if importance else ()), *facts.leaves])
    failures, leaders = group_failures(facts), study._ranking[:_LEADERS]
    return {
        "study": study,
        "name": study.path.name,
        "searching": study._manifest.command == "tune",
        "written": time.strftime("%Y-%m-%d %H:%M %Z"),
        "states": Counter(trial._status for trial in study.trials).most_common(),
        "best": best,
        "rival": rival,
        "headline": best and headline(study, best, baseline),
        "confirmation": confirmation(study),
        "noise": _noise(study),
        "gain": _gain(study, best, rival),
        "comparison": _comparison(study, [trial for trial in (best, rival) if trial]),
        "winner_yaml": spaces and spaces.winner(),
        "advice": advice,
        "narrowed": spaces and advice and spaces.narrowed(advice.changes),
        "commands": {
            "train": command("train", study.path),
            "narrowed": command("tune", study.path / NARROWED),
            "csv": command("show", study.path, "--csv"),
        },
        "least_trials": LEAST_TRIALS,
        "importance": importance,
        "shades": charts.SHADES,
        "most_schedules": charts.MOST_SCHEDULES,
        "progress": charts.progress(facts),
        "curves": charts.curves(facts),
        "schedules": charts.schedules(facts),
        "against": [(leaf, chart) for leaf in leaves if (chart := charts.against(facts, leaf))],
        "parallel": charts.parallel(facts, importance),
        "pictures": _pictures(best, rival),
        "failures": failures[:_MOST_CAUSES],
        "other_failures": sum(len(failure.trials) for failure in failures[_MOST_CAUSES:]),
        "savings": count_savings(facts),
        "leaders": list(zip(leaders, study._compared(leaders), strict=True)),
    }


def _noise(study: Study) -> str:
    if not (verdict := study._verdict):
        return "Not confirmed"
    if verdict.beyond_noise:
        return "Beyond noise"
    defaults_won = study.best is study.baseline
    return "Within noise" if verdict.margin is not None or defaults_won else "Not known"


def _gain(study: Study, best: Trial | None, rival: Trial | None) -> dict[str, Any] | None:
    """On the fresh seeds if there were any, since the search's own scores flatter the winner."""
    if not best or not rival or best.score is None or rival.score is None:
        return None
    if (verdict := study._verdict) and verdict.gain is not None:
        return {"size": verdict.gain, "margin": verdict.margin, "where": "on fresh seeds"}
    size = (rival.score - best.score) * (1 if study.mode == "min" else -1)
    share = f"{size / abs(rival.score):.0%}, " if rival.score else ""
    return {"size": size, "margin": None, "where": f"{share}in the search"}


def _comparison(study: Study, trials: list[Trial]) -> dict[str, list[tuple[str, list[Any]]]]:
    def rows(columns: list[dict[str, Any]]) -> list[tuple[str, list[Any]]]:
        names = dict.fromkeys(name for column in columns for name in column)
        ordered = sorted(names, key=lambda name: name != study.metric)
        return [(name, [column.get(name) for column in columns]) for name in ordered]

    return {
        "Parameter": rows(study._compared(trials)),
        "Metric": rows([trial.metrics for trial in trials]),
    }


def _pictures(best: Trial | None, rival: Trial | None) -> dict[str, dict[str, bytes]]:
    found: dict[str, dict[str, bytes]] = {}
    for role, trial in {"Winner": best, "Defaults": rival}.items():
        for path in trial.pictures if trial else ():
            found.setdefault(path.stem.rpartition("_")[0], {})[role] = path.read_bytes()
    return found


def _data_url(content: str | bytes, kind: str) -> str:
    data = content.encode() if isinstance(content, str) else content
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"
