"""The commands, from Python."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ._errors import InputError
from ._launch import launch
from ._space.settings import Budget, Search
from ._space.space import Source, load_space
from ._study.folder import is_study, latest_study

if TYPE_CHECKING:
    from ._study.view import Study


def tune(
    space: Source,
    *,
    out: str | os.PathLike[str] | None = None,
    overrides: Sequence[str] = (),
    address: str | None = None,
    retry_failed: bool = False,
) -> "Study":
    """Run, resume or extend a study, as `raysearch tune` does.

    `space` is a file, a shipped name or a dict of the same keys; `overrides` are `KEY=VALUE`.
    Raises `InputError` for bad input and `StudyError` if no trial succeeds. A Ray that this
    process has already started is used as it is.

    >>> study = tune("adagan", overrides=["budget.trainings=4"])  # doctest: +SKIP
    >>> study.best.params  # doctest: +SKIP
    """
    return launch(load_space(space, overrides), "tune", out, address, retry_failed)


def load(study: str | os.PathLike[str] | None = None) -> "Study":
    """Read a study, finished or running. By default, the latest here or under `studies/`."""
    from ._study.view import read_study

    return read_study(Path(study) if study else latest_study())


def train(source: str, overrides: Sequence[str], out: Path | None, retry_failed: bool) -> "Study":
    """One run of a space's defaults, or of a study's winner."""
    if is_study(Path(source).expanduser()):
        from ._model.saved import pick_trial, trial_space

        study = load(source)
        space = trial_space(study, pick_trial(study, None), overrides)
    else:
        space = load_space(source, overrides)
    if space.defaults is None:
        raise InputError(
            "Some searched parameters have no default, so there is nothing to train. Give each a "
            "`default:`, or a value such as params.lr=0.01."
        )
    search = space.settings.search
    changes = {
        "budget": Budget(trials=1),
        "params": space.defaults,
        "search": Search(seed=search.seed, score=search.score, early_stopping=False),
    }
    settings = space.settings.model_copy(update=changes)
    single = replace(space, tree=space.defaults, points=(), settings=settings)
    return launch(single, "train", out, retry_failed=retry_failed)
