"""Finds the report whose weights a file holds, where those are not simply the present ones.

Code may restore its best weights before it saves, save a copy that it has kept, or validate and
save a moving average.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from ..clock import Moment
from .kinds import Kind
from .save import Save
from .weights import Sample, ScoredWeights, many_samples_in, samples_in

Scored = Mapping[Moment, ScoredWeights]


class OlderWeights:
    """Compares the files of one run with the weights at its reports."""

    def __init__(self) -> None:
        self._opaque: set[str] = set()
        """The families in which no sample was found, as with compressed weights."""

    def place(self, saves: Sequence[Save], scored: Scored) -> None:
        """Give each file the count of updates of its weights, and so too the files beside it."""
        moved = []
        for save in (save for save in saves if save.kind and scored):
            saved_at = save.at.update
            with suppress(OSError):
                self._place(save, scored)
            if save.at.update != saved_at:
                moved.append((save, saved_at))
        for model, saved_at in moved:
            folder = model.name.parent
            left = [s for s in saves if s.at.update == saved_at and s.name.is_relative_to(folder)]
            if not any(save.samples or save.holds or save.validated_for for save in left):
                for save in left:
                    save.at = save.at._replace(update=model.at.update)

    def _place(self, save: Save, scored: Scored) -> None:
        file, is_text = save.copy or save.path, save.kind == Kind.TEXT
        present = [weights for at, weights in scored.items() if at.update == save.at.update]
        validated = {each for weights in present for each in weights.validated}
        unsought = validated.difference(*(weights.trained for weights in present))
        held = save.samples | samples_in(file, unsought, is_text)
        if not (present and (held - save.samples) & present[0].validated):
            held |= self._move_back(save, scored)
        save.validated_for = frozenset(
            at.order
            for at, weights in scored.items()
            if at.update == save.at.update and held & weights.validated
        )
        if save.validated_for:
            save.kind = max(save.kind, Kind.TRAINED_WEIGHTS)

    def _move_back(self, save: Save, scored: Scored) -> frozenset[Sample]:
        """Return the older weights that the file holds, and give it their count of updates.

        The present weights of an optimiser that has stood still since then do not rule that out.
        A file that was written in the background may hold those of the count at which it began.
        """
        older = {
            at.update: weights
            for at, weights in reversed([*scored.items()])
            if not save.samples or (at.update != save.at.update and save.samples <= weights.trained)
        }
        if save.samples and not older:
            self._opaque.discard(save.family)
        if not older or save.family in self._opaque:
            return frozenset()
        sought = {each for w in older.values() for each in w.trained | w.validated} - save.samples
        if not (found := many_samples_in(save.copy or save.path, sought, save.kind == Kind.TEXT)):
            self._opaque.add(save.family)
            return found
        held = found | save.samples
        _, update = max(
            (weights.trained <= held, update or 0)
            for update, weights in older.items()
            if found & (weights.trained | weights.validated)
        )
        save.at = save.at._replace(update=update)
        save.samples = held & older[update].trained
        save.kind = max(save.kind, Kind.TRAINED_WEIGHTS)
        return found
