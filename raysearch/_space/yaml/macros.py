"""Expands `${...}` in a command and in parameters. A value is never read for macros or a shell."""

import difflib
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..._base.links import link
from ..settings import Settings

MACRO = re.compile(r"\$\{([^{}]+)\}")
OF_TRIAL = ("seed", "steps", "trial_dir")
WORD_LISTS = (
    *("args", "args_no_hyphens", "args_no_equals", "args_no_boolean_flags", "args_nargs"),
    *("args_key_value", "args_hydra", "args_append_hydra", "args_override_hydra", "no_args", "env"),
)
"""Each stands alone, for any number of words."""
_ONE_WORD = ("args_json", "args_json_file", "interpreter", "config", "checkpoint", "step")
NAMES = (*OF_TRIAL, *WORD_LISTS, *_ONE_WORD)
UNSEEDED = (
    "the program is not given the seed, so a repeat would show nothing new. Add a parameter such "
    "as seed: ${seed}, or name its own option, as in `raysearch confirm STUDY --over seed=1,2,3`"
)
_PREFIXES = ("args", "params", "parameters", "envvar")


def macros_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield from MACRO.findall(value)
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from macros_in(item)


def is_seeded(settings: Settings) -> bool:
    """Whether a trial's seed reaches its code. The global generators carry it to a function."""
    return not settings.command or "seed" in macros_in([settings.command, settings.params])


def is_misspelt(name: str, ours: Sequence[str]) -> bool:
    """Whether an unknown macro was meant as one of `ours`. Any other is left for the program."""
    name = name.strip().lower()
    if difflib.get_close_matches(name.replace("-", "_"), ours, cutoff=0.8):
        return True
    if "args" not in ours or name.startswith(("params.", "envvar:")):
        return False
    head = re.split("[.:_-]", name)[0]
    return name == "program" or bool(difflib.get_close_matches(head, _PREFIXES, cutoff=0.8))


def expand_params(params: Mapping[str, Any], known: Mapping[str, Any]) -> dict[str, Any]:
    """Gives the values that a trial's code gets."""
    return expand(link(params), known)


def expand(value: Any, known: Mapping[str, Any]) -> Any:
    """Replaces the known macros, and leaves others. A value that is one macro keeps its type."""
    if isinstance(value, dict):
        return {key: expand(item, known) for key, item in value.items()}
    if isinstance(value, list):
        return [expand(item, known) for item in value]
    if not isinstance(value, str):
        return value
    if whole := MACRO.fullmatch(value):
        return known.get(whole[1], value)
    return MACRO.sub(lambda found: str(known.get(found[1], found[0])), value)
