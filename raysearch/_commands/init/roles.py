"""Says what a script's settings are for: which to search, and how long a training is."""

import re
from dataclasses import dataclass
from typing import Any

from ..._hook.patches.hydra_main import RETURNED
from ..._space.loss_weights import LOSS_WEIGHT
from . import names
from .code import Code
from .metric import Metric
from .settings import Setting, is_applied, is_rate, reaches_optimizer
from .survey import Survey

Distribution = dict[str, Any]

_SPAN = 10
"""A rate or a weight is searched up to this factor from its default."""
_ANY_RATE, _ANY_DECAY = [1e-5, 1e-1], [1e-6, 1e-2]


@dataclass(frozen=True)
class Length:
    """The reports in a full training."""

    steps: int
    why: str
    follows: Setting | None = None
    """The setting that can be given `${steps}`."""


def find_rates(settings: list[Setting], survey: Survey) -> dict[Setting, Distribution]:
    """A rate is known by its name or, failing that, by the optimiser's following it."""
    if rates := [setting for setting in settings if is_rate(setting, survey)]:
        return {rate: _around(rate.value) for rate in rates}
    applied = [each["lr"] for each in survey.answer.optimizers if each.get("lr")]
    for setting in settings:
        if setting.value is None and names.last_part(setting.name) in ("lr", "learning_rate"):
            return {setting: _around(applied[0]) if applied else {"loguniform": _ANY_RATE}}
    alike = (s for s in settings if s.is_number and s.value and is_applied(s.value, "lr", survey))
    passed = (s for s in alike if type(s.value) is float and (s.flag or survey.parser.hydra))
    rate = next((s for s in passed if reaches_optimizer({"lr": s}, survey)), None)
    return {rate: _around(rate.value)} if rate else {}


def find_decays(settings: list[Setting], survey: Survey) -> dict[Setting, Distribution]:
    """A `decay` may be that of an average or of the rate, so it needs the optimiser's word."""
    found = {}
    for setting in (s for s in settings if s.is_number):
        name, value = names.last_part(setting.name), setting.value
        if name == "decay" and not (value and is_applied(value, "weight_decay", survey)):
            continue
        if names.WEIGHT_DECAY.fullmatch(name) and 0 <= value <= 1:
            none = {"loguniform": _ANY_DECAY, "or": value, "default": value}
            found[setting] = _around(value) if value else none
    return found


def find_weights(settings: list[Setting]) -> dict[Setting, Distribution]:
    """A whole number with such a name, as `img_w` has, is a size."""
    return {
        setting: _around(setting.value)
        for setting in settings
        if setting.is_number and setting.value > 0
        if LOSS_WEIGHT.fullmatch(names.last_part(setting.name))
        if type(setting.value) is float or (setting.flag and setting.flag.type == "float")
    }


def optional_range(setting: Setting) -> Distribution | None:
    """Gives a distribution for a setting that is worth a search only with a larger budget."""
    name, value = names.last_part(setting.name), setting.value
    choices = setting.flag.choices if setting.flag else ()
    if value in choices and re.fullmatch(r"opt(im(izer)?)?|(lr_)?sched\w*", name):
        return {"choice": list(choices), "default": value} if len(choices) > 1 else None
    if not setting.is_number:
        return None
    if type(value) is int and value > 1 and re.fullmatch(r"(train_)?batch(_?size)?|bs", name):
        return {"choice": [value // 2, value, value * 2], "default": value}
    if 0 <= value < 1 and name == "momentum":
        return {"uniform": [0.5, 0.99], "default": value}
    if 0 <= value < 1 and re.fullmatch(r"drop(out|_path)?(_rate)?|(label_)?smoothing", name):
        return {"uniform": [0, 0.2 if "smooth" in name else 0.5], "default": value}
    return None


def find_length(settings: list[Setting], metric: Metric | None, code: Code) -> Length | None:
    """Returns None unless the count of reports can be told from the settings."""
    if metric and metric.name == RETURNED:
        return None
    counts = [s for s in settings if s.is_number and s.value >= 1 and s.value % 1 == 0]

    def named(pattern: re.Pattern[str]) -> list[Setting]:
        return [s for s in counts if pattern.fullmatch(names.last_part(s.name))]

    in_loop = [s for s in counts if s.name.rpartition(".")[2] in code.names_in_outer_loop()]
    in_loop = [s for s in in_loop if s.value > 1 or s in named(names.EPOCHS)]  # not its start
    epochs = [*(s for s in named(names.EPOCHS) if s in in_loop), *named(names.EPOCHS), *in_loop]
    text, every = metric and metric.text, named(names.VALIDATION_INTERVAL)[:1]
    if not epochs:
        updates = named(names.UPDATES)
        return _divided(updates[:1], every[0]) if updates and every else None
    if text and (code.is_among_batches(text) or code.is_after_training(text)):
        return None
    parts = [epochs[0], *(s for s in counts if s.name == f"{epochs[0].name}_decay")]
    if every and every[0].value > 1:
        return _divided(parts, every[0])
    if len(parts) > 1 or parts[0].is_fixed:
        return Length(int(sum(s.value for s in parts)), " + ".join(s.name for s in parts))
    return Length(int(parts[0].value), "", parts[0])


def _divided(parts: list[Setting], every: Setting) -> Length | None:
    steps = int(sum(part.value for part in parts) // every.value)
    return Length(steps, f"{' + '.join(p.name for p in parts)} / {every.name}") if steps else None


def find_resume(settings: list[Setting]) -> Setting | None:
    """Finds the setting that continues a run. One that is set names a file of the user's."""
    for setting in settings:
        flag = setting.flag
        takes_path = not flag or (flag.form == "value" and flag.type in ("", "str", "Path"))
        is_switch = bool(flag and flag.form == "switch" and flag.const is True)
        is_unset = setting.value in (None, "") or bool(flag and setting.value is False)
        fits = is_unset and (is_switch or (takes_path and not (flag and flag.choices)))
        if fits and names.RESUME.fullmatch(names.last_part(setting.name)):
            return setting
    return None


def _around(default: float) -> Distribution:
    bounds = [float(f"{default * factor:.3g}") for factor in (1 / _SPAN, _SPAN)]
    return {"loguniform": bounds, "default": default}
