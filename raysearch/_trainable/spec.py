"""What stands for a function or a program wherever a trainable's class is asked for."""

from collections.abc import Mapping
from typing import Any

from pydantic import ConfigDict

from .params import Params as _Params
from .schedule import Schedule
from .trainable import Trainable


class OwnLoop(Trainable):
    """The spec of a function or a program, which takes any parameter and has no known defaults."""

    class Params(_Params):
        model_config = ConfigDict(extra="allow")


class OptunaObjective(OwnLoop):
    """The spec of a function that takes an Optuna trial, and declares its parameters as it runs."""

    class Params(OwnLoop.Params):
        pass


class _Scheduled(OwnLoop.Params):
    """The parameters of a function or a program that has our `schedule` block."""

    schedule: Schedule


def has_schedule(params: Mapping[str, Any]) -> bool:
    """Whether `schedule` is our block. One with no `base_lr` is a parameter of the user's own."""
    return isinstance(block := params.get("schedule"), dict) and "base_lr" in block


def spec_for(params: Mapping[str, Any]) -> type[OwnLoop]:
    class Spec(OwnLoop):
        Params = _Scheduled if has_schedule(params) else OwnLoop.Params  # type: ignore[assignment]
        scored_on = () if isinstance(params.get("data", {}), dict) else ("data",)

    return Spec
