"""The commands, from Python."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ._base.errors import InputError
from ._base.files import user_path
from ._launch import launch
from ._space.code_kind import CodeKind
from ._space.loading import Source, load_space
from ._space.settings import Budget, Search
from ._space.space import Space
from ._study.folder import is_study
from ._study.origin import Origin
from ._study.results.public import Study
from ._study.results.study import StudyResults, read_study

_KEPT = {"seed", "score", "average_weights"}
"""The keys of `search` that a single run keeps."""


def tune(
    space: Source | Callable[..., Any],
    params: Mapping[str, Any] | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    overrides: Sequence[str] = (),
    address: str | None = None,
    retry_failed: bool = False,
    keep_scores: bool = False,
    **keys: Any,
) -> Study:
    """Run, resume or extend a study, as `raysearch tune` does.

    `space` is a file, a shipped name or a dict of the same keys; `overrides` are `KEY=VALUE`. Or
    it is a Trainable class or a training function, with its `params` and, as keywords, the other
    keys. Distributions may be Ray Tune's own. An Optuna objective needs no `params`.

    Raises `InputError` for bad input and `StudyError` if no trial succeeds. A Ray that this
    process has already started is used as it is.

        tune("adagan", overrides=["budget.trainings=4"])
        tune(train, {"lr": ray.tune.loguniform(1e-4, 1)}, steps=10)
        tune(objective, mode="max", budget={"trials": 50})
    """

    loaded = load_space(_source(space, params, keys), overrides)
    return Study(launch(loaded, "tune", out, address, retry_failed, keep_scores))


def trainer(
    space: "Source | Callable[..., Any] | Study",
    params: Mapping[str, Any] | None = None,
    *,
    overrides: Sequence[str] = (),
    scaling_config: Any = None,
    run_config: Any = None,
    **keys: Any,
) -> Any:
    """A plain Ray Train `TorchTrainer` for one run: of a space's defaults, or of a study's winner.

    It takes what `tune` takes, or a study, and Ray's own `ScalingConfig` and `RunConfig`.

        result = trainer("adagan", overrides=["steps=100"]).fit()
    """
    from ._ray.trainer import build_trainer

    source = _source(space.path if isinstance(space, Study) else space, params, keys)
    options = {"scaling_config": scaling_config, "run_config": run_config}
    return build_trainer(_single_run(source, overrides), options)


def load(study: str | os.PathLike[str] | None = None) -> Study:
    """Read a study, finished or running. By default, the latest here or under `studies/`."""

    return Study(read_study(study))


def train(
    source: str,
    overrides: Sequence[str],
    out: Path | None,
    retry_failed: bool,
    keep_scores: bool = False,
    from_weights: bool = False,
) -> StudyResults:
    """Run a space's defaults, or a study's winner, once."""
    if from_weights:
        space, origin = _continued_run(source, overrides)
        return launch(space, "train", out, None, retry_failed, keep_scores, origin)
    return launch(_single_run(source, overrides), "train", out, None, retry_failed, keep_scores)


def _continued_run(source: str, overrides: Sequence[str]) -> tuple[Space, Origin]:
    """Return a run that starts from the winner's model. By default it makes `steps` more steps."""
    from ._export.saved import pick_trial

    if not is_study(user_path(source)):
        raise InputError(f"--from-weights needs a study, and {source} is none. Name its folder.")
    study = read_study(source)
    winner = pick_trial(study, None)
    report = study.scored_report(winner)
    if report is None or winner.checkpoint is None:
        raise InputError(f"Trial {winner.number} has no saved model. Leave out --from-weights.")
    if not any(word.startswith(("steps=", "epochs=")) for word in overrides):
        overrides = [*overrides, f"steps={report.step + study.steps}"]
    space = _single_run(source, overrides, replay=False)
    if not (space.settings.resume if space.kind is CodeKind.PROGRAM else report.resumable):
        raise InputError(
            "This code cannot resume from a model. Give a program `resume:`, or have a function "
            "call raysearch.get_checkpoint()."
        )
    if space.steps <= report.step:
        raise InputError(
            f"The winner's model is of step {report.step}. Give more `steps` than that."
        )
    files = study.files(winner)
    files.check_model(report)
    name = f"{space.name}-from-{study.manifest.id[:6]}-{winner.number}"
    return replace(space, name=name), Origin(
        report.step, files.weights(report.step), winner.checkpoint
    )


def _source(space: Any, params: Mapping[str, Any] | None, keys: dict[str, Any]) -> Source:
    keys = keys if params is None else keys | {"params": params}
    if callable(space):
        whole = params is not None and isinstance(params.get("params"), Mapping)
        return {"trainable": space, **keys, **(params or {} if whole else {})}
    if isinstance(space, Mapping):
        return {**space, **keys}
    if keys:
        raise InputError(
            f"{', '.join(keys)} cannot be given with a file, a name or a study. Use overrides, as "
            'in overrides=["steps=100"].'
        )
    return space


def _single_run(source: Source, overrides: Sequence[str], replay: bool = True) -> Space:
    """Without `replay`, a forked winner keeps its last values throughout."""
    if not isinstance(source, Mapping) and is_study(user_path(source)):
        from ._export.saved import pick_trial, trial_space

        study = read_study(source)
        space = trial_space(study, pick_trial(study, None), overrides, replay=replay)
    else:
        space = load_space(source, overrides).as_one_run()
    if space.defaults is None:
        raise InputError(
            "Some searched parameters have no default, so there is nothing to train. Give each a "
            "`default:`, or a value such as params.lr=0.01."
        )
    kept = space.settings.search.model_dump(include=_KEPT, exclude_unset=True)
    changes = {
        "budget": Budget(trials=1),
        "params": space.recipe[0].params if space.recipe else space.defaults,
        "metric": space.scored_by[0],
        "mode": space.scored_by[1],
        "constraints": None,
        "search": Search(**kept, early_stopping=False),
    }
    settings = space.settings.model_copy(update=changes)
    metric, mode = space.scored_by
    return replace(
        space,
        metric=metric,
        mode=mode,
        tree=space.defaults,
        points=(),
        settings=settings,
        scheduler="halving",
    )
