"""Checks and completes the keys of a search space that runs a function or a program."""

import re
from collections import Counter
from collections.abc import Iterator
from inspect import signature
from pathlib import Path
from typing import Any

from ..._base.errors import suggest
from ..._base.nested import MISSING, Keys, dig, dotted
from ..._trainable.user_code import find_function
from ..code_kind import OF_CLASSES
from ..params.tree import build
from ..settings import Settings
from ..yaml.document import Document
from ..yaml.macros import OF_TRIAL, UNSEEDED, is_misspelt, is_seeded, macros_in
from .command_checks import check_command

DEFAULT_TRIALS = 20


def complete_settings(document: Document) -> Iterator[str]:
    """Fills in the defaults that differ for such code, and gives a notice for each surprise."""
    _forget_default_score(document)
    settings, data = Settings.model_validate(document.data), document.data
    search = data["search"] = dict(data.get("search") or {})
    budget = data["budget"] = dict(data.get("budget") or {})
    data["report_every"] = settings.report_every or 1
    if settings.epochs:
        raise document.error(("epochs",), "write steps, which counts the code's reports.")
    if settings.search.average_weights:
        raise document.error(
            ("search", "average_weights"), "only a Trainable class can be scored so. Remove it."
        )
    search["average_weights"] = False
    if not settings.steps:
        if settings.budget.trainings:
            raise document.error(
                ("budget", "trainings"),
                "a training has no known length. Give `steps`, or use budget.trials.",
            )
        if "steps" in macros_in(
            [settings.command, settings.resume, settings.evaluate, settings.params]
        ):
            raise document.error((), "${steps} is used, but `steps` is not given. Add it.")
        search.setdefault("early_stopping", False)
        limited = settings.budget.trials or settings.budget.time
        if not limited and settings.search.sampler_name != "grid":
            budget["trials"] = DEFAULT_TRIALS
    if settings.search.confirm and not is_seeded(settings):
        search["confirm"] = 0
        yield f"Confirmation is skipped: {UNSEEDED}."


def check_code(
    document: Document, settings: Settings, tree: dict[str, Any], metric: str, folder: Path
) -> Iterator[str]:
    """Raises `InputError` for code that cannot be called as the space says, and yields notices."""
    for name in macros_in(settings.params):
        if name not in OF_TRIAL and (is_misspelt(name, OF_TRIAL) or name.startswith("envvar:")):
            message = f"there is no ${{{name}}} for a parameter. {suggest(name, OF_TRIAL)}"
            raise document.error(("params",), message)
    names = Counter(dotted(keys) for keys in _paths(build(tree, lambda leaf: None)))
    for name in (name for name, count in names.items() if count > 1):
        raise document.error(("params", name), "is given twice, with dots and nested. Keep one.")
    if settings.command:
        yield from check_command(document, settings, tree, folder)
        _check_pattern(document, settings.pattern, metric)
        return
    parameters = signature(find_function(settings.trainable))
    try:
        parameters.bind(*[{}][: len(parameters.parameters)])
    except TypeError:
        raise document.error(
            ("trainable",), f"the function must take one dict, `config`, but takes {parameters}."
        ) from None


def _paths(block: dict[Any, Any]) -> Iterator[Keys]:
    for key, value in block.items():
        inside = _paths(value) if isinstance(value, dict) else [()]
        yield from ((key, *keys) for keys in inside)


def check_workers(document: Document, settings: Settings, uses_ray_train: bool) -> None:
    if settings.resources.workers == 1 or uses_ray_train:
        return
    message = (
        "a program runs on one worker. To give it several GPUs, set resources.gpus and start it "
        "with torchrun."
        if settings.command
        else "a function runs on one worker, unless it is a loop that uses ray.train. Remove this."
    )
    raise document.error(("resources", "workers"), message)


def _forget_default_score(document: Document) -> None:
    """Removes `score: best` from a space that release 0.1 stored, since it wrote every default.

    Only that release wrote the keys of a class into the space of a function or a program.
    """
    score = ("search", "score")
    stored = all(dig(document.data, keys) is not MISSING for keys in OF_CLASSES)
    if stored and not document.place(score).is_argument and dig(document.data, score) == "best":
        del document.data["search"]["score"]


def _check_pattern(document: Document, text: str | None, metric: str) -> None:
    try:
        pattern = re.compile(text or "()")
    except (re.error, OverflowError) as error:
        raise document.error(("pattern",), f"not a regular expression: {error}. Fix it.") from None
    if metric not in pattern.groupindex and not unnamed_groups(pattern):
        raise document.error(
            ("pattern",), r"needs a group around the metric's number, as in 'loss is (\S+)'."
        )


def unnamed_groups(pattern: re.Pattern[str]) -> list[int]:
    return [n for n in range(1, pattern.groups + 1) if n not in pattern.groupindex.values()]
