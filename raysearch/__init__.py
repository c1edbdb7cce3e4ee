"""Tune the learning-rate policies and loss weights of vision models.

The names in `__all__` are the whole public interface; every module under the package is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._api import load, trainer, tune
    from ._csv import csv_text
    from ._errors import InputError, StudyError
    from ._files import data_files, read_text
    from ._kit.downloads import download
    from ._kit.fast_step import FastStep
    from ._kit.images import read_images
    from ._kit.loader import LoadReport, load_weights
    from ._kit.params import Params
    from ._kit.schedule import Schedule
    from ._kit.state_file import load_checkpoint
    from ._kit.trainable import Trainable
    from ._kit.user_code import call_data_function
    from ._kit.weights import locate_weights, read_weights
    from ._model.saved import load_model
    from ._own.calls import get_checkpoint, report
    from ._study.view import Study, Trial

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
    "FastStep": "_kit.fast_step",
    "InputError": "_errors",
    "LoadReport": "_kit.loader",
    "Params": "_kit.params",
    "Schedule": "_kit.schedule",
    "Study": "_study.view",
    "StudyError": "_errors",
    "Trainable": "_kit.trainable",
    "Trial": "_study.view",
    "call_data_function": "_kit.user_code",
    "csv_text": "_csv",
    "data_files": "_files",
    "download": "_kit.downloads",
    "get_checkpoint": "_own.calls",
    "load": "_api",
    "load_checkpoint": "_kit.state_file",
    "load_weights": "_kit.loader",
    "load_model": "_model.saved",
    "locate_weights": "_kit.weights",
    "read_images": "_kit.images",
    "read_text": "_files",
    "read_weights": "_kit.weights",
    "report": "_own.calls",
    "trainer": "_api",
    "tune": "_api",
    "_load_pyfunc": "_model.pyfunc",  # every export's MLmodel file names this
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'raysearch' has no attribute '{name}'")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
