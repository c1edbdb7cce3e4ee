"""What `mlflow.pyfunc.load_model` makes of an export."""

from dataclasses import dataclass
from typing import Any

from .._trainable.trainable import Trainable
from .saved import load_model


@dataclass(frozen=True)
class _Model:
    """A trainable with the methods that MLflow expects of a model."""

    trainable: Trainable

    def predict(self, model_input: Any) -> Any:
        return self.trainable.infer(model_input)

    def get_raw_model(self) -> Trainable:
        return self.trainable


def _load_pyfunc(path: str) -> _Model:
    return _Model(load_model(path))
