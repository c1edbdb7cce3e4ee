"""Serves an unchanged Ray Train loop: its reports and checkpoints become the trial's.

`TrainFnUtils` is private to Ray Train, which is one reason why Ray's version is bounded.
"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ray.train
import torch
import torch.distributed as dist
from ray.train.v2._internal.execution import train_fn_utils

from .._base.folders import FOLDER, pack_folder, unpack_folder

if TYPE_CHECKING:
    from .._worker.function import Function


class _Served(train_fn_utils.DistributedTrainFnUtils):
    def __init__(self, trial: "Function") -> None:
        self._trial = trial

    def report(self, metrics: dict[str, Any], checkpoint: Any = None, **how_to_upload: Any) -> None:
        state = None
        if checkpoint is not None:
            with checkpoint.as_directory() as folder:
                files = pack_folder(Path(folder))
            state = {FOLDER: {name: _as_tensor(content) for name, content in files.items()}}
        self._trial.report(metrics, state)

    def get_checkpoint(self) -> Any:
        self._join_group()
        if (state := self._trial.get_checkpoint()) is None:
            return None
        if not (isinstance(state, dict) and FOLDER in state):
            raise TypeError("raysearch.report saved this: read it with raysearch.get_checkpoint().")
        folder = self._trial.cleanup.enter_context(tempfile.TemporaryDirectory())
        unpack_folder(state[FOLDER], Path(folder))
        return ray.train.Checkpoint.from_directory(folder)

    def get_context(self) -> Any:
        self._join_group()
        return super().get_context()

    def get_dataset_shard(self, dataset_info: Any) -> Any:
        raise LookupError("A study has no Ray data sets. Load the data inside the function.")

    def _join_group(self) -> None:
        """Such a loop may count on a process group. One of a single rank needs no rendezvous."""
        if not dist.is_initialized():
            backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
            dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
            self._trial.cleanup.callback(_leave_group)


def _leave_group() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()


@contextmanager
def serving_ray_train(trial: "Function") -> Iterator[None]:
    before = train_fn_utils._train_fn_utils
    train_fn_utils.set_train_fn_utils(_Served(trial))
    try:
        yield
    finally:
        train_fn_utils.set_train_fn_utils(before)


def _as_tensor(content: bytes) -> torch.Tensor:
    if not content:
        return torch.empty(0, dtype=torch.uint8)
    return torch.frombuffer(bytearray(content), dtype=torch.uint8)
