"""Checks, before any trial, that a program can be run and that each parameter will reach it."""

import codecs
import difflib
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..._base.environment import search_path
from ..._base.errors import InputError, suggest
from ..._base.nested import MISSING, Keys, dig, dotted, flatten, within
from ..._trainable.spec import has_schedule
from ..checks import at_parameter, probe_params
from ..params.tree import build, searched
from ..settings import Settings
from ..yaml.document import Document
from ..yaml.macros import MACRO, NAMES, WORD_LISTS, is_misspelt, macros_in
from .command import adds_flags, config_values, passed_params, placed_names
from .config_file import ConfigFile

_SHELL_WORDS = ("|", "||", "&", "&&", ";", ">", ">>", "<", "2>&1")
_CHANGES_UPDATES = re.compile(
    r"(?!.*(warm|decay|eval|val_|test|log|save|patience|lr_|norm|cooldown|size_step))"
    r"(.*batch(_?size)?|b|bs|bsz|.*accum.*|(.*_)?epochs?|(max|num|n|total|train)_\w*(steps|iters?))"
)


def check_command(
    document: Document, settings: Settings, tree: dict[str, Any], folder: Path
) -> Iterator[str]:
    """Raises `InputError` for what would fail or get lost, and yields notices."""
    for key in ("command", "resume"):
        for index, word in enumerate(getattr(settings, key) or ()):
            _check_word(document, settings, tree, (key, index), word)
    _check_program(document, settings.command or [], folder)
    for words in settings.evaluate or ():
        for word in words:
            _check_word(document, settings, tree, ("evaluate",), word)
        _check_program(document, words, folder, "evaluate")
    if settings.impose_schedule is not None:
        _check_imposed(document, settings, tree)
    used = set(macros_in(settings.command))
    if settings.config:
        yield from _check_config(document, settings, tree, folder)
    elif not (adds_flags(settings) or settings.wandb or any(n.startswith("args") for n in used)):
        for leaf, _ in searched(passed_params(settings, tree)):
            if not within(dotted(leaf.path), placed_names(settings)):
                raise document.error(
                    leaf.written, "is searched, but the command never gets it. Add ${args} to it."
                )


def refuse_unreadable(document: Document, at: Keys, script: Path, by_shell: bool = False) -> None:
    """Refuses a script that Python or the shell would fail on, with a message on something else."""
    first = b""
    with suppress(OSError, ValueError), script.open("rb") as file:
        first = file.readline(200)
    if first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise document.error(at, f"{script} is in UTF-16, which cannot be run. Save it as UTF-8.")
    if by_shell and first.endswith(b"\r\n"):
        raise document.error(at, f"{script} has Windows line endings. Save it with LF.")


def _check_word(document: Document, settings: Settings, tree: Any, at: Keys, word: str) -> None:
    always = build(tree, lambda leaf: None)  # no branch is taken, so these are in every trial
    placeable = [f"params.{name}" for name in (*always, *flatten(always))]
    if word in _SHELL_WORDS:
        raise document.error(at, f"there is no shell to read '{word}'. Put it in a script.")
    for name in MACRO.findall(word):
        macro = f"${{{name}}}"
        if name in WORD_LISTS and word != macro:
            raise document.error(at, f"{macro} must be a word of its own.")
        if name.startswith("params.") and name not in placeable:
            raise document.error(at, f"not every trial has {name}. {suggest(name, placeable)}")
        if name.startswith("envvar:") and name[7:] not in os.environ:
            raise document.error(at, f"the variable {name[7:]} is not set. Export it.")
        if name == "config" and not settings.config:
            raise document.error(at, f"{macro} needs a base file. Add, say, `config: base.yaml`.")
        if name in ("checkpoint", "step") and at[0] == "command":
            raise document.error(at, f"a new trial has no {macro}. Move these words to `resume`.")
        if name in NAMES:
            continue
        # Hydra's `out=runs/${lr}` is for the program to expand, and no flag's value is.
        is_flag = word == macro or word.startswith("-")
        if is_misspelt(name, NAMES) or (is_flag and f"params.{name}" in placeable):
            advice = suggest(name, [*NAMES, *placeable, "envvar:NAME"])
            if f"params.{name}" in placeable:
                advice = f"Write ${{params.{name}}}."
            raise document.error(at, f"there is no {macro}. {advice}")


def _check_program(
    document: Document, words: list[str], folder: Path, key: str = "command"
) -> None:
    def at(index: int) -> Keys:
        return (key, index) if key == "command" else (key,)

    index, program = next(((i, w) for i, w in enumerate(words) if w != "${env}"), (0, "${env}"))
    local = str(folder / program) if "/" in program else program
    if not MACRO.search(program) and not shutil.which(local, path=search_path()):
        advice = "Check its name, or give its whole path"
        if os.path.isfile(folder / program):  # noqa: PTH113
            advice = f"Write [python, {program}], or make it executable and write ./{program}"
        raise document.error(at(index), f"there is no program '{program}'. {advice}.")
    if "/" in program:
        refuse_unreadable(document, at(index), folder / program, by_shell=True)
    script = dig(words, [index + 1], "")
    if not re.fullmatch(r"[^-$=][^$=]*\.(py|sh)", script):
        return
    refuse_unreadable(document, at(index + 1), folder / script, script.endswith(".sh"))
    if not os.path.isfile(folder / script):  # noqa: PTH113
        nearby = [file.name for file in folder.glob(f"*{Path(script).suffix}")]
        advice = suggest(script, nearby) if nearby else "Paths are relative to that folder."
        raise document.error(at(index + 1), f"there is no {script} in {folder}. {advice}")


def _check_config(document: Document, settings: Settings, tree: Any, folder: Path) -> Iterator[str]:
    assert settings.config
    path, label = folder / settings.config, document.place(("config",)).label
    points = [config_values(settings, params) for params in probe_params(tree)]
    try:
        base = ConfigFile(path)
        for values in points:
            base.with_values(values)
    except InputError as error:
        raise document.error(("config",), str(error)) from None

    existing = [name for name, _ in base.leaves()]
    for name in dict.fromkeys(name for values in points for name in values):
        if dig(base.data, base.keys_of(name)) is not MISSING:
            continue
        # A config that inherits from another lacks many keys, so only a near miss is refused.
        near = [key for key in existing if key.lower().endswith(f".{name.lower()}")]
        near += [key for key in existing if _is_near(name.lower(), key.lower())]
        if near:
            message = f"{path.name} has no such key. {suggest(near[0], near[:1])}"
            raise at_parameter(document, name, f"{message} If it is new, add it to that file.")
        yield f"{label}: {path.name} has no {name}, so it is added. Check its spelling."


def _is_near(name: str, key: str) -> bool:
    """Whether two dotted names differ by a slip in one of their parts."""
    pairs = [(a, b) for a, b in zip(name.split("."), key.split("."), strict=False) if a != b]
    alike = all(difflib.SequenceMatcher(None, a, b).ratio() >= 0.8 for a, b in pairs)
    return name.count(".") == key.count(".") and len(pairs) <= 1 and alike


def _check_imposed(document: Document, settings: Settings, tree: dict[str, Any]) -> None:
    at = ("impose_schedule",)
    if not has_schedule(settings.params):
        raise document.error(
            at, "needs a block such as schedule: {policy: cosine, base_lr: 0.1} under params."
        )
    if settings.resume and not settings.steps:
        raise document.error(at, "a resumed program finds its place by `steps`. Add that key.")
    if settings.impose_schedule and settings.impose_schedule.updates:
        return
    for leaf, _ in searched(passed_params(settings, tree)):
        name = str(leaf.path[-1]).rpartition(".")[2].lower().replace("-", "_")
        if _CHANGES_UPDATES.fullmatch(name):
            raise document.error(
                at,
                f"the updates cannot be counted once for all trials, since {dotted(leaf.path)} is "
                "searched and changes their number. Give it one value, or write "
                "`impose_schedule: {updates: N}`.",
            )
