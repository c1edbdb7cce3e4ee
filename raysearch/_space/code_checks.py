"""Checks and completes the keys of a search space that runs a function or a program."""

import codecs
import difflib
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from inspect import signature
from pathlib import Path
from typing import Any

from .._base.environment import search_path
from .._base.errors import suggest
from .._base.nested import Keys, dig, dotted, flatten, within
from .._trainable.user_code import find_function
from .document import Document
from .macros import MACRO, NAMES, OF_TRIAL, UNSEEDED, WORD_LISTS, is_seeded, macros_in
from .settings import Settings
from .tree import build, searched

DEFAULT_TRIALS = 20

_SHELL_WORDS = ("|", "||", "&", "&&", ";", ">", ">>", "<", "2>&1")


def complete_settings(document: Document) -> Iterator[str]:
    """Fills in the defaults that differ for such code, and gives a notice for each surprise."""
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
        if "steps" in macros_in([settings.command, settings.params]):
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
) -> None:
    for name in macros_in(settings.params):
        _refuse_misspelt(document, ("params",), name, OF_TRIAL)
    if settings.command:
        _check_command(document, settings, tree, folder)
        _check_pattern(document, settings.pattern, metric)
        return
    parameters = signature(find_function(settings.trainable))
    try:
        parameters.bind(*[{}][: len(parameters.parameters)])
    except TypeError:
        raise document.error(
            ("trainable",), f"the function must take one dict, `config`, but takes {parameters}."
        ) from None


def never_passed(settings: Settings, tree: dict[str, Any]) -> Iterator[str]:
    """A notice for each searched parameter that a command of `${params.NAME}` words leaves out."""
    used = set(macros_in(settings.command))
    placed = [name.removeprefix("params.") for name in used if name.startswith("params.")]
    if placed and not settings.wandb and not any(name.startswith("args") for name in used):
        for name in dict.fromkeys(dotted(leaf.path) for leaf, _ in searched(tree)):
            if not within(name, placed):
                yield f"{name} is searched, but the command never gets it. Add ${{args}} to it."


def _check_command(document: Document, settings: Settings, tree: Any, folder: Path) -> None:
    words = settings.command or []
    always = build(tree, lambda leaf: None)  # no branch is taken, so these are in every trial
    placeable = [f"params.{name}" for name in (*always, *flatten(always))]
    for index, word in enumerate(words):
        at = ("command", index)
        if word in _SHELL_WORDS:
            raise document.error(at, f"there is no shell to read '{word}'. Put it in a script.")
        for name in MACRO.findall(word):
            if name in WORD_LISTS and word != f"${{{name}}}":
                raise document.error(at, f"${{{name}}} must be a word of its own.")
            if name.startswith("params.") and name not in placeable:
                raise document.error(at, f"not every trial has {name}. {suggest(name, placeable)}")
            if name.startswith("envvar:") and name[7:] not in os.environ:
                raise document.error(at, f"the variable {name[7:]} is not set. Export it.")
            _refuse_misspelt(document, at, name, NAMES)

    index, program = next(((i, w) for i, w in enumerate(words) if w != "${env}"), (0, "${env}"))
    local = str(folder / program) if "/" in program else program
    if not MACRO.search(program) and not shutil.which(local, path=search_path()):
        advice = "Check its name, or give its whole path"
        if os.path.isfile(folder / program):  # noqa: PTH113
            advice = f"Write [python, {program}], or make it executable and write ./{program}"
        raise document.error(("command", index), f"there is no program '{program}'. {advice}.")
    if "/" in program:
        refuse_unreadable(document, ("command", index), folder / program, by_shell=True)
    script = dig(words, [index + 1], "")
    if not re.fullmatch(r"[^-$=][^$=]*\.(py|sh)", script):
        return
    refuse_unreadable(document, ("command", index + 1), folder / script, script.endswith(".sh"))
    if not os.path.isfile(folder / script):  # noqa: PTH113
        nearby = [file.name for file in folder.glob(f"*{Path(script).suffix}")]
        advice = suggest(script, nearby) if nearby else "Paths are relative to that folder."
        raise document.error(("command", index + 1), f"there is no {script} in {folder}. {advice}")


def refuse_unreadable(document: Document, at: Keys, script: Path, by_shell: bool = False) -> None:
    """Python or the shell reads a script, not we, and would blame something else."""
    first = b""
    with suppress(OSError, ValueError), script.open("rb") as file:
        first = file.readline(200)
    if first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise document.error(at, f"{script} is in UTF-16, which cannot be run. Save it as UTF-8.")
    if by_shell and first.endswith(b"\r\n"):
        raise document.error(at, f"{script} has Windows line endings. Save it with LF.")


def _check_pattern(document: Document, text: str | None, metric: str) -> None:
    try:
        pattern = re.compile(text or "()")
    except (re.error, OverflowError) as error:
        raise document.error(("pattern",), f"not a regular expression: {error}. Mend it.") from None
    if metric not in pattern.groupindex and not unnamed_groups(pattern):
        raise document.error(
            ("pattern",), r"needs a group around the metric's number, as in 'loss is (\S+)'."
        )


def _refuse_misspelt(document: Document, at: Keys, name: str, names: tuple[str, ...]) -> None:
    """A name that is near none of ours is left for the program, which may be Hydra's."""
    if name not in names and difflib.get_close_matches(name.lower(), names, cutoff=0.8):
        raise document.error(at, f"there is no ${{{name}}}. {suggest(name, names)}")


def unnamed_groups(pattern: re.Pattern[str]) -> list[int]:
    return [n for n in range(1, pattern.groups + 1) if n not in pattern.groupindex.values()]
