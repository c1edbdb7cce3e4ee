"""The disk that a study's checkpoints will take, and the stop when there is none left."""

import math
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .._errors import StudyError
from .._kit.user_code import find_trainable
from .._search.halving import ETA
from .._search.plan import plan_search
from .._space.space import Space
from .trial import DISK_FULL

_LITTLE_ROOM = 2**30


def estimate_bytes(space: Space) -> int | None:
    """At the study's fullest. None if the trainable does not say, or only time bounds the study."""
    plan, kept = plan_search(space), space.settings.checkpoints
    sizes = find_trainable(space.settings.trainable).checkpoint_bytes(space.example)
    if not sizes or math.isinf(plan.trials):
        return None
    weights, resume = sizes
    # A paused trial keeps its checkpoint whatever keep_trials says, until the study ends.
    paused = max(0, plan.trials - 2) * (1 - 1 / ETA ** len(plan.pauses))
    complete = min(plan.trials - paused + plan.confirmations, kept.keep_trials or math.inf)
    if kept.keep == "all":
        files = (paused * plan.steps_per_trial + complete * space.steps) / space.report_every
    else:
        files = paused + complete
    return round(files * weights + paused * resume + 2 * (weights + resume))  # one trial runs


def has_little_room(study: Path) -> bool:
    return shutil.disk_usage(study).free < _LITTLE_ROOM


@contextmanager
def stopping_if_full(study: Path) -> Iterator[None]:
    """Files, SQLite and Optuna each have their own error for it, and may wrap one another's."""
    try:
        yield
    except StudyError:
        raise
    except Exception as error:
        cause: BaseException | None = error
        while cause and not DISK_FULL.search(str(cause)):
            cause = cause.__cause__ or cause.__context__
        if cause is None:
            raise
        where = study if has_little_room(study) else getattr(cause, "filename", None) or study
        raise StudyError(
            f"The disk of {where} is full. All that was recorded is safe. Free some space and run "
            "the same command again, or move the study and name its new place with --out."
        ) from error
