"""Completes the search space of an Optuna objective from the study that its file sets up."""

from collections.abc import Iterator
from typing import Any

from ..._base.nested import MISSING
from ..._trainable.optuna_code.script import OptunaScript, argument
from ..._trainable.user_code import in_file
from ..objectives import MEASURED
from ..params.distributions import KINDS
from ..python_objects import written_in
from ..settings import Settings
from ..yaml.document import Document

_MODES = {"minimize": "min", "maximize": "max"}
_EXHAUSTIVE = "optuna.samplers:BruteForceSampler"
_REPLACED = {
    ("create_study", "sampler"): "search.sampler",
    ("create_study", "pruner"): "search.early_stopping",
    ("create_study", "storage"): "search.learn_from",
    ("optimize", "timeout"): "budget.time",
    ("optimize", "n_jobs"): "resources.max_concurrent",
    ("optimize", "callbacks"): "budget.target",
}
"""The arguments of Optuna's that are not used, each with the key that comes nearest."""


def value_name(index: int, count: int) -> str:
    """Name one of the values that an objective returns, as Optuna's tables do."""
    return "value" if count == 1 else f"values_{index}"


def complete_objective(document: Document) -> Iterator[str]:
    """Fill in what the space leaves to the objective's file, and yield notices."""
    settings, data = Settings.model_validate(document.data), document.data
    place = in_file(settings.trainable)
    assert place
    script = OptunaScript.read(written_in(place[0]))
    _set_objectives(document, settings, script)
    data["params"] = dict(_by_name(data.get("params") or {}))
    search = data["search"] = dict(data.get("search") or {})
    if settings.search.restores_best:
        raise document.error(
            ("search", "score"), "an objective's score is the value that it returns. Remove this."
        )
    if settings.search.forkable or settings.recipe:
        raise document.error(
            ("recipe",) if settings.recipe else ("search", "forkable"),
            "an Optuna objective cannot resume, so its values cannot change. Remove this.",
        )
    search["score"] = "last"  # the returned value takes the last report's place
    search.setdefault("early_stopping", True)
    if settings.search.sampler_name == "grid":
        search["sampler"] = _EXHAUSTIVE
    if script:
        _take_trials(data, settings, script, place[1])
        yield from _name_the_unused(script)


def _set_objectives(document: Document, settings: Settings, script: OptunaScript | None) -> None:
    if isinstance(settings.metric, dict) or settings.metric in MEASURED:
        return
    modes = _modes(script) if script else None
    if not (modes or settings.mode):
        raise document.error(
            ("trainable",),
            "say whether the objective's value is to be low or high: add `mode: min` or "
            "`mode: max`. For several values, name each in turn, as `metric: {accuracy: max, "
            "latency: min}`. Its file has no create_study that spells out one direction.",
        )
    modes = [settings.mode, *(modes or [])[1:]] if settings.mode else modes or []
    names = [value_name(index, len(modes)) for index in range(len(modes))]
    for call in script.calls("set_metric_names") if script else ():
        given = script.value_of(argument(call, "metric_names", 0)) if script else None
        names = (
            [*map(str, given)] if isinstance(given, list) and len(given) == len(modes) else names
        )
    names[0] = settings.metric or names[0]
    document.data["metric"] = dict(zip(names, modes, strict=True)) if modes[1:] else names[0]
    document.data["mode"] = modes[0]


def _modes(script: OptunaScript) -> list[str] | None:
    """Return the directions on which all calls of `create_study` agree."""
    found = []
    for call in script.calls("create_study"):
        nodes = [node for key in ("direction", "directions") if (node := argument(call, key))]
        values = [value for value in map(script.value_of, nodes) if value is not None]
        given = values[0] if values else "minimize"  # Optuna's default
        found.append([_MODES.get(str(d), "") for d in (given if type(given) is list else [given])])
    agree = found and all(modes == found[0] for modes in found)
    return found[0] if agree and all(found[0]) else None


def _by_name(block: dict[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """An objective's names are flat, though they may hold dots."""
    for key, value in block.items():
        if isinstance(value, dict) and value.keys().isdisjoint(KINDS):
            yield from _by_name(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _take_trials(data: dict[str, Any], settings: Settings, script: OptunaScript, name: str) -> None:
    """Take `n_trials` for a missing budget, and enqueued trials for a missing `try_first`."""
    budget, call = settings.budget, script.optimizing(name)
    count = script.value_of(argument(call, "n_trials", 1)) if call else MISSING
    if type(count) is int and count > 0 and not (budget.trials or budget.trainings or budget.time):
        data["budget"] = {**(data.get("budget") or {}), "trials": count}
    given = [script.value_of(argument(call, "params", 0)) for call in script.calls("enqueue_trial")]
    if points := [point for point in given if isinstance(point, dict)]:
        data["search"].setdefault("try_first", points[: (data.get("budget") or {}).get("trials")])


def _name_the_unused(script: OptunaScript) -> Iterator[str]:
    unused = [
        f"{keyword} (see {key})"
        for (function, keyword), key in _REPLACED.items()
        if any(keyword == each.arg for call in script.calls(function) for each in call.keywords)
    ]
    enqueued = [argument(call, "params", 0) for call in script.calls("enqueue_trial")]
    if any(script.value_of(point) is MISSING for point in enqueued):
        unused.append("enqueued trials that it computes (see search.try_first)")
    if unused:
        yield f"The study in {script.file.name} is not run. Not used: {', '.join(unused)}."
