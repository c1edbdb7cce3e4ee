"""Finds a trial's scores on test data, which played no part in choosing it."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ..._base.files import write_whole
from .study import StudyResults, Trial

_MOST = 2


def unseen_metrics(study: StudyResults, metrics: Mapping[str, float]) -> list[str]:
    """Name the reported metrics that are of test data, those most like the score first.

    If the search itself went by test data, none of them is a fair figure.
    """
    if any("test" in _words(name) for name in study.declared_metrics):
        return []
    names = [name for name in metrics if "test" in _words(name)]
    return sorted(names, key=lambda name: -len(_words(name) & _words(study.metric)))[:_MOST]


def unseen_scores(study: StudyResults, trial: Trial) -> dict[str, float]:
    """Return the test metrics that a trial reported, and what `raysearch evaluate` gave."""
    scores = {name: trial.metrics[name] for name in unseen_metrics(study, trial.metrics)}
    with suppress(OSError, ValueError, LookupError, TypeError):
        stored = json.loads(_file(study, trial).read_bytes())
        if stored["step"] == study.scored_step(trial):  # an extension may have bettered its model
            name = f"{study.metric} on {' '.join(stored['overrides']) or 'the test split'}"
            scores = {name: float(stored["metrics"][study.metric])} | scores
    return scores


def unseen_beside_baseline(study: StudyResults) -> list[tuple[str, float, float | None]]:
    """List each of the winner's test metrics with its value, and the baseline's if it has one."""
    best, rival = study.best, study.complete_baseline
    theirs = unseen_scores(study, rival) if rival and rival is not best else {}
    return [(n, v, theirs.get(n)) for n, v in (unseen_scores(study, best) if best else {}).items()]


def keep_evaluation(
    study: StudyResults, trial: Trial, metrics: Mapping[str, float], overrides: Sequence[str]
) -> None:
    """Store a model's scores on data that the search never saw, unless the study is read-only."""
    stored = {"step": study.scored_step(trial), "overrides": [*overrides], "metrics": metrics}
    with suppress(OSError):
        write_whole(_file(study, trial), json.dumps(stored, indent=2).encode())


def _file(study: StudyResults, trial: Trial) -> Path:
    return study.files(trial).path / "evaluated.json"


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))
