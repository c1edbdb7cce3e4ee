"""Reads the record of a study of format 1, which lay in Optuna's SQLite tables.

An Optuna trial held our fields in the user attribute `raysearch`, and each report in one called
`report <step>`. The tables are read directly, so that later versions of Optuna make no difference.
"""

import json
import sqlite3
from collections import defaultdict
from contextlib import closing
from dataclasses import replace
from typing import Any, cast

from ..._base.errors import InputError
from ..._base.nested import with_any_keys
from ..._search.state import TrialState
from ..folder import Manifest, StudyFolder
from ..notes import Notes
from ..trial import Model, Report, TrialRecord

_SAME_FIELDS = ("seed", "target", "saved", "error", "confirms", "source", "run_id", "started")
_NOTES = """SELECT key, value_json FROM study_user_attributes JOIN studies USING (study_id)
    WHERE study_name = 'raysearch'"""
_TRIALS = """SELECT study_name, number, state, key, value_json FROM trial_user_attributes
    JOIN trials USING (trial_id) JOIN studies USING (study_id)
    WHERE study_name IN ('raysearch', 'raysearch-confirmation')"""


def is_format_1(manifest: Manifest) -> bool:
    return manifest.format == 1


def read_record(folder: StudyFolder, manifest: Manifest) -> tuple[list[TrialRecord], Notes]:
    path = folder.optuna
    if not path.exists():
        if any(folder.path.glob("trials/*")):
            raise InputError(f"The record {path} is missing. Restore it from a copy.")
        return [], {}
    attributes: dict[tuple[str, int, str], dict[str, Any]] = defaultdict(dict)
    try:
        with closing(sqlite3.connect(path, timeout=60)) as database:
            notes = cast(Notes, {key: json.loads(text) for key, text in database.execute(_NOTES)})
            for study, number, state, key, value in database.execute(_TRIALS):
                attributes[study, number, state][key] = json.loads(value)
    except (sqlite3.Error, ValueError) as error:
        raise InputError(
            f"Cannot read the record {path}: {error}. Check its disk and its permissions, or "
            "restore it from a copy."
        ) from error
    if notes.get("own_loop"):  # such a study read its metric in one of these two ways
        notes["decided"] = {"metric_from": "wandb" if _used_wandb(folder) else "stdout"}
    trials = [
        _parse(folder, manifest, number, state, stored, "own_loop" in notes)
        for (_, number, state), stored in sorted(attributes.items())
        if "raysearch" in stored  # a trial that a user queued through Optuna has none
    ]
    return trials, notes


def _used_wandb(folder: StudyFolder) -> bool:
    return folder.space.exists() and "wandb: true" in folder.space.read_text("utf-8").splitlines()


def _parse(
    folder: StudyFolder,
    manifest: Manifest,
    number: int,
    state: str,
    attributes: dict[str, Any],
    own_loop: bool,
) -> TrialRecord:
    stored = attributes["raysearch"]
    trial = TrialRecord(
        number=number,
        params=with_any_keys(stored["params"]),
        infrastructure_failure=stored["blameless"],
        **{name: stored[name] for name in _SAME_FIELDS},
    )
    held = {path.name for path in folder.files(trial).models()}
    reports = []
    for values in (value for key, value in attributes.items() if key.startswith("report ")):
        name = f"step_{values['step']:06d}.safetensors"
        reports.append(
            Report(**values, model=Model(f"checkpoints/{name}") if name in held else None)
        )
    trial = replace(trial, reports=tuple(sorted(reports, key=lambda report: report.step)))
    if own_loop and reports:  # what was wrong with the trial's end stood in its last report
        warnings = trial.reports[-1].warnings
        cut_short = any("more reports than" in line for line in warnings)
        trial = replace(trial, warnings=warnings, cut_short=cut_short)
    if stored["failure"]:
        return replace(trial, state=TrialState(stored["failure"]))
    if trial.step >= manifest.steps or state == "COMPLETE":
        return replace(trial, state=TrialState.COMPLETE)
    if state == "PRUNED":
        return replace(trial, state=TrialState.PRUNED)
    at_rung = trial.step >= trial.target and trial.resumable
    return replace(trial, state=TrialState.PAUSED if at_rung else TrialState.RUNNING)
