"""Keeps a program on its own GPUs, though it chooses them by number as if it were alone."""

from __future__ import annotations

import os
from typing import Any

_VARIABLES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")


def within(asked: str, own: str) -> str:
    """Return the trial's own GPUs that stand for those which the program asked for.

    >>> within("0", "2,3"), within("1,0", "2,3"), within("3", "2,3"), within("0,1", "5")
    ('2', '3,2', '3', '5')
    >>> within("", "2"), within("-1", "2"), within("0", "")
    ('', '-1', '')
    """
    wanted, gpus = (
        [name.strip() for name in text.split(",") if name.strip()] for text in (asked, own)
    )
    if set(wanted) <= {*gpus, "-1"}:
        return asked
    numbers = [int(name) for name in wanted if name.isdigit()]
    if len(numbers) < len(wanted) or max(numbers) >= len(gpus):
        return ",".join(gpus[: len(wanted)])
    return ",".join(gpus[number] for number in numbers)


def keep_to(inherited: dict[str, str]) -> None:
    """Map what is assigned to the variables that list GPUs, by a launcher or later."""
    own = {name: inherited[name] for name in _VARIABLES if name in inherited}
    kind: Any = type(os.environ)
    assign = kind.__setitem__

    def assign_own(environment: Any, name: Any, value: Any) -> None:
        is_list = name in own and isinstance(value, str)
        assign(environment, name, within(value, own[name]) if is_list else value)

    if own:
        kind.__setitem__ = assign_own
    for name, gpus in own.items():
        os.environ[name] = os.environ.get(name, gpus)
