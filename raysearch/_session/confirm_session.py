"""One run of `raysearch confirm`, from its locked folder to its verdict."""

import logging
from dataclasses import asdict, replace
from functools import partial

from .._base.errors import StudyError
from .._base.signals import STOPPED
from .._driver.trial_store import TrialStore
from .._search.confirmation import Confirmation, run_key
from .._search.schedulers.confirming import Confirming
from .._space.space import Space
from .._study.folder import FORMAT, Manifest, StudyFolder, is_study
from .._study.problem.leaderboard import Leaderboard
from .._study.problem.moves import beside_study
from .._study.storage import Storage, must_be_migrated
from .._study.trial import TrialRecord
from .opening import open_study
from .session import Session
from .workers import Workers

log = logging.getLogger("raysearch")


class ConfirmSession(Session):
    """A session that runs a confirmation alone. `trials` are those of a study of its own."""

    _make_scheduler = staticmethod(Confirming)

    def __init__(
        self,
        space: Space,
        folder: StudyFolder,
        manifest: Manifest,
        began: float,
        workers: Workers,
        plan: Confirmation,
        trials: list[TrialRecord],
    ) -> None:
        super().__init__(space, folder, manifest, began, workers)
        self._plan, self._trials = plan, trials

    def _open(self, retry_failed: bool, keep_scores: bool) -> tuple[TrialStore, Leaderboard]:
        store, leaderboard = self._open_unchanged(keep_scores)
        self._earlier_plan = store.storage.notes.get("confirmation")
        store.storage.note(confirmation=asdict(self._plan))
        for trial in self._trials:
            if trial.name not in store.trials:
                store.save(replace(trial, problem=leaderboard.problem))
        return store, leaderboard

    def _open_unchanged(self, keep_scores: bool) -> tuple[TrialStore, Leaderboard]:
        """Open the study, and leave its space and its problem as its last search stored them."""
        space, folder = self._space, self._folder
        before = folder.manifest() if is_study(folder.path) else None
        if before and folder.has_space:
            storage, leaderboard = Storage(folder, before), Leaderboard(space, folder, before)
            trials = [
                trial.with_params(partial(beside_study, manifest=before, study=folder.path))
                for trial in storage.trials.values()
            ]
            leaderboard.hold(trials, keep_scores)
            if not must_be_migrated(before):
                if before.format < FORMAT:
                    folder.write_manifest(before := replace(before, format=FORMAT))
                storage.trials.update({trial.name: trial for trial in trials})
                kept = space.settings.checkpoints
                return TrialStore(folder, before, storage, kept, confirms=True), leaderboard
        return open_study(space, folder, self._manifest, keep_scores=keep_scores)

    def _say_how_it_ended(self) -> None:
        if self._steering.study_stopped:
            log.info("%s", STOPPED)
        elif not self._store.view().confirmed:
            if self._earlier_plan:
                self._store.storage.note(confirmation=self._earlier_plan)
            keys = {key for number in self._plan.trials for key in self._plan.keys_of(number)}
            runs = [run for run in self._store.trials.values() if run_key(run) in keys]
            failure = self._driver.failures.first(runs)
            raise StudyError(f"Runs failed, so there is no verdict. {failure}")
