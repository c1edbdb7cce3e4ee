"""Follows a program's `hydra.main`: what it returns, and why it fails."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from ..observer import Observer
from ..stream import number
from .imports import after_import
from .training import unless_it_fails

RETURNED = "returned"
"""The name of the metric that `main` returns. Several are `returned_0`, `returned_1` and so on."""

_SAMPLERS = ("tpe", "random", "cmaes", "nsgaii", "nsgaiii", "motpe", "grid", "gp", "qmc")


def observe_hydra(observer: Observer, on_config: Callable[[Any], None] | None = None) -> None:
    """`on_config` is called with the composed config, just before `main` is."""

    def patch(module: Any) -> None:
        for name in ("run", "multirun"):
            setattr(module.Hydra, name, _observed(getattr(module.Hydra, name), observer, on_config))

    after_import("hydra._internal.hydra", unless_it_fails(patch))
    after_import("hydra.core.plugins", unless_it_fails(_stand_in_for_sweeper))


def _observed(run: Any, observer: Observer, on_config: Callable[[Any], None] | None) -> Any:
    @functools.wraps(run)
    def observed(*args: Any, **options: Any) -> Any:
        call = inspect.signature(run).bind(*args, **options)
        task, has_begun = call.arguments["task_function"], []

        @functools.wraps(task)
        def main(config: Any) -> Any:
            has_begun.append(True)
            if on_config:
                on_config(config)
            result = task(config)
            observer.tell("returned", values=_metrics_in(result))
            return result

        if run.__name__ == "run":  # a launcher of several runs may pickle the function
            call.arguments["task_function"] = main
        try:
            return run(*call.args, **call.kwargs)
        except Exception as error:
            # Hydra catches it, so Python never tells of it.
            is_of_config = type(error).__module__ == "hydra.errors" and not has_begun
            observer.tell_raised(error, is_of_config)
            raise

    return observed


def _metrics_in(result: Any) -> dict[str, float]:
    if isinstance(result, Mapping):
        named = {str(name): value for name, value in result.items()}
    elif isinstance(result, (list, tuple)):
        named = {f"{RETURNED}_{index}": value for index, value in enumerate(result)}
    else:
        named = {RETURNED: result}
    numbers = {name: number(value) for name, value in named.items() if not isinstance(value, str)}
    return {name: value for name, value in numbers.items() if value is not None}


def _stand_in_for_sweeper(module: Any) -> None:
    """Let a config that selects the Optuna sweeper be composed where that is not installed.

    A trial is a single run, so no sweeper is ever made. The real plugin registers itself later,
    and so replaces these.
    """
    from importlib import import_module

    store = import_module("hydra.core.config_store").ConfigStore.instance()
    if "optuna.yaml" not in store.repo.get("hydra", {}).get("sweeper", {}):
        store.store(group="hydra/sweeper", name="optuna", node={"defaults": [{"sampler": "tpe"}]})
        for name in _SAMPLERS:
            store.store(group="hydra/sweeper/sampler", name=name, node={})
