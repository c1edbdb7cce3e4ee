"""`raysearch add` and `raysearch stop`, which check a request and leave it for the driver."""

from collections.abc import Sequence
from pathlib import Path

from .._base.console import say, shown
from .._base.errors import InputError
from .._search.state import TrialState
from .._space.loading import resolve_space
from .._space.params.added_points import added_point, given_values
from .._space.space import Space
from .._study import requests
from .._study.folder import StudyFolder
from .._study.results.study import read_study
from .._trainable.user_code import in_file


def add(study: Path, arguments: Sequence[str]) -> None:
    """Queue a point. Arguments that begin with `budget.` change the budget instead."""
    folder = StudyFolder(study)
    if folder.manifest().command != "tune":
        raise InputError(f"{shown(folder.path)} is one training run. Name a study of `tune`.")
    limits = [word for word in arguments if word.startswith("budget.")]
    given = given_values([word for word in arguments if word not in limits])
    space = _stored_space(folder, limits)
    if given:
        added_point(space, given)
    when = "It takes effect in a moment."
    if not folder.is_running():
        when = "It takes effect when you run the study's `raysearch tune` command again."
    if limits:
        changed = {name.removeprefix("budget.") for name in given_values(limits)}
        requests.post(folder, "budget", space.settings.budget.model_dump(include=changed))
        say(f"The budget was changed. {when}")
    if given:
        requests.post(folder, "add", given)
        say(f"The point is queued. {when}")


def stop(study: Path, number: int | None) -> None:
    folder, trials = StudyFolder(study), read_study(study).trials
    if number is None:
        if not folder.is_running():
            say(f"The study in {shown(folder.path)} is not running.")
            return
        requests.post(folder, "stop_study")
        say("The study saves its trials and stops. Its `raysearch tune` command resumes it.")
        return
    if not 0 <= number < len(trials):
        raise InputError(f"There is no trial {number}. `raysearch show` lists the trials.")
    if trials[number].state in (TrialState.COMPLETE, TrialState.FAILED, TrialState.DIVERGED):
        say(f"Trial {number} has ended already: it is {trials[number].state}.")
        return
    requests.post(folder, "stop_trial", number)
    say(f"Trial {number} is stopped. It keeps its reports, and is not promoted again.")


def _stored_space(folder: StudyFolder, overrides: Sequence[str]) -> Space:
    """Load the study's space, with its own copy of any code that is no longer where it was."""
    document = folder.read_space()
    if (place := in_file(document.data.get("trainable"))) and not place[0].exists():
        copies = folder.sources.glob(f"*/{place[0].name}")
        if copy := max(copies, key=lambda path: path.stat().st_mtime, default=None):
            document.data["trainable"] = f"{copy}:{place[1]}"
    return resolve_space(folder.manifest().name, document, overrides)
