"""Exports a trial of a function or a program: its parameters, its model and all that it saved."""

import json
import os
import shutil
from pathlib import Path
from typing import Any

from .._space.yaml.macros import expand_params
from .._study.results.study import StudyResults, Trial
from .._study.trial import NO_MODEL, Report
from .._study.trial_files import TrialFiles
from .._worker.function.checkpoints import read_checkpoint
from .._worker.saves.save import ModelFiles
from .._worker.workdir.live_files import LISTING, copy_file, files_under, move_up
from .saved import WEIGHTS, stored_document, trial_space
from .staging import staged

EVALUATED_SPACE = "evaluate.yml"
"""In the export of a program that has `evaluate`, its space, so that it can be scored again."""

_CHECKPOINT = "checkpoint"


def write_own_export(study: StudyResults, trial: Trial, folder: Path) -> dict[str, Any]:
    """Writes the export, and returns what its export.json holds."""
    files, scored = study.files(trial), study.scored_report(trial)
    # With `search.score: last`, the scored report may have no model, unlike one before it.
    candidates = [scored, *reversed(study.records[trial.number].reports)] if scored else []
    held = next((r for r in candidates if r.model and files.weights(r.step).exists()), None)
    files.check_model(held)
    with staged(study, trial, folder) as (staging, facts):
        saved = staging / files.saved.name
        _copy_saved(files.saved, saved)
        model = _copy_model(files, held, staging) if held else None
        facts["model"] = model.relative_to(staging).as_posix() if model else None
        facts["certain"] = bool(held and held.model and held.model.certain and held is scored)
        if doubt := _doubt(scored, held):
            facts["warnings"].append(doubt)
        if trial.recipe:
            facts["warnings"].append(
                "The values changed during training. params.json has the last, and `recipe` in "
                "export.json has all."
            )
        if held and held.model and stored_document(study, trial).data.get("evaluate"):
            space = trial_space(study, trial, ())
            (staging / EVALUATED_SPACE).write_text(space.to_yaml(), encoding="utf-8")
            main = (files.path / held.model.file).relative_to(files.weights(held.step))
            facts["checkpoint"] = str(ModelFiles(space.settings.checkpoint).named(main) or main)
        params = expand_params(trial.params, {"seed": trial.seed, "steps": study.steps})
        (staging / "params.json").write_text(json.dumps(params, indent=2))
    return facts


def _copy_saved(source: Path, target: Path) -> None:
    """Copies `files/`. A link stays a link, and one that leads nowhere is left out."""
    if not source.is_dir():
        return

    def left_out(folder: str, names: list[str]) -> list[str]:
        paths = (Path(folder, name) for name in names)
        return [p.name for p in paths if p.name == LISTING or not (p.is_file() or p.is_dir())]

    shutil.copytree(source, target, symlinks=True, ignore=left_out)
    for link in [path for path in source.rglob("*") if path.is_symlink() and path.exists()]:
        copy, end = target / link.relative_to(source), link.resolve()
        if end.is_relative_to(source):  # so that the export can be moved
            end = Path(os.path.relpath(end, link.parent))
        copy.unlink()
        copy.symlink_to(end)
    move_up(target)


def _copy_model(files: TrialFiles, report: Report, export: Path) -> Path:
    """Copies the model of the report, and returns its main file in the export."""
    assert report.model
    stored, main = files.weights(report.step), files.path / report.model.file
    if stored.is_file():
        if not isinstance(read_checkpoint(stored, export / _CHECKPOINT), Path):
            copy_file(stored, export / WEIGHTS)
            return export / WEIGHTS
    else:
        # Files that the code saved by itself go back to their places, as they stood then.
        target = export / (_CHECKPOINT if main == stored else files.saved.name)
        for name, _ in files_under(stored):
            copy_file(stored / name, target / name)
        if main != stored:
            return target / main.relative_to(stored)
    contents = list((export / _CHECKPOINT).glob("*"))
    return contents[0] if len(contents) == 1 else export / _CHECKPOINT


def _doubt(scored: Report | None, held: Report | None) -> str | None:
    """Returns a warning if the model is missing, or may not be the one that gave the score."""
    if scored is None:
        return None
    if held is None or held.model is None:
        return NO_MODEL if scored.model is None else "Its model has been deleted."
    if held is not scored:
        return f"The score is that of step {scored.step}, and the model that of step {held.step}."
    if not held.model.certain:
        return f"It is not certain that this file holds the model of step {held.step}."
    return None
