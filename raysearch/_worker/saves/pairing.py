"""The rules that say which saved files are the model of which report. None of them reads a clock.

With optimiser updates, a report and a model belong together if no update lies between them. With
none, the order of the saves and the reports may say whether the code saves before it reports or
after. Where nothing decides, the last report gets the files as they ended.
"""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import NamedTuple

from ..clock import Moment
from .kinds import Kind
from .save import Model, ModelFiles, Save


class Scored(NamedTuple):
    """A report, as far as pairing needs it."""

    step: int
    loss: float
    at: Moment


Pairs = dict[int, Model]
"""The model of each step that has one."""
Gap = list[list[Save]]
"""The savings between two reports, before the first, or after the last."""


def by_update(reports: Sequence[Scored], saves: Sequence[Save], models: ModelFiles) -> Pairs:
    """Pair each report with the files that hold the weights of its count of updates."""
    groups: dict[int | None, list[Save]] = defaultdict(list)
    for save in saves:
        groups[save.at.update].append(save)
    at_count: dict[int, list[Scored]] = defaultdict(list)
    for report in reports:
        if report.at.update and models.among(groups[report.at.update]):
            at_count[report.at.update].append(report)
    return {
        step: Model.of(own, certain=_has_weights(own))
        for update, together in at_count.items()
        for step, own in _shared_out(together, groups[update], models).items()
    }


def _shared_out(
    reports: Sequence[Scored], saves: list[Save], models: ModelFiles
) -> dict[int, list[Save]]:
    """Of the reports at one count, a later one may be of an average or of a reloaded model."""
    files = models.among(saves)
    owners = [r for r in reports if any(r.at.order in save.validated_for for save in files)]
    if not owners:
        saved = max((save.at.order for save in files if save.samples), default=math.inf)
        before = [report for report in reports if report.at.order < saved]
        return {(before[-1] if before else reports[0]).step: saves}
    orders = {report.at.order for report in owners}
    return {
        r.step: [s for s in saves if r.at.order in s.validated_for or not s.validated_for & orders]
        for r in owners
    }


def by_order(
    reports: Sequence[Scored], saves: Sequence[Save], models: ModelFiles, best: float, ended: bool
) -> Pairs | None:
    """Pair by the order of the events. Return None if the code has ended and that does not decide.

    `best` is the trial's best loss before this run.
    """
    gaps = gaps_between([report.at for report in reports], saves, models)
    later = {save.family for gap in gaps[1:] for saving in gap for save in models.among(saving)}
    if not later:
        return _saved_only_at_first(reports, gaps[0]) if ended else {}
    gaps[0] = [saving for saving in gaps[0] if any(save.family in later for save in saving)]
    saves_first = _saves_first(reports, gaps, models, best) if ended else bool(gaps[0])
    if saves_first is None:
        return None
    sides = [gap[-1:] for gap in gaps[:-1]] if saves_first else [gap[:1] for gap in gaps[1:]]
    # Saves between every two reports, and none outside, could be on either side of them.
    certain = not ended or saves_first or bool(gaps[-1]) or not all(gaps[1:-1])
    pairs = {r.step: Model.of(s[0], certain) for r, s in zip(reports, sides, strict=True) if s}
    if ended and gaps[-1]:
        last = [*sides[-1], *gaps[-1]]
        pairs[reports[-1].step] = Model.of(save for saving in last for save in saving)
    return pairs


def by_number(
    reports: Sequence[Scored],
    saves: Sequence[Save],
    models: ModelFiles,
    held_back: Sequence[Moment] = (),
) -> Pairs:
    """Pair the nth saving with the nth report, for code whose saves can only be found by looking.

    This holds only for as long as there is one saving for each report.
    """
    savings = models.savings(saves)
    if abs(len(savings) - len(reports)) > 1:
        return {}
    moments = [*(report.at for report in reports), *sorted(held_back)]
    if len(savings) < len(moments):  # one that was found after the next report may be that one's
        following = zip(savings, moments[1:], strict=False)
        savings = [s for s, _ in takewhile(lambda p: p[0][0].at.order < p[1].order, following)]
    return {r.step: Model.of(saving) for r, saving in zip(reports, savings, strict=False)}


def gaps_between(moments: Sequence[Moment], saves: Iterable[Save], models: ModelFiles) -> list[Gap]:
    """Return the savings before the first moment, between each two, and after the last."""
    orders = [moment.order for moment in moments]
    gaps: list[list[Save]] = [[] for _ in range(len(moments) + 1)]
    for save in saves:
        gaps[bisect_left(orders, save.at.order)].append(save)
    return [models.savings(gap) for gap in gaps]


def has_all_files(savings: Sequence[Sequence[Save]]) -> bool:
    """Return whether the newest saving has a version of each file of the one before."""
    families = [{save.family for save in saving if save.kind} for saving in savings[-2:]]
    return len(families) == 2 and families[1] >= families[0]


def _saved_only_at_first(reports: Sequence[Scored], gap: Gap) -> Pairs:
    """That may be the model of code that saves when it does better, or a note of its settings."""
    if not gap or reports[0].loss > min(report.loss for report in reports):
        return {}
    is_model = len(gap) > 1 or any(save.kind > Kind.TEXT for save in gap[-1])
    return {reports[0].step: Model.of(gap[-1], certain=is_model)}


def _saves_first(
    reports: Sequence[Scored], gaps: list[Gap], models: ModelFiles, best: float
) -> bool | None:
    """Say from the run's start and end whether it saves before it reports, if they show it."""
    if gaps[0] and gaps[-1]:
        # It may save untrained weights, and then after each report, unless its last file is new.
        first, last = ({s.family for each in gaps[i] for s in models.among(each)} for i in (0, -1))
        return True if first.isdisjoint(last) else None
    if gaps[0] or gaps[-1]:
        return bool(gaps[0])
    improved = []
    for report in reports:
        improved.append(report.loss < best)
        best = min(best, report.loss)
    if improved == [bool(gap) for gap in gaps[1:]]:
        return False  # it saves when it has done better
    return True if all(gaps[1:-1]) else None


def _has_weights(saves: Iterable[Save]) -> bool:
    return any(save.kind >= Kind.WEIGHTS_FORMAT for save in saves)
