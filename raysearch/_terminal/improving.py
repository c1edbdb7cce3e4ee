"""Tells from the winner's curve whether it would gain from a longer training, and how to get it."""

from collections.abc import Sequence
from itertools import pairwise

from .._base.console import command, number
from .._search.run import signed
from .._space.yaml.macros import macros_in
from .._study.results.study import StudyResults, Trial
from .._study.trial import Report

_LEAST_REPORTS, _LEAST_SHARE = 4, 0.05


def is_improving(losses: Sequence[float]) -> bool:
    """Say whether the last quarter of a curve has a new best that is neither noise nor a trifle.

    The gain must exceed each setback in the second half of the curve, and a twentieth of all that
    was gained after the first quarter.
    """
    if len(losses) < _LEAST_REPORTS:
        return False
    quarter = _quarter(losses)
    gain = min(losses[:-quarter]) - min(losses[-quarter:])
    setback = max(later - earlier for earlier, later in pairwise(losses[len(losses) // 2 - 1 :]))
    return gain > max(0, setback, _LEAST_SHARE * (min(losses[:quarter]) - min(losses)))


def still_improving(study: StudyResults) -> str | None:
    """Return a line about a winner that was still improving at its end."""
    if not (best := study.best):
        return None
    objective = study.manifest.objective
    metric, mode = objective.scored_by or (study.metric, study.mode)
    curve = _evenly_spaced([r for r in study.records[best.number].reports if metric in r.metrics])
    if not is_improving([signed(report.metrics[metric], mode) for report in curve]):
        return None
    quarter = _quarter(curve)
    before, after = (
        min(part, key=lambda report: signed(report.metrics[metric], mode))
        for part in (curve[:-quarter], curve[-quarter:])
    )
    old, new = (f"{number(r.metrics[metric])} at step {r.step}" for r in (before, after))
    return (
        f"Trial {best.number} was still improving at its end: {metric} went from {old} to {new}. "
        f"{_way_on(study, best)}"
    )


def _quarter(curve: Sequence[object]) -> int:
    return round(len(curve) / 4)


def _evenly_spaced(reports: Sequence[Report]) -> list[Report]:
    """Thin out the early reports of code that logs often, whose later ones were kept sparsely."""
    gap = max((later.step - earlier.step for earlier, later in pairwise(reports)), default=1)
    return [*{(report.step - 1) // gap: report for report in reports}.values()]


def _way_on(study: StudyResults, best: Trial) -> str:
    folder, can_resume = study.folder, best.checkpoint is not None
    if "own_loop" in study.notes:
        keys = folder.read_space().data if folder.has_space else {}
        if "steps" not in macros_in([keys.get("command"), keys.get("params")]):
            return "Its code decides its length, so raise that, and `steps` with it."
        report = study.scored_report(best)
        resumes = keys.get("resume") if keys.get("command") else report and report.resumable
        can_resume = can_resume and bool(resumes)
    if can_resume:
        return f"To continue it: {command('train', study.path, '--from-weights')}"
    return f"To train it for longer: {command('train', study.path, f'steps={2 * study.steps}')}"
