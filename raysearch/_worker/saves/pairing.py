"""Decides which report each saved model belongs to, from the times of both.

Code saves just before it reports or just after, or else before a validation that takes a while.
"""

import math
from bisect import bisect_right
from dataclasses import dataclass

from .model_names import says
from .saves import Save

_AT_ONCE_S = 0.02
"""File times and the arrival of a line cannot tell apart what is closer than this."""
_LATE_LINE_S = 0.1
_NEAR, _CLEAR, _WHOLE_EPOCH = 0.1, 1 / 3, 0.9
"""Shares of the time between two reports."""


@dataclass
class Moment:
    """When a report was made."""

    step: int
    loss: float
    at: float
    until: float
    """When the code ran on. A function stands still while its report is handled."""


@dataclass(frozen=True)
class Match:
    step: int | None
    """None for a file that no report scored, such as downloaded or untrained weights."""
    certain: bool = False


class Pairing:
    """With `ordered`, it is known for sure between which two reports a save was made."""

    def __init__(self, started: float, ordered: bool) -> None:
        self._started, self._ordered = started, ordered
        self.moments: list[Moment] = []
        self._lead: float | None = None
        """How long before the first report its model was saved, if it clearly was before."""

    @property
    def epoch_s(self) -> float:
        """The time that the last report took."""
        before = self.moments[-2].until if len(self.moments) > 1 else self._started
        return self.moments[-1].at - before

    def match(self, save: Save, ended: bool) -> Match | None:
        """Returns None if only a later report, or the code's end, can decide."""
        index = bisect_right(self.moments, save.ended, key=lambda moment: moment.at)
        if index == len(self.moments):
            return self._after_the_last(save) if ended and self.moments else None
        if index == 0:
            return self._before_the_first(save, ended)
        previous, following = self.moments[index - 1 : index + 1]
        after, before = max(0, save.began - previous.until), following.at - save.ended
        gap = following.at - previous.until
        if self._ordered and gap < _AT_ONCE_S:
            return Match((previous if self._lead is None else following).step, certain=True)
        nearest = index - 1 if after < before else index
        if self._lead is not None and after > _NEAR * gap and before < 1.5 * self._lead:
            return self._with(index, save, certain=nearest == index)
        return self._with(nearest, save, certain=min(after, before) < _CLEAR * gap)

    def match_early(self, save: Save) -> Match | None:
        """As `match`, for code that is stopped at its last report and will make no other."""
        if not self.moments:
            return None
        last = self.moments[-1]
        if (after := save.began - last.until) > _CLEAR * self.epoch_s:
            return None
        if save.ended > last.at and self._lead is not None and after > _NEAR * self.epoch_s:
            return None
        if len(self.moments) == 1 and last.at - save.ended > (last.at - self._started) / 2:
            return None
        return self.match(save, ended=True)

    def _before_the_first(self, save: Save, ended: bool) -> Match | None:
        first = self.moments[0]
        lead = first.at - save.ended
        if lead > _LATE_LINE_S:
            if len(self.moments) == 1 and not ended:
                return None
            gap = self.moments[1].at - first.until if len(self.moments) > 1 else math.inf
            if lead > _WHOLE_EPOCH * gap:
                return Match(None)
        if save.is_model and (self._ordered or lead > _LATE_LINE_S):
            self._lead = lead
        # With one report in all, an early file may as well be weights that the code started from.
        is_early = len(self.moments) == 1 and lead > max(_LATE_LINE_S, self.epoch_s / 2)
        return self._with(0, save, certain=not is_early)

    def _after_the_last(self, save: Save) -> Match:
        last = self.moments[-1]
        soon = save.began - last.until < max(self.epoch_s, 2)
        was_better = any(moment.loss < last.loss for moment in self.moments)
        may_be_restored = says(save.name, "best") and was_better
        return self._with(len(self.moments) - 1, save, certain=soon and not may_be_restored)

    def _with(self, index: int, save: Save, certain: bool) -> Match:
        """Of reports that came at once, takes the last or, for a file named `best`, the best."""
        chosen = self.moments[index]
        if self._ordered:
            return Match(chosen.step, certain)
        first = bisect_right(self.moments, chosen.at - _AT_ONCE_S, key=lambda moment: moment.at)
        end = bisect_right(self.moments, chosen.at + _AT_ONCE_S, key=lambda moment: moment.at)
        together = self.moments[first:end]
        if len(together) == 1 or save.began > together[-1].at + _LATE_LINE_S:
            return Match(together[-1].step, certain)
        if says(save.name, "best"):
            return Match(min(together, key=lambda moment: moment.loss).step)
        return Match(together[-1].step)
