"""Reads the study that `search.learn_from` names, as evidence for the sampler."""

import logging
from pathlib import Path

from .._base.errors import InputError
from .._search.samplers.axes import locate
from .._search.samplers.evidence import Earlier
from .._space.space import Space
from .folder import StudyFolder, is_study
from .study import read_study
from .trial import TrialRecord

log = logging.getLogger("raysearch")


def read_earlier(space: Space, own: StudyFolder, notify: bool = False) -> list[Earlier]:
    """Read the earlier study's trials, its winner first. Its data and its length may differ."""
    if not (name := space.settings.search.learn_from):
        return []
    folder = StudyFolder(Path(name))

    def refusal(reason: str) -> InputError:
        return InputError(f"search.learn_from: {name} {reason}")

    if folder.path == own.path:
        raise refusal(
            "is this very study. Remove the key to extend it, or give --out a new folder."
        )
    if not is_study(folder.path):
        raise refusal(
            "is not a study. Name a folder that `raysearch tune` printed, or remove the key."
        )
    manifest = folder.manifest()
    objective = manifest.objective
    if (objective.metric, objective.mode) != (space.metric, space.mode):
        raise refusal(
            f"ranked its trials by {objective.metric} ({objective.mode}), and this study ranks by "
            f"{space.metric} ({space.mode}). Name a study of the same metric."
        )
    study = read_study(folder.path)
    best = study.lineage(study.best)[0] if study.best else None
    if best is not study.best and notify:
        log.info("The winner of %s is a recipe. Only its first values are tried here.", name)
    trials = [t for t in study.records if t.confirms is None and (t.reports or t.error)]
    trials = [t for t in trials if t.competes and not t.infrastructure_failure]
    trials = [t for t in trials if t.parent is None]  # a fork is no point of a space
    trials.sort(key=lambda t: (best is None or t.number != best.number, objective.rank(t)))
    if not trials or trials[0].error:
        raise refusal("has no results yet. Let it run, or remove the key.")
    if not any(locate(space.tree, trial.params, nearest=True) for trial in trials):
        raise refusal("sets none of the parameters that are searched here. Remove the key.")

    # A trial is ranked only where some trial paused or ended, as the scheduler ranked it.
    rungs = sorted({t.step for t in trials if t.step == t.target} or {trials[0].step})

    def losses(trial: TrialRecord) -> dict[int, float]:
        reached = [step for step in rungs if step <= trial.step and not trial.error]
        return {step: objective.at_rung(trial, step, manifest.steps) for step in reached}

    return [Earlier(t.params, losses(t)) for t in trials if t.error or t.step >= rungs[0]]
