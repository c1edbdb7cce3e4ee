"""Reads a search space from a file or a dict, applies its overrides, and checks it."""

import glob
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from .._base.errors import InputError, suggest
from .._base.files import user_path
from .._base.nested import dotted, within
from .._trainable.spec import OptunaObjective, OwnLoop, spec_for
from .._trainable.trainable import Trainable
from .._trainable.user_code import find_spec, find_trainable, in_file
from .checks import check_links, check_ranges, find_defaults
from .conflicts import refuse_conflicts
from .foreign.earlier_runs import absolute_source
from .foreign.hydra_sweeper import is_sweeper_config, read_sweeper_config
from .foreign.optuna_study import complete_objective
from .foreign.other_syntax import translate_params
from .foreign.wandb_sweep import is_sweep, read_sweep
from .forks import choose_scheduler
from .models import problems
from .objectives import read_metric
from .params.distributions import read_tree
from .params.points import read_points
from .params.tree import searched
from .program.code_checks import check_code, check_workers, complete_settings
from .program.command_checks import refuse_unreadable
from .python_objects import plain_space
from .recipe import read_recipe
from .settings import ENDLESS, Settings
from .space import Space, example_params
from .yaml.document import Document, Place, read_document
from .yaml.overrides import override
from .yaml.values import absolute, respell_params, respell_settings

_DEFAULT_TRAININGS = 10
_DEFAULT_REPORTS = 10
_OF_PROGRAMS = ("pattern", "wandb", "config", "resume", "checkpoint", "evaluate", "impose_schedule")

Source = str | os.PathLike[str] | Mapping[str, Any]


def shipped_folder(name: str) -> Path:
    """Finds a folder that lies inside an installed package, and beside the package in a clone."""
    package = Path(__file__).parents[1]
    return package / name if (package / name).is_dir() else package.parent / name


def shipped_spaces() -> dict[str, Path]:
    return {path.stem: path for path in sorted(shipped_folder("search_spaces").glob("*.yml"))}


def load_space(source: Source, overrides: Sequence[str] = ()) -> Space:
    if isinstance(source, Mapping):
        data = to_jsonable_python(plain_space(source), fallback=repr)
        given = str(getattr(source.get("trainable"), "__name__", ""))
        name = given if given.isidentifier() else "study"
        document = Document(data, {(): Place("the search space", Path.cwd())})
    else:
        path = find_space(os.fspath(source))
        name, document = path.stem, read_document(path)
    notices: list[str] = []
    if is_sweeper_config(document) and not isinstance(source, Mapping):
        document, notices = read_sweeper_config(document, path, overrides)
    elif is_sweep(document):
        document, notices = read_sweep(document)
    space = resolve_space(name, document, overrides)
    return replace(space, notices=(*notices, *space.notices))


def resolve_space(name: str, document: Document, overrides: Sequence[str]) -> Space:
    for argument in overrides:
        override(document, argument)
    respell_settings(document)
    for problem in problems(Settings, document.data):
        raise document.error(problem.path, problem.message)

    spec = _spec(document)
    own_loop, is_objective = issubclass(spec, OwnLoop), spec is OptunaObjective
    notices = tuple(translate_params(document, spec.Params))
    if is_objective:
        notices += tuple(complete_objective(document))
    if own_loop:
        notices += tuple(complete_settings(document))
    # Such code runs in the file's folder, and may take `mnist` for a name though a folder has it.
    if not is_objective:  # its options are its own, whatever they look like
        respell_params(document, spec.Params, document.place(()).folder if own_loop else None)
    settings = _settings(document)
    folder = _folder(document, settings)
    if settings.config:
        document.data["config"] = _project_path(document, "config", settings.config, folder)
    if settings.inputs:
        paths = [_project_path(document, "inputs", each, folder) for each in settings.inputs]
        document.data["inputs"] = paths
    settings = _settings(document)
    metric, mode = read_metric(document, settings, spec)

    tree = read_tree(document)
    check_links(document, tree)
    for leaf, _ in searched(tree):
        # To a function or a program, `data.batch_size` is a name like any other.
        if not own_loop and within(dotted(leaf.path), spec.scored_on):
            raise document.error(
                leaf.written, "cannot be searched: scores would not be comparable. Give one value."
            )
    if own_loop:  # its steps are reports, and say nothing of the updates that a schedule spans
        if not is_objective:
            notices += tuple(check_code(document, settings, tree, metric, folder))
        steps = settings.steps or ENDLESS
        updates = settings.impose_schedule.updates if settings.impose_schedule else None
    else:
        steps = updates = _steps(document, settings, spec, tree)
    check_ranges(document, tree, spec.Params, updates)
    defaults = None if is_objective else find_defaults(document, tree, spec.Params, updates)
    points = read_points(document, tree, defaults, spec.Params, updates)
    space = Space(
        name=name,
        folder=folder,
        settings=_settings(document),  # with the points as they were read
        spec=spec,
        metric=metric,
        mode=mode,
        steps=steps,
        report_every=min(steps, settings.report_every or math.ceil(steps / _DEFAULT_REPORTS)),
        tree=tree,
        defaults=defaults,
        points=tuple(points),
        notices=notices,
        document=document,
    )
    refuse_conflicts(document, settings, tree, len(space.first), is_objective)
    if own_loop:
        check_workers(document, settings, space.uses_ray_train)
    if settings.recipe:
        space = _with_recipe(document, space, updates)
    return replace(space, scheduler=choose_scheduler(document, space))


def _with_recipe(document: Document, space: Space, updates: int | None) -> Space:
    if space.defaults is None or any(searched(space.tree)):
        raise document.error(
            ("recipe",), "a recipe describes one training. Fix every parameter, or remove it."
        )
    if space.endless:
        raise document.error(("recipe",), "its stages are shares of `steps`. Add that key.")
    if space.lacks_resume:
        raise document.error(("recipe",), "a program gets new values by `resume`. Add that key.")
    given = space.settings.recipe or []
    recipe = read_recipe(document, given, space.defaults, space.spec, space.steps, updates)
    return replace(space, recipe=recipe, defaults=recipe[-1].params, tree=recipe[-1].params)


def _spec(document: Document) -> type[Trainable]:
    """Finds the class that describes the parameters, and makes the trainable's path absolute."""
    reference, command = str(document.data.get("trainable") or ""), document.data.get("command")
    if bool(reference) == bool(command):
        raise document.error(
            ("command",) if command else (),
            "give either `trainable` (a name, or train.py:name) or `command` (a program to run).",
        )
    for key in (*_OF_PROGRAMS, "pictures", "metric_from"):
        if document.data.get(key) not in (None, False, "auto") and not command:
            raise document.error((key,), "only a `command` takes this. Remove it.")
    if code := in_file(reference):
        file = absolute(str(code[0]), document.place(("trainable",)).folder)
        refuse_unreadable(document, ("trainable",), Path(file))
        reference = f"{file}:{code[1]}"
    document.data["trainable"] = reference
    try:
        spec = find_spec(reference)
    except (OSError, ValueError) as error:  # an InputError, or a name that no file can have
        raise document.error(("trainable",), str(error)) from error
    return spec_for(document.data.get("params") or {}) if spec is OwnLoop else spec


def _folder(document: Document, settings: Settings) -> Path:
    if settings.folder is None:
        return document.place(()).folder
    folder = Path(absolute(settings.folder, document.place(("folder",)).folder))
    if not os.path.isdir(folder):  # noqa: PTH112
        raise document.error(("folder",), f"there is no folder {folder}. Name one that exists.")
    return folder


def _project_path(document: Document, key: str, text: str, folder: Path) -> str:
    """Gives the path from the project's folder, or the whole path for a file that is far away."""
    place = document.place((key,))
    path = Path(absolute(text, place.folder if place.is_argument else folder))
    near = path.is_relative_to(folder) or not user_path(text).is_absolute()
    return os.path.relpath(path, folder) if near else str(path)


def _settings(document: Document) -> Settings:
    settings = Settings.model_validate(document.data)
    budget, search = settings.budget, settings.search
    if not (budget.trials or budget.trainings or budget.time or search.sampler_name == "grid"):
        budget = budget.model_copy(update={"trainings": _DEFAULT_TRAININGS})
    if search.learn_from:
        path = absolute_source(search.learn_from, document.place(("search", "learn_from")).folder)
        search = search.model_copy(update={"learn_from": path})
    for key in ("sampler", "scheduler"):
        if code := in_file(getattr(search, f"{key}_name")):
            file = absolute(str(code[0]), document.place(("search", key)).folder)
            block = {"name": f"{file}:{code[1]}", **getattr(search, f"{key}_options")}
            search = search.model_copy(update={key: block})
    return settings.model_copy(update={"budget": budget, "search": search})


def find_space(text: str) -> Path:
    path, shipped = user_path(text), shipped_spaces()
    if os.path.isfile(path):  # noqa: PTH113
        return path
    if text in shipped:
        return shipped[text]
    nearby = glob.glob(f"{glob.escape(str(path.parent))}/*.y*ml")  # noqa: PTH207
    names = [*shipped, *map(os.path.normpath, nearby)]
    raise InputError(f"There is no search space '{text}'. {suggest(text, names)}")


def _steps(
    document: Document, settings: Settings, spec: type[Trainable], tree: dict[str, Any]
) -> int:
    if settings.steps and settings.epochs:
        raise document.error(("epochs",), "give steps or epochs, not both.")
    if settings.steps:
        return settings.steps
    if not settings.epochs:
        raise document.error((), "the length of a trial is missing. Add, say, `steps: 1000`.")
    check_ranges(document, tree, spec.Params, None)
    params = example_params(spec, tree, find_defaults(document, tree, spec.Params, None))
    if not (per_epoch := find_trainable(settings.trainable).steps_per_epoch(params)):
        raise document.error(
            ("epochs",), "this trainable does not know its data's size. Use steps."
        )
    return math.ceil(settings.epochs * per_epoch)
