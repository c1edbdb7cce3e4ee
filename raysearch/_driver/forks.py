"""Starts a fork as a copy of its parent, with its reports, its best model and its checkpoint."""

import shutil
from dataclasses import replace
from pathlib import Path

from .._base.files import remove
from .._study.folder import StudyFolder
from .._study.trial import TrialRecord
from .._worker.workdir.live_files import copy_file, link_file

_NEVER_EDITED = ("checkpoints", "resume", "pictures")


def fork(trial: TrialRecord, parent: TrialRecord, folder: StudyFolder) -> TrialRecord:
    """Give a new trial its parent's files, and return its record, which the caller then stores.

    The parent has paid for its reports, so their time is not counted again.
    """
    source, target = folder.files(parent), folder.files(trial)
    remove(target.path)
    for name in _NEVER_EDITED:
        _copy_tree(source.path / name, target.path / name, link=True)
    _copy_tree(source.saved, target.saved, link=False)
    target.append_output(f"Forked from {parent.name} at step {parent.step}.\n")
    reports = tuple(replace(report, seconds=0.0) for report in parent.reports)
    trial = replace(trial, reports=reports, inputs=parent.inputs)
    return replace(trial, parent=parent.number, forked_at=parent.step)


def _copy_tree(source: Path, target: Path, link: bool) -> None:
    put = link_file if link else copy_file
    if source.is_dir():
        shutil.copytree(
            source, target, symlinks=True, copy_function=lambda a, b: put(Path(a), Path(b))
        )
