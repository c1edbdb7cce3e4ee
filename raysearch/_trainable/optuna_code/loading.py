"""Runs a script up to where its own Optuna study would begin, and keeps it from its storage."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType, ModuleType
from typing import Any, NamedTuple
from unittest import mock

from .script import OptunaScript


class Reached(NamedTuple):
    """What the script was about to optimise."""

    study: Any
    objective: Callable[..., Any] | None


class _StudyBegins(BaseException):
    """Ends the script, past any `except Exception`."""


def run_to_its_study(script: OptunaScript, module: ModuleType, name: str) -> Reached | None:
    """Fill the module, as far as `name` needs. Return None if no study would have begun by then."""
    call, reached = script.optimizing(name), list[Reached]()
    lines = range(call.lineno, (call.end_lineno or call.lineno) + 1) if call else range(0)

    def optimize(study: Any, func: Any, *_: Any, **__: Any) -> None:
        caller: FrameType = sys._getframe(1)
        if caller.f_globals is vars(module) and caller.f_lineno in lines:
            stop(study, func)
        if not call and name in vars(module):
            stop(study)

    def stop(study: Any, objective: Any = None) -> None:
        reached.append(Reached(study, objective))
        raise _StudyBegins

    code = script.compiled(script.needs_main_block(name))
    try:
        with (
            without_storage(optimize),
            mock.patch("optuna.Study.ask", lambda study, *_, **__: stop(study)),
            mock.patch.object(sys, "argv", [str(script.file)]),
        ):
            exec(code, vars(module))
    except BaseException:
        if not reached:  # after that, a `finally` may well fail for want of results
            raise
    return reached[0] if reached else None


@contextmanager
def without_storage(optimize: Callable[..., None] = lambda *_, **__: None) -> Iterator[None]:
    """Within the block every study lives in memory, and `optimize` replaces the real method."""
    import optuna
    from optuna import storages
    from optuna.storages import journal

    class Scratch(storages.InMemoryStorage):
        def get_study_id_from_name(self, study_name: str) -> int:
            """Any study that the script loads or deletes is there."""
            try:
                return super().get_study_id_from_name(study_name)
            except KeyError:
                return self.create_new_study([optuna.study.StudyDirection.MINIMIZE], study_name)

    scratch = Scratch()
    connecting = [storages.RDBStorage, storages.JournalStorage, storages.GrpcStorageProxy]
    connecting += [journal.JournalFileBackend, journal.JournalRedisBackend]
    with ExitStack() as stack:
        stack.callback(optuna.logging.set_verbosity, optuna.logging.get_verbosity())
        optuna.logging.set_verbosity(optuna.logging.WARNING)  # it announces each new study
        stack.enter_context(mock.patch.object(storages, "get_storage", lambda given: scratch))
        stack.enter_context(mock.patch.object(optuna.Study, "optimize", optimize))
        for kind in connecting:
            stack.enter_context(mock.patch.object(kind, "__init__", lambda *_, **__: None))
        yield
