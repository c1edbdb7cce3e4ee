"""Says whether `steps` fits the epochs that a program itself announces."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from ..._base.console import counted
from ..._space.space import Space
from ..._space.yaml.macros import macros_in
from ..._worker.loop.trial import grace_after

Epoch = tuple[float, float | None]
"""The epoch of a report, and how many the program says there will be."""


class Length(NamedTuple):
    text: str
    is_too_short: bool = False
    """Whether every trial would be stopped before the program's end."""


def reports_an_epoch(epochs: Sequence[Epoch]) -> float | None:
    """Return how many reports an epoch has, or None until a whole epoch has been seen."""
    groups = [(number, len([*same])) for number, same in itertools.groupby(e[0] for e in epochs)]
    if len(groups) < 2 or groups[1][0] <= groups[0][0]:
        return None
    # A first epoch with several may have had a validation before it, so the second counts.
    if groups[0][1] > 1 and len(groups) < 3:
        return None
    return (groups[1][1] if groups[0][1] > 1 else 1) / (groups[1][0] - groups[0][0])


def judge_length(space: Space, epochs: Sequence[Epoch], made: int, ended: bool) -> Length:
    """`made` is the count of reports that were seen, and `ended` says that no more would come."""
    steps, settings = space.steps, space.settings
    if space.endless:
        return Length("Each trial runs until its code ends, since `steps` is not given.")
    if ended:
        fits = "as `steps` says" if made == steps else f"and `steps` is {steps}"
        return Length(f"It ended after {counted(made, 'report')}, {fits}.")
    rate = reports_an_epoch(epochs)
    if rate is None and (in_first := sum(epoch[0] == epochs[0][0] for epoch in epochs)) > 2:
        rate = in_first  # it was stopped before its second epoch was over
    if rate is None:
        reports = counted(steps, "report")
        return Length(f"Its reports name no epochs, so make sure that a full run makes {reports}.")
    is_given_steps = "steps" in macros_in([settings.command, settings.params])
    total = epochs[-1][1] or (steps if is_given_steps and rate >= 1 else None)
    pace = f"It makes {rate:.3g} report{'s' * (rate != 1)} an epoch"
    if total is None:
        return Length(f"{pace}, so `steps` fits a run of {steps / rate:.3g} epochs.")
    # Code that counts from 0 writes the first of five epochs as 0/5, or as 0/4.
    may_be_one_more = epochs[0][0] == 0 and bool(epochs[-1][1])
    if may_be_one_more and round((total + 1) * rate) == steps:
        total += 1
    whole, seen = round(total * rate), f"{pace}, for {counted(round(total), 'epoch')}"
    if whole == steps:
        return Length(f"{seen}. That fits `steps`.")
    way_out = f"Write `steps: {whole}`"
    if is_given_steps:
        way_out += f", and give it the number {total:g} in place of ${{steps}}"
    if may_be_one_more:
        way_out += f". If its last epoch is number {total:g}, count one epoch more"
    size = "small" if whole > steps else "large"
    text = f"{seen}. So `steps`, which is {steps}, is too {size}. {way_out}."
    return Length(text, is_too_short=is_given_steps and whole > steps + grace_after(steps))
