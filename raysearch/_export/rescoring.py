"""`raysearch evaluate` for a program: runs its `evaluate` commands again on an exported model."""

import json
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from .._asking import scoring_parsers
from .._base.errors import InputError, StudyError
from .._space.loading import resolve_space
from .._space.program.parsers import Parser
from .._space.space import Space
from .._space.yaml.document import read_document
from .._space.yaml.macros import expand_params
from .._study.folder import is_study
from .._study.results.study import read_study
from .._study.trial_files import TrialFiles
from .._worker.inputs import Inputs
from .._worker.messages import Device
from .._worker.output import OutputFile
from .._worker.program.evaluation import Evaluation
from .._worker.program.invocation import invocation
from .._worker.reading import Failure, Unreadable
from .._worker.workdir.project import Project, project_copy
from .._worker.workdir.working_folder import WorkingFolder
from .own_loop import EVALUATED_SPACE, write_own_export
from .saved import FACTS, pick_trial, stored_document


def is_scored_by_commands(source: Path) -> bool:
    """Returns whether a study or an export is of a program that has `evaluate`."""
    if not is_study(source):
        return (source / EVALUATED_SPACE).exists()
    study = read_study(source)
    return bool(study.trials and stored_document(study, study.trials[0]).data.get("evaluate"))


def rescore(source: Path, arguments: Sequence[str]) -> tuple[str, dict[str, float]]:
    """Returns the name of the metric, and the scores. Nothing of the source is changed.

    `arguments` are `KEY=VALUE`. From the first that begins with a hyphen, they go to the command.
    """
    first = next((i for i, word in enumerate(arguments) if word.startswith("-")), len(arguments))
    with tempfile.TemporaryDirectory(prefix="raysearch-evaluate-") as name:
        scratch = Path(name).resolve()
        if is_study(source):
            study = read_study(source)
            write_own_export(study, pick_trial(study, None), source := scratch / "export")
        document = read_document(source / EVALUATED_SPACE)
        space = _with_words(
            resolve_space(source.name, document, arguments[:first]), arguments[first:]
        )
        trial = TrialFiles(scratch / "trials" / "trial-0000")
        try:
            return space.scored_by[0], _score(space, source, trial)
        except Failure as error:
            raise (InputError if isinstance(error, Unreadable) else StudyError)(
                str(error)
            ) from None
        finally:
            if trial.output.exists():
                sys.stderr.write(trial.output.read_text(errors="replace"))


def _with_words(space: Space, words: Sequence[str]) -> Space:
    first, *others = space.settings.evaluate or [[]]
    if words and others:
        raise InputError(
            f"`evaluate` has several commands, so it is not clear which gets {words[0]}. Give them "
            "anew, as in 'evaluate=[[python, test.py, --phase, test], [python, score.py]]'."
        )
    commands = [[*first, *words], *others]
    return replace(space, settings=space.settings.model_copy(update={"evaluate": commands}))


def _score(space: Space, export: Path, trial: TrialFiles) -> dict[str, float]:
    facts = json.loads((export / FACTS).read_bytes())
    if not facts.get("checkpoint"):
        raise InputError("This trial has no model to score. `raysearch train` trains it again.")
    trial.path.mkdir(parents=True)
    with (
        project_copy(space.settings, space.folder, trial.path.parents[1]) as work,
        OutputFile(trial.output) as output,
    ):
        project = Project.read(work)
        assert project and space.defaults is not None
        folder = WorkingFolder(project, trial)
        try:
            folder.lay_out()
            folder.put_in(export / trial.saved.name)
            macros = {"seed": facts["seed"], "steps": space.steps, "trial_dir": str(folder.files)}
            params = expand_params(folder.relocate(space.defaults), macros)
            call = invocation(
                space.settings,
                params,
                macros,
                Parser(),  # only its files and its macros are needed
                home=project.frozen_home,
                cwd=folder.path,
                relocate=folder.relocate_text,
            )
            evaluation = Evaluation(
                settings=space.settings,
                parsers=scoring_parsers(space),
                metric=space.scored_by[0],
                params=params,
                known=call.macros,
                folder=folder,
                device=Device(),
                output=output,
                inputs=Inputs(folder, space.settings, params),
            )
            return evaluation.score(folder.files / facts["checkpoint"], facts["step"])
        finally:
            project.gate.close()
