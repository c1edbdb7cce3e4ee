"""Lays a program's recipe out as shell commands, one for each stage."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePath
from typing import Any

from .._study.trial import TrialRecord
from .._study.trial_files import TrialFiles
from .._worker.saves.save import ModelFiles
from .._worker.workdir.live_files import ABOVE

Lines = Callable[[dict[str, Any], Mapping[str, Any]], list[str]]
"""Takes parameters and further macros, and returns the commands that run the program with them."""

_NOTE = """\
# The values change during the training, so run these one at a time.
# Where a rate changes, the program must set it again after it has loaded its optimiser's state."""


def recipe_commands(
    trial: TrialRecord, files: TrialFiles, output: str, glob: str | None, lines: Lines
) -> str:
    """`output` stands for `${trial_dir}`, and `glob` is the space's `checkpoint`."""
    blocks = []
    for stage, later in zip(trial.recipe, [*trial.recipe[1:], None], strict=True):
        title = f"# From step {stage.step} to the end."
        if later:
            title = f"# From step {stage.step}. Stop it once it has saved step {later.step}."
        macros = {
            "checkpoint": _checkpoint(trial, files, stage.step, output, glob),
            "step": stage.step,
        }
        blocks.append(
            f"{title}\n" + " &&\n".join(lines(stage.params, macros if stage.step else {}))
        )
    return "\n\n".join([_NOTE, *blocks])


def trial_with(
    params: dict[str, Any], trial: TrialRecord, records: Sequence[TrialRecord]
) -> TrialRecord | None:
    """Return the trial, or its nearest ancestor, whose stored config has these values."""
    numbered = {record.number: record for record in records if record.confirms is None}
    found = numbered.get(trial.number)
    while found and found.params != params:
        found = None if found.parent is None else numbered.get(found.parent)
    return found


def _checkpoint(
    trial: TrialRecord, files: TrialFiles, step: int, output: str, glob: str | None
) -> str:
    """Return where the program saves the model of a step: in its own folder, or in `output`."""
    names = {r.step: PurePath(*PurePath(r.model.file).parts[2:]) for r in trial.reports if r.model}
    if step not in names:
        return "CHECKPOINT"
    commands = files.output.read_bytes() if files.output.exists() else b""
    folder = files.saved.relative_to(files.path.parent)
    is_in_output = any(bytes(folder / name) in commands for name in names.values())
    name = ModelFiles(glob).named(names[step]) or names[step]
    parts = (".." if part == ABOVE else part for part in name.parts)
    return str(PurePath(output if is_in_output else "", *parts))
