"""The rules that say which saved files are the model of which report. None of them reads a clock.

With optimiser updates, a report and a model belong together if no update lies between them. With
none, the order of the saves and the reports may say whether the code saves before it reports or
after. Where nothing decides, the last report gets the files as they ended.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..clock import Moment
from .kinds import Kind
from .saved_files import Save

_WITH_ADAM = 4
"""A checkpoint with Adam's state and an average is so many times as large as the weights alone."""


class Scored(NamedTuple):
    """A report, as far as pairing needs it."""

    step: int
    loss: float
    at: Moment


class Model(NamedTuple):
    """The files that were saved together."""

    saves: tuple[Save, ...]
    certain: bool = True


Pairs = dict[int, Model]
"""The model of each step that has one."""


@dataclass
class ModelFiles:
    """Knows which of a run's files are models: those of the surest kind that it has saved."""

    least: Kind = Kind.TEXT
    _kinds: dict[str, Kind] = field(default_factory=dict)
    _sizes: Counter[str] = field(default_factory=Counter)
    _versions: Counter[str] = field(default_factory=Counter)
    _families: frozenset[str] = frozenset()

    def add(self, saves: Iterable[Save]) -> None:
        for save in saves:
            if save.kind:
                family = save.family
                self._kinds[family] = max(save.kind, self._kinds.get(family, Kind.NO_MODEL))
                self._sizes[family] = max(save.size, self._sizes[family])
                self._versions[family] += 1
        surest = max([self.least, *self._kinds.values()])
        families = [family for family, kind in self._kinds.items() if kind == surest]
        if surest == Kind.TEXT:  # a text that is written once, beside others, is a note
            families = [family for family in families if self._versions[family] > 1] or families
        elif surest < Kind.TRAINED_WEIGHTS:  # a history of losses is far smaller than a model
            largest = max((self._sizes[family] for family in families), default=0)
            families = [f for f in families if self._sizes[f] * _WITH_ADAM >= largest]
        self._families = frozenset(families)

    def __contains__(self, save: Save) -> bool:
        return bool(save.kind) and save.family in self._families

    def any_in(self, saves: Iterable[Save]) -> bool:
        return any(save in self for save in saves)


def by_update(reports: Sequence[Scored], saves: Sequence[Save], models: ModelFiles) -> Pairs:
    """Pair each report with the files that hold the weights of its count of updates."""
    groups: dict[int | None, list[Save]] = defaultdict(list)
    for save in saves:
        groups[save.at.update].append(save)
    last_at = {report.at.update: report for report in reports if report.at.update}
    return {
        report.step: _model(groups[update], certain=_is_seen(groups[update]))
        for update, report in last_at.items()
        if update in groups and models.any_in(groups[update])
    }


def by_order(
    reports: Sequence[Scored], saves: Sequence[Save], models: ModelFiles, best: float, ended: bool
) -> Pairs | None:
    """Pair by the order of the events. Return None if the code has ended and that does not decide.

    `best` is the trial's best loss before this run. The files after the last report count only
    if the code has `ended`.
    """
    gaps = [in_turns(gap, models) for gap in between([report.at for report in reports], saves)]
    later = {save.family for gap in gaps[1:] for turn in gap for save in turn if save in models}
    if not later:
        # What is saved only before the first report may as well be a note of the settings.
        is_best = ended and gaps[0] and reports[0].loss <= min(report.loss for report in reports)
        is_weights = is_best and any((save.kind or 0) > Kind.TEXT for save in gaps[0][-1])
        is_repeated = len(gaps[0]) > 1
        return (
            {reports[0].step: _model(gaps[0][-1], bool(is_weights or is_repeated))}
            if is_best
            else {}
        )
    gaps[0] = [turn for turn in gaps[0] if any(save.family in later for save in turn)]
    saves_first = _saves_first(reports, gaps, models, best) if ended else bool(gaps[0])
    if saves_first is None:
        return None
    sides = [gap[-1:] for gap in gaps[:-1]] if saves_first else [gap[:1] for gap in gaps[1:]]
    # Saves between every two reports, and none outside, could be on either side of them.
    certain = not ended or saves_first or bool(gaps[-1]) or not all(gaps[1:-1])
    pairs = {
        r.step: _model(side[0], certain) for r, side in zip(reports, sides, strict=True) if side
    }
    if ended and gaps[-1]:
        last = [*gaps[-2][-1]] if saves_first and gaps[-2] else []
        pairs[reports[-1].step] = _model(last + [save for turn in gaps[-1] for save in turn])
    return pairs


def by_number(reports: Sequence[Scored], saves: Sequence[Save], models: ModelFiles) -> Pairs:
    """Pair the nth saving with the nth report, for code whose saves can only be found by looking.

    This holds only for as long as there is one saving for each report.
    """
    turns = in_turns(saves, models)
    if abs(len(turns) - len(reports)) > 1:
        return {}
    return {report.step: _model(turn) for report, turn in zip(reports, turns, strict=False)}


def as_they_ended(saves: Sequence[Save], models: ModelFiles, certain: bool) -> Model | None:
    """Return the last saving of the run."""
    turns = in_turns(saves, models)
    return _model(turns[-1], certain) if turns else None


def between(moments: Sequence[Moment], saves: Iterable[Save]) -> list[list[Save]]:
    """Return the saves before the first moment, between each two, and after the last."""
    orders = [moment.order for moment in moments]
    gaps: list[list[Save]] = [[] for _ in range(len(moments) + 1)]
    for save in saves:
        gaps[bisect_left(orders, save.at.order)].append(save)
    return gaps


def in_turns(saves: Iterable[Save], models: ModelFiles) -> list[list[Save]]:
    """Split saves into savings of the model. A new one begins where a file comes round again."""
    turns: list[list[Save]] = [[]]
    families: set[str] = set()
    for save in saves:
        if save.family in families and (save in models or models.any_in(turns[-1])):
            turns.append([])
            families = set()
        turns[-1].append(save)
        if save.kind:
            families.add(save.family)
    return [turn for turn in turns if models.any_in(turn)]


def _saves_first(
    reports: Sequence[Scored], gaps: list[list[list[Save]]], models: ModelFiles, best: float
) -> bool | None:
    """Say from the run's start and end whether it saves before it reports, if they show it."""
    if gaps[0] and gaps[-1]:
        # It may save untrained weights, and then after each report, unless its last file is new.
        first, last = ({s.family for t in gaps[i] for s in t if s in models} for i in (0, -1))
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


def _is_seen(saves: Iterable[Save]) -> bool:
    return any((save.kind or 0) >= Kind.WEIGHTS_FORMAT for save in saves)


def _model(saves: Iterable[Save], certain: bool = True) -> Model:
    """Of a file that was saved twice, the later version counts."""
    return Model(tuple({save.name: save for save in saves}.values()), certain)
