"""The disk that a study's checkpoints will take, and the stop when there is none left."""

import math
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .._base.errors import StudyError
from .._search.schedulers.plan import plan_search
from .._space.space import Space
from .._trainable.user_code import find_trainable

DISK_FULL = re.compile("No space left on device|Disk quota exceeded")
_LITTLE_ROOM = 2**30


def estimate_bytes(space: Space) -> int | None:
    """Estimate the checkpoints at their peak. None if their size or number is not known."""
    plan, kept = plan_search(space), space.settings.checkpoints
    sizes = find_trainable(space.settings.trainable).checkpoint_bytes(space.example)
    if not sizes or math.isinf(plan.trials):
        return None
    weights, resume = sizes
    # A paused trial keeps its checkpoint whatever keep_trials says, until the study ends.
    paused = max(0, plan.trials - 2) * (1 - plan.share ** len(plan.pauses))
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
    """Turn a full disk's error, however it is wrapped, into a `StudyError` with the way out."""
    try:
        yield
    except StudyError:
        raise
    except Exception as error:
        causes: list[BaseException] = [error]
        while earlier := causes[-1].__cause__ or causes[-1].__context__:
            causes.append(earlier)
        if not (cause := next((c for c in causes if DISK_FULL.search(str(c))), None)):
            raise
        where = study if has_little_room(study) else getattr(cause, "filename", None) or study
        raise StudyError(
            f"The disk of {where} is full. All that was recorded is safe. Free some space and run "
            "the same command again, or move the study and name its new place with --out."
        ) from error
