"""Drafts a search space from a script's arguments, or from the config file that it reads."""

import ast
import os
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..._base.errors import InputError
from ..._base.nested import MISSING
from ..loss_weights import LOSS_WEIGHT, is_score, may_be_in_a_loss, may_be_loss
from ..yaml.document import to_yaml_line
from .config_file import SUFFIXES, ConfigFile
from .parsers import Flag, Parser, read_parser

_RATE = re.compile(
    r"(?!.*(min|warm|decay|gamma|step|final|end|drop|noise|cycle|power|factor|scale|mult|patience))"
    r"(.*_)?([bdg]?lr[0dg]?|lrate|learning_rate)(_.*)?"
)
_WEIGHT_DECAY = re.compile(r"weight_?decay|w_?d(ecay)?|l2(_reg)?|decay")
_EPOCHS = re.compile(r"((n|num|max|total|train|num_train)_?)?epochs|(max|n|num)_epoch")
_METRIC = re.compile(
    r"(?<![\w/])(?P<split>(?:val(?:id(?:ation)?)?|test|eval|dev)[ _/-])?"
    r"(?:(?P<gain>acc(?:uracy)?|top1|m?iou|map|psnr|ssim|dice|f1|auc)|loss|error|fid|mse|mae)"
    r"(?=\s*[:=]\s*($|[{%])|\s*$|\s+[{%])",
    re.IGNORECASE,
)
_LOGGED_BY_LIBRARY = {
    "validation_data=": "val_loss",
    "validation_split=": "val_loss",
    "HfArgumentParser": "eval_loss",
}
_SPAN = 10
"""A rate or a weight is searched up to this factor from its default."""


@dataclass(frozen=True)
class Draft:
    text: str
    searched: list[str]
    required: list[str]
    """The arguments that have no default, which the user must fill in."""


def scaffold(script: Path, folder: Path) -> Draft:
    """Drafts a space to be saved in `folder`. The script is read, and never run."""
    try:
        source = ast.unparse(ast.parse((folder / script).read_bytes()))
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"Cannot read {script} as Python: {error}. Fix that first.") from None
    words = ["python", script.as_posix()]
    parser = read_parser(words, folder)
    settings = {flag.dest: flag for flag in reversed(parser.flags) if flag.form != "rest"}
    settings = dict(reversed(settings.items()))
    keys: dict[str, Any] = {"command": words}
    has_rate = any(_RATE.fullmatch(_plain(name)) for name in settings)
    if not has_rate and (found := next(_configs(parser, script, folder), None)):
        config, option = found
        leaves = ConfigFile(folder / config).leaves()
        settings = {name: Flag(options=(), dest=name, default=value) for name, value in leaves}
        if not parser.hydra:
            keys = {"command": words + option, "config": config.as_posix()}
    if not settings:
        raise InputError(
            f"No arguments and no config file were found in {script} or in the modules beside it. "
            "Write the space by hand: `raysearch init command` gives one to start from."
        )
    if "HfArgumentParser" in source and "learning_rate" in settings and "config" not in keys:
        words += ["--eval_strategy=epoch", "--save_strategy=epoch"]
    texts = [*parser.texts, *(f.default for f in settings.values() if isinstance(f.default, str))]
    texts += [name for sign, name in _LOGGED_BY_LIBRARY.items() if sign in source]
    has_weights = any(LOSS_WEIGHT.fullmatch(_plain(name)) for name in settings)
    return _draft(keys, settings, *_guess_metric(texts, has_weights))


def _configs(parser: Parser, script: Path, folder: Path) -> Iterator[tuple[Path, list[str]]]:
    """Yields each config file that the code names, with the words that would pass it."""
    texts = [text for text in parser.texts if re.fullmatch(r"[\w./-]{1,200}", text)]
    if parser.hydra:
        homes = [script.parent / text for text in ("", *texts)]
        for home in (home for home in homes if (folder / home).is_dir()):
            files = (home / f"{text.removesuffix('.yaml')}.yaml" for text in texts)
            yield from ((file, []) for file in files if (folder / file).is_file())
        return
    options = {f.default: f.options for f in parser.flags if isinstance(f.default, str)}
    named = [f.options for f in parser.flags if re.search("config|cfg", f.dest) and f.options]
    usual = [f"config{suffix}" for suffix in SUFFIXES] if named else []
    for text in (*options, *texts, *usual):
        if text.endswith(SUFFIXES) and os.path.isfile(folder / text):  # noqa: PTH113
            spellings = options.get(text) or (named[0] if named else ())
            yield Path(text), [max(spellings, key=len), "${config}"] if spellings else []


def _draft(keys: dict[str, Any], settings: dict[str, Flag], metric: str, mode: str) -> Draft:
    lines = [_line(key, value) for key, value in keys.items()]
    lines += [f"{_line('metric', metric)}    # a guess: `raysearch check` shows what it reads"]
    lines += [_line("mode", mode)]
    params, optional, weights, others, searched, required = [], [], [], [], [], []
    steps = None
    for name, flag in settings.items():
        plain, default = _plain(name), flag.default
        if flag.required and default in (MISSING, None) and not _range(plain, flag):
            required.append(name)
            params.append(f"{_line(name, None)}    # required: fill it in")
        elif _EPOCHS.fullmatch(plain) and type(default) is int and default > 0 and not steps:
            steps = default
            params.append(_line(name, "${steps}"))
        elif re.fullmatch(r"(manual_?|random_)?seed", plain) and flag.form == "value":
            params.append(_line(name, "${seed}"))
        elif may_be_loss(metric, mode) and may_be_in_a_loss(name) and _range(plain, flag):
            weights.append(f"# {_line(name, _range(plain, flag))}")
        elif distribution := _range(plain, flag):
            searched.append(name)
            params.append(_line(name, distribution))
        elif distribution := _optional_range(plain, flag):
            optional.append(f"# {_line(name, distribution)}")
        else:
            others.append(name)
    if steps:
        lines.append(f"steps: {steps}    # reports in a full trial, if it makes one an epoch")
    else:
        lines.append("# steps: 10    # its reports in a full trial; this turns early stopping on")
    if weights:
        params += [
            f"# {metric} may hold these weights, and then the least would win. To search them,",
            "# name a metric without them, or score the saved model by a command in `evaluate`:",
            *weights,
        ]
    if optional:
        params += ["# Each of these can be searched too, at the cost of more trials:", *optional]
    if others:
        left = f"The others keep their defaults: {', '.join(others)}"
        params += [f"# {line}" for line in textwrap.wrap(left, 94, max_lines=4, placeholder=" ...")]
    lines += ["params:", *(f"  {line}" for line in params), ""]
    return Draft("\n".join(lines), searched, required)


def _range(name: str, flag: Flag) -> dict[str, Any] | None:
    """Gives the distribution of a learning rate, a weight decay or a loss weight."""
    default = flag.default
    if flag.form != "value" or flag.type not in ("", "float") or flag.choices:
        return None
    is_number = type(default) in (int, float)
    if is_number and default > 0:
        weight = LOSS_WEIGHT.fullmatch(name) and (flag.type or type(default) is float)
        if _RATE.fullmatch(name) or _WEIGHT_DECAY.fullmatch(name) or weight:
            bounds = [float(f"{default * factor:.3g}") for factor in (1 / _SPAN, _SPAN)]
            # A `decay` near 1 is that of an average or of the rate, and no penalty.
            return None if "decay" in name and default > 0.5 else _drawn("loguniform", bounds, flag)
    elif default == 0 and is_number and _WEIGHT_DECAY.fullmatch(name):
        return {"loguniform": [1e-6, 1e-2], "or": default, "default": default}
    elif (flag.required or default is MISSING) and name in ("lr", "learning_rate"):
        return {"loguniform": [1e-5, 1e-1]}
    return None


def _optional_range(name: str, flag: Flag) -> dict[str, Any] | None:
    default = flag.default
    if default in (MISSING, None) or flag.form != "value":
        return None
    if len(flag.choices) > 1:
        return _drawn("choice", list(flag.choices), flag)
    if type(default) is int and default > 1 and re.fullmatch(r"(train_)?batch(_?size)?|bs", name):
        return _drawn("choice", [default // 2, default, default * 2], flag)
    if type(default) in (int, float) and 0 <= default < 1:
        if name == "momentum":
            return _drawn("uniform", [0.5, 0.99], flag)
        if re.fullmatch(r"drop(out|_path)?(_rate)?|(label_)?smoothing", name):
            return _drawn("uniform", [0, 0.2 if "smooth" in name else 0.5], flag)
    return None


def _drawn(kind: str, values: list[Any], flag: Flag) -> dict[str, Any]:
    return {kind: values, "default": flag.default}


def _guess_metric(texts: list[str], has_weights: bool) -> tuple[str, str]:
    """Guesses a name and its mode: a held-out score before others, an accuracy before a loss.

    If the script `has_weights` in its loss, an error comes before a loss too.
    """
    found = [match for text in texts for match in _METRIC.finditer(text)]
    # The last word of a sentence, as in a flag's help, is no label.
    found = [m for m in found if m.start() == 0 or m.end() < len(m.string) or "_" in m[0]]
    if not found:
        return "loss", "min"
    best = max(
        found,
        key=lambda match: (
            bool(match["split"]),
            bool(match["gain"]),
            is_score(match[0]) and has_weights,
        ),
    )
    return best[0], "max" if best["gain"] else "min"


def _plain(name: str) -> str:
    return name.rpartition(".")[2].lower().replace("-", "_")


def _line(key: str, value: Any) -> str:
    """Writes a key and its value on one line."""
    return to_yaml_line({key: value}).removeprefix("{").removesuffix("}")
