"""The study's record, of which the driver is the one writer.

Each trial's folder holds its own `record.jsonl`, which gets a line for each change. A line has all
of the trial's fields, the step of its last report, and the reports that are new or changed. So a
change costs the same however long the trial is. Each line has a checksum, and goes to the record's
copy too.
"""

import json
import os
import re
from contextlib import suppress
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, Unpack

from .._base.errors import InputError
from .._base.files import write_whole
from .._base.nested import with_any_keys, with_text_keys
from .._search.state import TrialState
from .._space.recipe import Stage
from . import format2
from .copies import copy_of, is_sealed, is_stored, mend, read_checked, sealed, unsealed, write_twice
from .folder import Manifest, StudyFolder
from .format1 import record as format1
from .notes import Notes
from .trial import Model, Report, TrialRecord
from .trial_files import TrialFiles

_FIELDS = [each.name for each in fields(TrialRecord) if each.init and each.name != "reports"]


def must_be_migrated(manifest: Manifest) -> bool:
    """Say whether the record has yet to be copied into the trials' folders.

    Until then nothing may be added to it, and `optuna.db` may not be written.
    """
    return format1.is_format_1(manifest)


def read_record(folder: StudyFolder, manifest: Manifest) -> tuple[list[TrialRecord], Notes]:
    """Return the trials, then the confirmation runs, in order; and the notes about the study."""
    if must_be_migrated(manifest):
        return format1.read_record(folder, manifest)
    return [*_read_trials(folder, "trial"), *_read_trials(folder, "confirm")], _read_notes(folder)


class Storage:
    """The record, open for writing. `trials` holds trials and confirmation runs by name.

    A study that `must_be_migrated` is copied here. It counts as migrated only when the caller
    has written the new manifest, so a kill in between loses nothing.
    """

    def __init__(self, folder: StudyFolder, manifest: Manifest) -> None:
        self._folder = folder
        trials, self.notes = read_record(folder, manifest)
        self.trials = {trial.name: trial for trial in trials}
        folder.restore()
        if must_be_migrated(manifest):
            for trial in trials:
                self._write(trial)
            self._write_notes(self.notes)
        else:
            for trial in trials:
                _restore(folder.files(trial).record)

    def note(self, **facts: Unpack[Notes]) -> None:
        """Record facts about the whole study."""
        if any(self.notes.get(key) != value for key, value in facts.items()):
            self._write_notes(self.notes | facts)
            self.notes.update(facts)

    def save(self, trial: TrialRecord, changed: Report | None = None) -> None:
        """Record a trial. `changed` is a report that was replaced; new ones are found here."""
        old, path = self.trials.get(trial.name), self._folder.files(trial).record
        if old is None or not (path.exists() and copy_of(path).exists()):
            self._write(trial)
        else:
            reports = (changed,) if changed else trial.reports[len(old.reports) :]
            if reports or _fields(trial) != _fields(old):
                _append(path, _line(trial, reports))
        self.trials[trial.name] = trial

    def _write(self, trial: TrialRecord) -> None:
        path, line = self._folder.files(trial).record, _line(trial, trial.reports)
        for file in (copy_of(path), path):
            write_whole(file, line)

    def _write_notes(self, notes: Notes) -> None:
        write_twice(self._folder.notes, json.dumps(notes, indent=2))


def _fields(trial: TrialRecord) -> dict[str, Any]:
    stored = {name: getattr(trial, name) for name in _FIELDS}
    stored["recipe"] = [with_text_keys(vars(stage)) for stage in trial.recipe]
    return stored | {"params": with_text_keys(trial.params), "step": trial.step}


def _line(trial: TrialRecord, reports: tuple[Report, ...]) -> bytes:
    """Return a change as JSON. The newline comes first, to end a line that a kill cut off."""
    change = _fields(trial) | {"reports": [asdict(report) for report in reports]}
    return b"\n" + sealed(change)


def _append(path: Path, line: bytes) -> None:
    with path.open("ab") as file:
        file.write(line)
        file.flush()
        os.fsync(file.fileno())
    with copy_of(path).open("ab") as file:  # what a power cut takes from it, `_restore` puts back
        file.write(line)


def _restore(path: Path) -> None:
    """Give a record and its copy the same intact lines, so that either can be lost again."""
    if lines := _intact_lines(path):
        for file in (copy_of(path), path):
            mend(file, b"".join(b"\n" + line for line in lines))


def _read_trials(folder: StudyFolder, prefix: str) -> list[TrialRecord]:
    """Read the trials of one kind. One whose record is gone keeps its number, as a failure."""
    found = {
        int(match[1]): record
        for path in folder.path.glob(f"trials/{prefix}-*")
        if (match := re.fullmatch(rf"{prefix}-(\d+)", path.name))
        and is_stored(record := TrialFiles(path).record)
    }
    return [
        (_read_trial(found[number]) if number in found else None) or _lost(number, prefix)
        for number in range(max(found, default=-1) + 1)
    ]


def _read_trial(path: Path) -> TrialRecord | None:
    latest: dict[str, Any] = {}
    reports: dict[int, Report] = {}
    for change in map(unsealed, _intact_lines(path)):
        if change["step"] < latest.get("step", 0):
            reports = {step: report for step, report in reports.items() if step <= change["step"]}
        reports |= {report.step: report for report in _reports_in(change)}
        latest = change
    return _trial_in(latest, [reports[step] for step in sorted(reports)]) if latest else None


def _reports_in(change: dict[str, Any]) -> list[Report]:
    return [
        Report(**stored | {"model": stored["model"] and Model(**stored["model"])})
        for stored in change["reports"]
    ]


def _trial_in(change: dict[str, Any], reports: list[Report]) -> TrialRecord:
    values = {name: change[name] for name in _FIELDS if name in change}
    values |= {"params": with_any_keys(change["params"]), "state": TrialState(change["state"])}
    values["recipe"] = tuple(Stage(**with_any_keys(each)) for each in change.get("recipe", ()))
    return TrialRecord(**values, reports=tuple(reports))


def _intact_lines(path: Path) -> list[bytes]:
    """Return the undamaged lines of a record or of its copy, whichever has more."""
    stored = [_lines_of(file) for file in (path, copy_of(path))]
    intact = max(([line for line in lines if is_sealed(line)] for lines in stored), key=len)
    return intact or list(filter(_is_well_formed, map(format2.upgrade_line, stored[0])))


def _lines_of(path: Path) -> list[bytes]:
    try:
        return path.read_bytes().split(b"\n")
    except FileNotFoundError:
        return []
    except OSError as error:
        raise InputError(
            f"Cannot read the record {path}: {error.strerror}. Check its disk and its permissions."
        ) from error


def _is_well_formed(line: bytes) -> bool:
    with suppress(ValueError, LookupError, TypeError):
        change = unsealed(line)
        _trial_in(change, _reports_in(change))
        return set(change) - set(_FIELDS) == {"step", "reports"}
    return False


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


def _read_notes(folder: StudyFolder) -> Notes:
    try:
        return format2.upgrade_notes(json.loads(read_checked(folder.notes)))
    except FileNotFoundError:
        return {}
    except ValueError as error:
        raise InputError(
            f"{folder.notes} is damaged. Restore it from a copy. If you delete it, the trials are "
            "kept, but the study forgets the time that it has spent and its confirmation."
        ) from error
