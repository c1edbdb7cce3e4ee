"""Reads a value in Hydra's override grammar, such as `interval(0, 1)`, as a distribution."""

import re
from typing import Any

from ..yaml.document import scalar

_CALL = re.compile(r"(\w+)\s*\((.*)\)", re.DOTALL)
_TOKEN = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|\\.|.""", re.DOTALL)
_NAMED = re.compile(r"(\w+)\s*=(.*)", re.DOTALL)
_CASTS: dict[str, Any] = {"int": int, "float": float, "str": str}


def read_sweep_value(text: str) -> Any:
    """Returns a distribution or a fixed value, with the meaning that the Optuna sweeper gives it.

    Raises `ValueError`, whose message says what would work.
    """
    if len(items := _split(text)) > 1:
        return {"choice": [_element(item) for item in items]}
    if not (call := _CALL.fullmatch(text.strip())):
        return _element(text)
    name, arguments = call[1], _split(call[2])
    named = {found[1]: found[2] for found in map(_NAMED.fullmatch, arguments) if found}
    plain = [argument for argument in arguments if not _NAMED.fullmatch(argument)]
    if name == "choice":
        return {"choice": [_element(item) for item in plain]}
    if name == "interval":
        return {"uniform": [float(end) for end in _numbers(plain, named, "start", "end")]}
    if name == "range":
        start = ["0"] * (len(plain) + len(named) == 1)
        step = [] if len(plain) > 2 or "step" in named else ["1"]
        return stepped(*_numbers([*start, *plain, *step], named, "start", "stop", "step"))
    if name == "tag" and (plain or "sweep" in named):
        values = [*plain, *named.values()]
        tags, sweep = values[:-1], values[-1]
        return _on_log_scale(read_sweep_value(sweep), "log" in map(_element, tags))
    if name in ("sort", "shuffle") and plain:
        return read_sweep_value(",".join(plain))
    if name in _CASTS and plain:
        return _cast(read_sweep_value(",".join(plain)), _CASTS[name])
    raise ValueError(f"{name}() cannot be read. Use interval, range, choice or tag")


def stepped(low: float, high: float, step: float) -> dict[str, Any]:
    """Optuna counts from `low`, and includes `high`, which Hydra's other sweepers leave out."""
    if step <= 0 or high < low:
        raise ValueError("a range must rise. Write it as range(1, 10, 3)")
    count = int((high - low) / step + 1e-9)
    if step == 1 and all(type(each) is int for each in (low, high, step)):
        return {"randint": [low, high]}
    return {"quniform": [low, round(low + count * step, 12), step]}


def _on_log_scale(sweep: Any, is_log: bool) -> Any:
    kinds = {"uniform": "loguniform", "randint": "lograndint"} if is_log else {}
    return {kinds.get(k, k): v for k, v in sweep.items()} if isinstance(sweep, dict) else sweep


def _cast(sweep: Any, cast: Any) -> Any:
    if not isinstance(sweep, dict):
        return cast(sweep)
    kinds = {"uniform": "randint", "loguniform": "lograndint"} if cast is int else {}
    return {kinds.get(kind, kind): [*map(cast, values)] for kind, values in sweep.items()}


def _numbers(plain: list[str], named: dict[str, str], *names: str) -> list[Any]:
    given = dict(zip((name for name in names if name not in named), plain, strict=False)) | named
    numbers = [_element(given.get(name, "")) for name in names]
    if len(plain) + len(named) != len(names) or any(type(n) not in (int, float) for n in numbers):
        raise ValueError(f"needs a number for each of {', '.join(names)}")
    return numbers


def _element(text: str) -> Any:
    text = text.strip()
    if text[:1] in ("'", '"') and text.endswith(text[0]) and len(text) > 1:
        return text[1:-1].replace(f"\\{text[0]}", text[0])
    if text.startswith("[") and text.endswith("]"):
        return [_element(item) for item in _split(text[1:-1])]
    if text.startswith("{"):
        raise ValueError("a dict cannot be a value. Give each of its keys a line of its own")
    return scalar(re.sub(r"\\(.)", r"\1", text))


def _split(text: str) -> list[str]:
    """Splits at the commas that lie outside brackets and quotes."""
    items, depth = [""], 0
    for token in _TOKEN.findall(text):
        depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
        if token == "," and not depth:
            items.append("")
        else:
            items[-1] += token
    if depth:
        raise ValueError("a bracket is not closed. Close it")
    return [item.strip() for item in items if item.strip()]
