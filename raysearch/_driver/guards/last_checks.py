"""The checks of a finished study: whether it searched at all, and what it left undone."""

import logging

from ..._base.errors import StudyError
from ..._search.schedulers.scheduler import Scheduler
from ..._search.state import TrialState
from ..._space.code_kind import CodeKind
from ..._space.space import Space
from ..answers import never_asked_for
from ..trial_store import TrialStore
from .failures import Failures

log = logging.getLogger("raysearch")


def refuse_empty_search(store: TrialStore, scheduler: Scheduler, failures: Failures) -> None:
    """Raise `StudyError` if promoted trials failed, and only the defaults reached the end."""
    study, pauses = store.view(), scheduler.plan.pauses
    others = [t for t in study.trials if t.competes and t is not study.baseline]
    if not (scheduler.searches and pauses) or any(t.state == TrialState.COMPLETE for t in others):
        return
    failed = [store.trial(t.number) for t in others if t.state == TrialState.FAILED]
    if promoted := [trial for trial in failed if trial.reports and trial.target > pauses[0]]:
        raise StudyError(
            f"No trial but the defaults reached full length, since {len(promoted)} failed "
            f"after being promoted. {failures.describe(promoted[0])}"
        )


def warn_of_what_is_left(
    space: Space, store: TrialStore, scheduler: Scheduler, unrun_points: int
) -> None:
    """Name what the user asked for and the study did not do."""
    trials = store.trials.values()
    if space.kind is CodeKind.OBJECTIVE:
        for warning in never_asked_for(space, trials):
            log.warning("%s", warning)
    if unrun_points:
        log.warning(
            "Added points that the budget had no room for: %d. Raise it to run them.",
            unrun_points,
        )
    if count := sum(trial.infrastructure_failure and trial.competes for trial in trials):
        log.warning(
            "Trials that failed through a node, a file or a checkpoint, and not their "
            "settings: %d. Add --retry-failed to run them again.",
            count,
        )
    elif space.settings.search.confirm and store.view().verdict is None:
        if scheduler.ending and not scheduler.notes.get("confirmation"):
            log.warning("Nothing was confirmed: %s.", scheduler.ending)
        elif any(trial.broken and trial.confirms is not None for trial in trials):
            log.warning("Nothing was confirmed, since runs of the finalists failed.")
        else:
            log.warning("Confirmation did not fit the budget. `raysearch confirm` needs none.")
