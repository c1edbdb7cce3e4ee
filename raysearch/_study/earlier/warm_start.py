"""Reads the earlier runs that `search.learn_from` names, as evidence for the sampler."""

import logging
from pathlib import Path

from ..._base.errors import InputError
from ..._search.samplers.axes import locate
from ..._search.samplers.evidence import Earlier
from ..._space.code_kind import CodeKind
from ..._space.foreign.earlier_runs import split_source
from ..._space.space import Space
from ..folder import StudyFolder, is_study
from ..results.study import read_study
from ..trial import TrialRecord
from .optuna_storage import is_storage, read_storage
from .runs import Unusable, as_evidence
from .table import read_table

log = logging.getLogger("raysearch")


def read_earlier(space: Space, own: StudyFolder, notify: bool = False) -> list[Earlier]:
    """Read the earlier study's trials, its winner first. Its data and its length may differ."""
    if not (name := space.settings.search.learn_from):
        return []
    place, study_name = split_source(name)
    try:
        if "://" not in place and not Path(place).is_file():
            return _read_ours(space, StudyFolder(Path(place)), own, notify)
        if is_storage(place):
            return as_evidence(read_storage(place, study_name, space), space)
        return as_evidence(read_table(place, space, notify), space)
    except Unusable as reason:
        raise InputError(f"search.learn_from: {name} {reason}") from reason.__cause__
    except OSError as error:
        raise InputError(f"search.learn_from: cannot read {name}: {error.strerror}.") from error


def _read_ours(space: Space, folder: StudyFolder, own: StudyFolder, notify: bool) -> list[Earlier]:
    if folder.path == own.path:
        raise Unusable(
            "is this very study. Remove the key to extend it, or give --out a new folder."
        )
    if not is_study(folder.path):
        raise Unusable(
            "is not a study. Name a folder that `raysearch tune` printed, an Optuna storage or a "
            "CSV file, or remove the key."
        )
    manifest = folder.manifest()
    objective = manifest.objective
    if (objective.metric, objective.mode) != (space.metric, space.mode):
        raise Unusable(
            f"ranked its trials by {objective.metric} ({objective.mode}), and this study ranks by "
            f"{space.metric} ({space.mode}). Name a study of the same metric."
        )
    study = read_study(folder.path)
    best = study.lineage(study.best)[0] if study.best else None
    if best is not study.best and notify:
        log.info("The winner of %s is a recipe. Only its first values are tried here.", folder.path)
    trials = [t for t in study.records if t.confirms is None and (t.reports or t.error)]
    trials = [t for t in trials if t.competes and not t.infrastructure_failure]
    trials = [t for t in trials if t.parent is None]  # a fork is no point of a space
    trials.sort(key=lambda t: (best is None or t.number != best.number, objective.rank(t)))
    if not trials or trials[0].error:
        raise Unusable("has no results yet. Let it run, or remove the key.")
    is_known = space.kind is not CodeKind.OBJECTIVE
    if is_known and not any(locate(space.tree, trial.params, nearest=True) for trial in trials):
        raise Unusable("sets none of the parameters that are searched here. Remove the key.")

    # A trial is ranked only where some trial paused or ended, as the scheduler ranked it.
    rungs = sorted({t.step for t in trials if t.step == t.target} or {trials[0].step})

    def losses(trial: TrialRecord) -> dict[int, float]:
        reached = [step for step in rungs if step <= trial.step and not trial.error]
        return {step: objective.at_rung(trial, step, manifest.steps) for step in reached}

    return [Earlier(t.params, losses(t)) for t in trials if t.error or t.step >= rungs[0]]
