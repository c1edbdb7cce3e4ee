"""Reads what a space optimises, and checks the metrics that it names."""

from .._base.errors import InputError, suggest
from .._trainable.trainable import Trainable
from .settings import Settings
from .yaml.document import Document

SECONDS_PER_STEP = "seconds_per_step"
PEAK_MEMORY, PEAK_GPU_MEMORY = "peak_memory_mb", "peak_gpu_memory_mb"
MEASURED = (SECONDS_PER_STEP, PEAK_MEMORY, PEAK_GPU_MEMORY)
"""The metrics that the worker measures. The last is there where its own process uses a GPU."""


def read_metric(document: Document, settings: Settings, spec: type[Trainable]) -> tuple[str, str]:
    """Returns the name and the mode of the first objective."""
    objectives = settings.metric if isinstance(settings.metric, dict) else {}
    metric = settings.metric if isinstance(settings.metric, str) else next(iter(objectives), "")
    metric = metric or spec.metric
    known = {**spec.metrics, spec.metric: spec.mode, **dict.fromkeys(MEASURED, "min")}
    named = {("metric",): metric} | {("metric", name): name for name in objectives}
    named |= {("constraints", name): name for name in settings.constraints or ()}
    for keys, name in named.items():
        if name not in known and spec.metrics:
            raise document.error(keys, f"there is no metric '{name}'. {suggest(name, known)}")
    if objectives and settings.mode not in (None, objectives[metric]):
        raise document.error(
            ("mode",), f"`metric` says {metric}: {objectives[metric]}, and this differs. Remove it."
        )
    mode = objectives.get(metric) or settings.mode or known.get(metric)
    if mode is None:
        raise document.error(
            ("metric",),
            f"say whether a lower or a higher {metric} is better: add `mode: min` or `mode: max`.",
        )
    if mode not in ("min", "max"):
        raise InputError(f"{spec.__name__}.mode must be 'min' or 'max', but is '{mode}'.")
    return metric, mode
