"""The study's record, of which the driver is the one writer.

Each trial's folder holds its own `record.jsonl`, which gets a line for each change. A line has all
of the trial's fields, the step of its last report, and the reports that are new or changed. So a
change costs the same however long the trial is, and a damaged line loses only its own reports.
"""

import json
import os
import re
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from .._base.errors import InputError
from .._base.files import write_whole
from .._base.nested import with_any_keys, with_text_keys
from .._search.state import TrialState
from .._space.recipe import Stage
from . import format1
from .folder import Manifest, StudyFolder
from .trial import Model, Report, TrialRecord

_FIELDS = [each.name for each in fields(TrialRecord) if each.init and each.name != "reports"]


def read_record(
    folder: StudyFolder, manifest: Manifest
) -> tuple[list[TrialRecord], dict[str, Any]]:
    """Return the trials, then the confirmation runs, in order; and the notes about the study."""
    if manifest.format == 1:
        return format1.read_record(folder, manifest)
    return [*_read_trials(folder, "trial"), *_read_trials(folder, "confirm")], _read_notes(folder)


class Storage:
    """The record, open for writing. `trials` holds trials and confirmation runs by name.

    A study of format 1 is copied into trial folders here. It counts as migrated only when the
    caller has written the new manifest, so a kill in between loses nothing.
    """

    def __init__(self, folder: StudyFolder, manifest: Manifest) -> None:
        self._folder = folder
        trials, self.notes = read_record(folder, manifest)
        self.trials = {trial.name: trial for trial in trials}
        if manifest.format == 1:
            for trial in trials:
                write_whole(folder.files(trial).record, _line(trial, trial.reports))
            self._write_notes(self.notes)

    def note(self, key: str, value: Any) -> None:
        """Record a fact about the whole study."""
        if self.notes.get(key) != value:
            self._write_notes(self.notes | {key: value})
            self.notes[key] = value

    def save(self, trial: TrialRecord, changed: Report | None = None) -> None:
        """Record a trial. `changed` is a report that was replaced; new ones are found here."""
        old, path = self.trials.get(trial.name), self._folder.files(trial).record
        if old is None or not path.exists():
            write_whole(path, _line(trial, trial.reports))
        else:
            reports = (changed,) if changed else trial.reports[len(old.reports) :]
            if reports or _fields(trial) != _fields(old):
                _append(path, _line(trial, reports))
        self.trials[trial.name] = trial

    def _write_notes(self, notes: dict[str, Any]) -> None:
        write_whole(self._folder.notes, json.dumps(notes, indent=2).encode())


def _fields(trial: TrialRecord) -> dict[str, Any]:
    stored = {name: getattr(trial, name) for name in _FIELDS}
    stored["recipe"] = [with_text_keys(vars(stage)) for stage in trial.recipe]
    return stored | {"params": with_text_keys(trial.params), "step": trial.step}


def _line(trial: TrialRecord, reports: tuple[Report, ...]) -> bytes:
    """Return a change as JSON. The newline comes first, to end a line that a kill cut off."""
    change = _fields(trial) | {"reports": [asdict(report) for report in reports]}
    return f"\n{json.dumps(change)}".encode()


def _append(path: Path, line: bytes) -> None:
    with path.open("ab") as file:
        file.write(line)
        file.flush()
        os.fsync(file.fileno())


def _read_trials(folder: StudyFolder, prefix: str) -> list[TrialRecord]:
    """Read the trials of one kind. One whose record is gone keeps its number, as a failure."""
    found = {
        int(match[1]): path
        for path in folder.path.glob(f"trials/{prefix}-*/record.jsonl")
        if (match := re.fullmatch(rf"{prefix}-(\d+)", path.parent.name))
    }
    return [
        (_read_trial(found[number]) if number in found else None) or _lost(number, prefix)
        for number in range(max(found, default=-1) + 1)
    ]


def _read_trial(path: Path) -> TrialRecord | None:
    latest: dict[str, Any] = {}
    reports: dict[int, Report] = {}
    try:
        lines = path.read_bytes().split(b"\n")
    except OSError as error:
        raise InputError(
            f"Cannot read the record {path}: {error.strerror}. Check its disk and its permissions."
        ) from error
    for line in lines:
        try:
            change = json.loads(line)
        except ValueError:  # it is empty, damaged, or was cut off by a kill
            continue
        if change["step"] < latest.get("step", 0):
            reports = {step: report for step, report in reports.items() if step <= change["step"]}
        for stored in change["reports"]:
            model = Model(**stored["model"]) if stored["model"] else None
            reports[stored["step"]] = Report(**stored | {"model": model})
        latest = change
    if not latest:
        return None
    values = {name: latest[name] for name in _FIELDS if name in latest}
    values |= {"params": with_any_keys(latest["params"]), "state": TrialState(latest["state"])}
    values["recipe"] = tuple(Stage(**with_any_keys(each)) for each in latest.get("recipe", ()))
    return TrialRecord(**values, reports=tuple(reports[step] for step in sorted(reports)))


def _lost(number: int, prefix: str) -> TrialRecord:
    return TrialRecord(
        number=number,
        params={},
        seed=0,
        target=0,
        state=TrialState.FAILED,
        error="its record.jsonl is missing or damaged",
        infrastructure_failure=True,
        competes=False,
        confirms=None if prefix == "trial" else -1,
    )


def _read_notes(folder: StudyFolder) -> dict[str, Any]:
    try:
        return json.loads(folder.notes.read_bytes())
    except FileNotFoundError:
        return {}
    except ValueError as error:
        raise InputError(
            f"{folder.notes} is damaged. Restore it from a copy. If you delete it, the trials are "
            "kept, but the study forgets the time that it has spent and its confirmation."
        ) from error
