"""Tune the learning-rate policies and loss weights of vision models.

The names in `__all__` are the whole public interface; every module under the package is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._api import load, trainer, tune
    from ._base.csv import csv_text
    from ._base.errors import InputError, StudyError
    from ._base.files import data_files, read_text
    from ._export.saved import load_model
    from ._study.view import Study, Trial
    from ._trainable.calls import get_checkpoint, report
    from ._trainable.downloads import download
    from ._trainable.fast_step import FastStep
    from ._trainable.images import read_images
    from ._trainable.loader import LoadReport, load_weights
    from ._trainable.params import Params
    from ._trainable.schedule import Schedule
    from ._trainable.state_file import load_checkpoint
    from ._trainable.trainable import Trainable
    from ._trainable.user_code import call_data_function
    from ._trainable.weights import locate_weights, read_weights

__all__ = [
    "FastStep",
    "InputError",
    "LoadReport",
    "Params",
    "Schedule",
    "Study",
    "StudyError",
    "Trainable",
    "Trial",
    "call_data_function",
    "csv_text",
    "data_files",
    "download",
    "get_checkpoint",
    "load",
    "load_checkpoint",
    "load_model",
    "load_weights",
    "locate_weights",
    "read_images",
    "read_text",
    "read_weights",
    "report",
    "trainer",
    "tune",
]

# Names load on first use, so that `raysearch --help` and a check of a file do not wait for torch.
_HOMES = {
    "FastStep": "_trainable.fast_step",
    "InputError": "_base.errors",
    "LoadReport": "_trainable.loader",
    "Params": "_trainable.params",
    "Schedule": "_trainable.schedule",
    "Study": "_study.view",
    "StudyError": "_base.errors",
    "Trainable": "_trainable.trainable",
    "Trial": "_study.view",
    "call_data_function": "_trainable.user_code",
    "csv_text": "_base.csv",
    "data_files": "_base.files",
    "download": "_trainable.downloads",
    "get_checkpoint": "_trainable.calls",
    "load": "_api",
    "load_checkpoint": "_trainable.state_file",
    "load_weights": "_trainable.loader",
    "load_model": "_export.saved",
    "locate_weights": "_trainable.weights",
    "read_images": "_trainable.images",
    "read_text": "_base.files",
    "read_weights": "_trainable.weights",
    "report": "_trainable.calls",
    "trainer": "_api",
    "tune": "_api",
    "_load_pyfunc": "_export.pyfunc",  # every export's MLmodel file names this
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'raysearch' has no attribute '{name}'")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
