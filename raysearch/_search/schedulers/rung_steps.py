"""Places the rungs of a trial: the steps at which a scheduler compares it with others."""

import math

from ..._space.space import Space
from ..budget import REDUCTION_FACTOR

_MOST_RUNGS = 5
_RUNGS_WITHOUT_END = 8
"""With no `steps`, the last of these lies at report 2187, beyond the length of most programs."""
_MOST_STOPS = 100
"""How often a pruner is asked about a trial at most, since each pause costs a little."""


def halving_rungs(space: Space) -> tuple[int, ...]:
    """Place rungs at reports 1, 2, 4 and so on up to half of the trial, and at its end.

    For code whose end is not known, they lie at reports 1, 3, 9 and so on.
    """
    steps, every = space.steps, space.report_every
    if not space.settings.search.early_stopping:
        return (steps,)
    if space.endless:
        pauses = [every * REDUCTION_FACTOR**power for power in range(_RUNGS_WITHOUT_END)]
    else:
        doubling = (every * 2**power for power in range(steps.bit_length()))
        pauses = [step for step in doubling if step == every or step <= steps / 2][-_MOST_RUNGS:]
    return _rungs_at(pauses, space)


def pruner_rungs(space: Space) -> tuple[int, ...]:
    """List the steps at which a pruner, or one of Ray Tune's schedulers, is asked about a trial."""
    reports = math.ceil(space.steps / space.report_every)
    counts = list(range(1, reports, math.ceil(reports / _MOST_STOPS)))
    options = space.settings.search.scheduler_options
    if space.scheduler == "asha" and "time_attr" not in options:  # it decides at its rungs alone
        first, factor = options.get("grace_period", 1), options.get("reduction_factor", 4)
        rungs = (math.ceil(first * factor**power) for power in range(min(reports, _MOST_STOPS)))
        counts = sorted({count for count in rungs if count < reports})
    return _rungs_at([count * space.report_every for count in counts], space)


def _rungs_at(pauses: list[int], space: Space) -> tuple[int, ...]:
    """Add the trial's end, and move the pauses before `search.min_steps` to the report after it."""
    least, every = space.settings.search.min_steps or 0, space.report_every
    earliest = math.ceil(least / every) * every
    allowed = {max(step, earliest) for step in pauses}
    return (*sorted(step for step in allowed if step < space.steps), space.steps)
