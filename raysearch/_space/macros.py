"""Expands `${...}` in a command and in parameters. A value is never read for macros or a shell."""

import difflib
import json
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from .._base.nested import flatten
from .._trainable.spec import has_schedule
from .settings import Settings

MACRO = re.compile(r"\$\{([^{}]+)\}")
OF_TRIAL = ("seed", "steps", "trial_dir")
WORD_LISTS = (
    *("args", "args_no_hyphens", "args_no_equals", "args_no_boolean_flags", "args_nargs"),
    *("args_key_value", "args_hydra", "args_append_hydra", "args_override_hydra", "no_args", "env"),
)
"""Each stands alone, for any number of words."""
NAMES = (
    *OF_TRIAL,
    *WORD_LISTS,
    "args_json",
    "args_json_file",
    "interpreter",
    "config",
    "checkpoint",
)
UNSEEDED = (
    "the code is not given the seed, so a repeat would show nothing new. To give it, add a "
    "parameter such as seed: ${seed}"
)
_PREFIXES = ("args", "params", "parameters", "envvar")

_PLAIN_FOR_HYDRA = re.compile(r"(?!(?:true|false|null|inf|nan)$)[a-z_/][\w/.@+-]*", re.I | re.A)


def macros_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield from MACRO.findall(value)
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from macros_in(item)


def is_seeded(settings: Settings) -> bool:
    return "seed" in macros_in([settings.command, settings.params])


def is_misspelt(name: str, ours: Sequence[str]) -> bool:
    """Whether an unknown macro was meant as one of `ours`. Any other is left for the program."""
    name = name.strip().lower()
    if difflib.get_close_matches(name.replace("-", "_"), ours, cutoff=0.8):
        return True
    if "args" not in ours or name.startswith(("params.", "envvar:")):
        return False
    head = re.split("[.:_-]", name)[0]
    return name == "program" or bool(difflib.get_close_matches(head, _PREFIXES, cutoff=0.8))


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


def command_line(
    command: Sequence[str], params: dict[str, Any], trial: Mapping[str, Any], as_wandb: bool
) -> list[str]:
    """`trial` holds the macros of `OF_TRIAL`. If no word names parameters, all come last."""
    used = set(macros_in(command))
    if not as_wandb and not any(name.startswith(("args", "params.")) for name in used):
        command = [*command, "${args}"]
    flat = flatten(params)
    if as_wandb:  # its agent passes a nested block as one value
        flags = params
    elif has_schedule(params):  # one flag, which `Schedule.model_validate_json` reads
        flags = flatten(params | {"schedule": json.dumps(params["schedule"])})
    else:
        flags = flat
    lists = {
        "args": [f"--{name}={value}" for name, value in flags.items()],
        "args_no_hyphens": [f"{name}={value}" for name, value in flags.items()],
        "args_no_equals": [w for name, value in flags.items() for w in (f"--{name}", str(value))],
        "args_no_boolean_flags": [
            f"--{name}" if value is True else f"--{name}={value}"
            for name, value in flags.items()
            if value is not False
        ],
        "args_hydra": [f"{name}={_for_hydra(value)}" for name, value in flat.items()],
        "env": [],
    }
    file = Path(trial["trial_dir"], "params.json")
    if "args_json_file" in used:
        file.write_text(json.dumps(params, indent=2))
    known = {
        **trial,
        **{f"params.{name}": value for name, value in (flat | flags).items()},
        **{name: os.environ.get(name[7:], "") for name in used if name.startswith("envvar:")},
        "args_json": json.dumps(params),
        "args_json_file": file,
        "interpreter": sys.executable,
    }
    words = []
    for word in command:
        whole = MACRO.fullmatch(word)
        words += lists[whole[1]] if whole and whole[1] in lists else [str(expand(word, known))]
    return words


def _for_hydra(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_for_hydra, value))}]"
    if not isinstance(value, str):
        return json.dumps(value)
    if _PLAIN_FOR_HYDRA.fullmatch(value):
        return value
    return "'" + re.sub(r"(\\*)('|$)", lambda m: m[1] * 2 + "\\'" * len(m[2]), value) + "'"
