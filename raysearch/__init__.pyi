# The public names. `__init__.py` reads this file, and imports each name when it is first used.
from ._api import load as load
from ._api import trainer as trainer
from ._api import tune as tune
from ._base.csv import csv_text as csv_text
from ._base.errors import InputError as InputError
from ._base.errors import StudyError as StudyError
from ._base.files import data_files as data_files
from ._base.files import read_text as read_text
from ._export.pyfunc import _load_pyfunc as _load_pyfunc  # every export's MLmodel file names this
from ._export.saved import load_model as load_model
from ._search.schedulers.pruner import Curve as Curve
from ._search.schedulers.pruner import Pruner as Pruner
from ._study.results.public import Study as Study
from ._study.results.study import Trial as Trial
from ._trainable.callbacks import huggingface_callback as huggingface_callback
from ._trainable.callbacks import lightning_callback as lightning_callback
from ._trainable.calls import cache as cache
from ._trainable.calls import get_checkpoint as get_checkpoint
from ._trainable.calls import report as report
from ._trainable.fast.fast_step import FastStep as FastStep
from ._trainable.params import Params as Params
from ._trainable.readers.downloads import download as download
from ._trainable.readers.images import image_bits as image_bits
from ._trainable.readers.images import read_images as read_images
from ._trainable.readers.loader import LoadReport as LoadReport
from ._trainable.readers.loader import load_weights as load_weights
from ._trainable.readers.state_file import load_checkpoint as load_checkpoint
from ._trainable.readers.weights import locate_weights as locate_weights
from ._trainable.readers.weights import read_weights as read_weights
from ._trainable.schedule import Schedule as Schedule
from ._trainable.trainable import Trainable as Trainable
from ._trainable.user_code import call_data_function as call_data_function
from ._worker.classes.contract import check_trainable as check_trainable

__version__: str
