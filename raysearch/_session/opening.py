"""Creates a study's record, or opens it for a new run."""

import logging

from .._driver.trial_store import TrialStore
from .._space.space import Space
from .._study.folder import Manifest, StudyFolder
from .._study.problem.leaderboard import Leaderboard
from .._study.problem.moves import as_in_space
from .._study.provenance import keep_setup
from .._study.storage import Storage

log = logging.getLogger("raysearch")


def open_study(
    space: Space,
    folder: StudyFolder,
    manifest: Manifest,
    retry_failed: bool = False,
    keep_scores: bool = False,
) -> tuple[TrialStore, Leaderboard]:
    """Create a study, or open it and migrate it to today's format and problem.

    The stored manifest says which format the record has and where the trials' files lay, so it is
    replaced only after both have been brought up to date.
    """
    before = folder.existing(manifest)
    if before is None:
        folder.write_manifest(manifest)
    storage, settings = Storage(folder, before or manifest), space.settings
    trials = dict(storage.trials)
    if before:
        if before.tracking_server != manifest.tracking_server:
            old, new = (m.tracking_server or "its own folder" for m in (before, manifest))
            log.warning(
                "MLFLOW_TRACKING_URI has changed: the study logged to %s, now to %s.", old, new
            )
        for name, trial in trials.items():
            trials[name] = trial.with_params(lambda p: as_in_space(p, before, space, folder.path))
    leaderboard = Leaderboard(space, folder, before)
    admitted, notes = leaderboard.admit(
        trials.values(), storage.notes, keep_scores=keep_scores, retry_failed=retry_failed
    )
    storage.note(**notes)
    for trial in admitted:
        storage.save(trial)
    if before:
        folder.write_manifest(manifest)
    keep_setup(folder, space)
    store = TrialStore(folder, manifest, storage, settings.checkpoints, settings.search.confirm > 0)
    return store, leaderboard
