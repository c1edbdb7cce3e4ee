"""Describes the problem that a study's trials are scored on: all that is not searched."""

import importlib.util
import os
import shlex
import sys
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..._base.nested import MISSING, dig, dotted, flatten, with_value, within
from ..._hook.libraries import is_library
from ..._space.code_kind import CodeKind
from ..._space.forks import policy_of
from ..._space.params.tree import Choice, build, searched, values_in
from ..._space.python_objects import will_last
from ..._space.space import Space
from ..._space.yaml.macros import macros_in
from ..._trainable.user_code import find_function, in_file
from ..fingerprints.code import of_script, of_syntax_tree
from ..fingerprints.hashes import digest
from ..fingerprints.objects import SECRET, ObjectFingerprints
from .identity import command_of, data_content, without_place
from .input_files import folder_or_file, name_of
from .user_files import code_root, find_user_code

_SETTINGS = ("metric_from", "config", "impose_schedule", "recipe", "evaluate")
_DELAY = ("schedule", "delay")


@dataclass(frozen=True, kw_only=True)
class Problem:
    """All that decides a score and is not searched, as fingerprints. Its fields are stored keys."""

    settings: dict[str, Any]
    """The command, and the other settings that decide a score, each as a user would read it."""
    code: dict[str, str]
    data: dict[str, str] = field(default_factory=dict)
    """The content of each file, folder or glob that trials have read."""
    searched: list[str] = field(default_factory=list)
    """The dotted names of the searched parameters. A trial's record holds the fixed values."""

    @property
    def id(self) -> str:
        fingerprints = (sorted(each.items()) for each in (self.settings, self.code, self.data))
        return digest([*fingerprints, self.searched])

    def changes_from(self, old: "Problem", unused: Collection[str] = ()) -> list[str]:
        """Name each difference. Files that only one side names, and `unused` ones, are none."""
        lines = [
            _was(name, old.settings.get(name, MISSING), self.settings.get(name, MISSING))
            for name in old.settings | self.settings
            if old.settings.get(name) != self.settings.get(name)
        ]
        before, now = old.code | old.data, self.code | self.data
        edited = [name for name in now if before.get(name, now[name]) != now[name]]
        return lines + describe_edits(name for name in edited if name not in unused)


def describe_code(space: Space) -> dict[str, str]:
    """Fingerprint each source file, and an object from Python with its globals."""
    root, own, objects, pickle_file = root_of_names(space), [], {}, None
    if (place := in_file(space.settings.trainable)) and not will_last(place[0]):
        given = ObjectFingerprints(place[1], find_function(space.settings.trainable))
        own = [file for name in sorted(given.modules) if (file := _own_module(name))]
        objects, pickle_file = given.fingerprints, place[0].resolve()
    return objects | {
        name_of(file, root): of_syntax_tree(tree) if tree else of_script(file)
        for file, tree in find_user_code(space, own).items()
        if file != pickle_file
    }


def root_of_names(space: Space) -> Path:
    """Return the folder from which a problem names its code."""
    place = in_file(space.settings.trainable)
    return (place and will_last(place[0]) and code_root(space)) or space.folder.resolve()


def describe_problem(space: Space, with_content: bool) -> Problem:
    """Fingerprint what is known of a space's problem before any trial has read a file.

    `with_content` is for a class whose study's identity does not hold the content of its data.
    """
    settings: dict[str, Any] = {}
    if space.kind.has_own_loop:
        given = space.settings.model_dump(mode="json", include={*_SETTINGS}, exclude_defaults=True)
        settings = {name: without_place(space, value) for name, value in given.items()}
        if words := command_of(space):
            settings["the command"] = shlex.join(words)
    else:
        settings["score_version"] = space.spec.score_version
    data = _variables(space)
    if with_content and (content := data_content(space)):
        data["the data"] = content
    names = sorted({dotted(leaf.path) for leaf, _ in searched(space.tree)})
    return Problem(settings=settings, code=describe_code(space), data=data, searched=names)


def changed_values(space: Space, params: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """Return the old and the new value of each fixed parameter in which a trial differs.

    A parameter that is searched now cannot differ, and neither can that of a dropped branch.
    """
    old, new = flatten(params), flatten(as_now(space, params))
    dropped = any(
        isinstance(leaf, Choice) and leaf.branches and value not in leaf.values
        for leaf, value in values_in(space.tree, params).items()
    )
    return {
        name: (old.get(name, MISSING), new.get(name, MISSING))
        for name in (new if dropped else old | new)
        if old.get(name, MISSING) != new.get(name, MISSING)
        and {} not in (old.get(name), new.get(name))
    }


def as_now(space: Space, params: Mapping[str, Any]) -> dict[str, Any]:
    """Return a trial's searched values together with today's fixed ones."""
    now = build(space.tree, lambda leaf: dig(params, leaf.path))
    if space.kind is CodeKind.OBJECTIVE:  # it has only the values that it asked for
        return {name: now.get(name, value) for name, value in params.items()}
    # Branching adds this to a schedule whose policy is searched.
    if dig(now, _DELAY) is MISSING and policy_of(space):
        return with_value(now, dotted(_DELAY), dig(params, _DELAY, None))
    return now


def describe_values(changed: Mapping[str, tuple[Any, Any]], searched: list[str]) -> list[str]:
    return [
        f"params.{name} is no longer searched"
        if within(name, searched)
        else _was(f"params.{name}", *values)
        for name, values in changed.items()
    ]


def describe_edits(names: Iterable[str]) -> list[str]:
    return [f"{name} has changed" for name in dict.fromkeys(map(folder_or_file, names))]


def _variables(space: Space) -> dict[str, str]:
    """Fingerprint the environment variables that a command passes on, but for keys."""
    macros = [macro for macro in macros_in(space.settings.command) if macro.startswith("envvar:")]
    names = [macro.removeprefix("envvar:") for macro in macros]
    return {
        f"${name}": digest([without_place(space, os.environ.get(name, ""))])
        for name in names
        if not SECRET.search(name) and not name.startswith("SLURM_")
    }


def _was(name: str, old: Any, new: Any) -> str:
    old, new = ("not set" if value is MISSING else value for value in (old, new))
    return f"{name} was {old} and is now {new}"


def _own_module(name: str) -> Path | None:
    """Return the file of a module of the user's. A package's parents are not imported for it."""
    file = getattr(sys.modules.get(name), "__file__", None)
    if name not in sys.modules and "." not in name:
        with suppress(ImportError, ValueError):
            file = (spec := importlib.util.find_spec(name)) and spec.has_location and spec.origin
    if not file or name == "__main__" or name.startswith("raysearch"):
        return None
    return None if is_library(Path(file).resolve()) else Path(file).resolve()
