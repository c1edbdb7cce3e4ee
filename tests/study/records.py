"""Made-up records, for testing the views without training."""

import random

from raysearch._search.state import TrialState
from raysearch._study.trial import Model, Report, TrialRecord


def record(number, losses, state="running", lr=0.01, **fields):
    reports = tuple(
        Report(
            step=step,
            metrics=loss if isinstance(loss, dict) else {"loss": loss},
            time=1e9 + step,
            model=Model(f"checkpoints/step_{step:06d}.safetensors"),
        )
        for step, loss in enumerate(losses, 1)
    )
    params = {"lr": lr, "optimizer": "sgd"}
    return TrialRecord(
        number=number,
        params=params,
        seed=number,
        target=4,
        state=TrialState(state),
        reports=reports,
        **fields,
    )


def zero_places(path, seed, marks):
    """Zero a few bytes at one occurrence of one of `marks`, or else a whole page."""
    content, draw = bytearray(path.read_bytes()), random.Random(seed)
    mark = marks[seed % len(marks)]
    places = [i for i in range(len(content)) if content.startswith(mark, i)]
    start = draw.choice(places)
    start, size = (start, len(mark)) if seed < len(marks) else (start - start % 4096, 4096)
    content[start : start + size] = bytes(size)
    path.write_bytes(content)
