"""Serves unchanged Ray Train and Ray Tune code: its reports and checkpoints become the trial's.

Ray's public functions are replaced while the trial runs, if and when its code imports them.
"""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, Protocol

from ..._trainable import calls
from ..workdir.working_folder import WorkingFolder
from .modules import when_imported


class RunningFunction(Protocol):
    """What Ray's calls need to know of the trial that makes them."""

    name: str
    folder: WorkingFolder
    cleanup: ExitStack


@contextmanager
def serving_ray_calls(trial: RunningFunction) -> Iterator[None]:
    with ExitStack() as stack:

        def serve(module: ModuleType, others: Mapping[str, Callable[..., Any]]) -> None:
            common = {"report": _report, "get_checkpoint": partial(_get_checkpoint, module)}
            for name, ours in {**common, **others}.items():
                rays = getattr(module, name)
                # A pickled function finds what it imported in the module that defines it.
                for home in (module, sys.modules[rays.__module__]):
                    if getattr(home, name, None) is rays:
                        stack.callback(setattr, home, name, rays)
                        setattr(home, name, ours)

        def serve_train(train: ModuleType) -> None:
            context = partial(_train_context, trial, train.get_context)
            serve(train, {"get_context": context, "get_dataset_shard": _no_dataset_shard})

        def serve_tune(tune: ModuleType) -> None:
            serve(tune, {"get_context": partial(_tune_context, trial)})

        stack.enter_context(when_imported("ray.train", serve_train))
        stack.enter_context(when_imported("ray.tune", serve_tune))
        yield


def _report(metrics: Mapping[str, Any], checkpoint: Any = None, **how_to_upload: Any) -> None:
    if checkpoint is None:
        calls.report(metrics)
        return
    with checkpoint.as_directory() as folder:
        calls.report(metrics, Path(folder))


def _get_checkpoint(module: ModuleType) -> Any:
    if (folder := calls.get_checkpoint()) is None:
        return None
    if not isinstance(folder, Path):
        raise TypeError("raysearch.report saved this: read it with raysearch.get_checkpoint().")
    return module.Checkpoint.from_directory(folder if folder.is_dir() else folder.parent)


def _no_dataset_shard(*names: Any, **options: Any) -> None:
    raise LookupError("A study has no Ray data sets. Load the data inside the function.")


def _tune_context(trial: RunningFunction) -> SimpleNamespace:
    return _answers(trial_name=trial.name, trial_id=trial.name, trial_dir=str(trial.folder.files))


def _train_context(trial: RunningFunction, of_ray: Callable[[], Any]) -> Any:
    """Returns Ray's own context or, outside a Ray Train worker, that of a single rank."""
    _join_process_group(trial)
    try:
        (context := of_ray()).get_world_size()
    except RuntimeError:
        ranks = {"world_rank": 0, "local_rank": 0, "node_rank": 0}
        return _answers(**ranks, world_size=1, local_world_size=1)
    return context


def _answers(**values: Any) -> SimpleNamespace:
    values["experiment_name"] = "raysearch"
    return SimpleNamespace(**{f"get_{name}": lambda v=v: v for name, v in values.items()})


def _join_process_group(trial: RunningFunction) -> None:
    """Such a loop may count on a process group. One of a single rank needs no rendezvous."""
    torch = sys.modules.get("torch")
    if torch and not torch.distributed.is_initialized():
        dist = torch.distributed
        backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
        dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
        trial.cleanup.callback(_leave_process_group, dist)


def _leave_process_group(dist: ModuleType) -> None:
    if dist.is_initialized():
        dist.destroy_process_group()
