"""Sets the hook up in a program's process, and serves the calls that a program makes itself."""

from __future__ import annotations

import atexit
import functools
import os
import sys
from collections.abc import Mapping
from importlib.machinery import ModuleSpec
from typing import Any

from . import observer
from .optimizers import new_values, suspension
from .patches import devices
from .patches.hydra_main import observe_hydra
from .patches.imports import import_editables_from, offer_stand_in
from .patches.loggers import observe_loggers
from .patches.printing import observe_printing
from .patches.training import observe_libraries


def start(folder: str) -> None:
    """Observe this process for the trial whose hook folder this is."""
    watching = observer.Observer(folder)
    watching.stream.tell("started")
    watching.at_first_update.append(lambda: _begin_training(watching))
    observer.active = watching
    atexit.register(watching.finish)
    import_editables_from(watching.given["watched"][0], watching.given["folder"]["home"])
    observe_libraries()
    if os.environ.get(suspension.NOTES):
        suspension.suspend_updates()
    observe_loggers()
    if "question" in watching.given:
        from .asking.question import Question

        question = Question(watching, watching.given["question"])
        question.begin()
        observe_hydra(watching, question.composed)
    else:
        observe_hydra(watching)
    new_values.keep(watching.given.get("changed"))
    devices.keep_to(watching.given["inherited"])
    offer_stand_in("raysearch", lambda is_installed: None if is_installed else _ReportOnly.spec())


def _begin_training(watching: observer.Observer) -> None:
    observe_printing(watching)
    forks = sys.modules.get("multiprocessing.util")
    if forks and sys.modules["multiprocessing"].current_process().name != "MainProcess":
        forks.Finalize(None, watching.finish, exitpriority=0)  # it may end without `atexit`


def report(metrics: Mapping[str, Any], checkpoint: Any = None) -> None:
    """Serve `raysearch.report`."""
    if not isinstance(metrics, Mapping):
        raise TypeError('report() takes a dict, as in {"loss": 0.3}.')
    path = observer.absolute(checkpoint)
    if path and not os.path.exists(path):
        raise FileNotFoundError(f"There is no checkpoint at {path}. Save it before the report.")
    if observer.active and observer.active.is_first_rank:
        observer.active.report(metrics=dict(metrics), checkpoint=path)


def set_trace() -> None:
    """Serve `breakpoint()` under `raysearch check`, which sends what is typed through a pipe."""
    import pdb

    pdb.Pdb(stdin=_typed(), stdout=sys.stdout).set_trace(sys._getframe(1))


@functools.lru_cache(maxsize=None)
def _typed() -> Any:
    return open(os.environ["RAYSEARCH_TYPED"])


class _ReportOnly:
    """Loads a `raysearch` that has only `report`, in an environment where ours is not installed."""

    @classmethod
    def spec(cls) -> ModuleSpec:
        return ModuleSpec("raysearch", cls())  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        module.report = report
