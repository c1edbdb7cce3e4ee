"""Says at which count of updates each piece of a program's output was printed.

Mostly that is its place in the stream. Two kinds of program need the hook's own copy of the text.
"""

import re
from collections import defaultdict, deque

from ..clock import Moment
from ..events import Event

Piece = tuple[str, Moment]

_LINE_ENDS = re.compile(r"(?<=[\r\n])")
_MOST_RELAYED = 10_000


class PrintedText:
    """Chooses the text that the metric is read from, and stamps it."""

    def __init__(self) -> None:
        self._first_rank: int | None = None
        """While several ranks print, the process whose copy stands for the whole output."""
        self._relayed: dict[str, deque[Moment]] | None = None
        """For output that passes through another command, when each line was really printed."""
        self._sent = self._arrived = ""

    def from_output(self, text: str, at: Moment) -> list[Piece]:
        if self._first_rank:
            return []
        if self._relayed is None:
            return [(text, at)]
        *lines, self._arrived = _LINE_ENDS.split(self._arrived + text)
        return [(line, self._when(line, at)) for line in lines]

    def from_event(self, event: Event, at: Moment) -> list[Piece]:
        if event["kind"] == "printed":
            self._first_rank = event["pid"]
            return [(event["text"], at)]
        if event["kind"] == "exit" and event["pid"] == self._first_rank:
            self._first_rank = None
        if event["kind"] == "relayed":
            if self._relayed is None or len(self._relayed) > _MOST_RELAYED:  # they do not arrive
                self._relayed = defaultdict(deque)
            *lines, self._sent = _LINE_ENDS.split(self._sent + event["text"])
            for line in lines:
                self._relayed[line].append(at)
        return []

    def rest(self, at: Moment) -> list[Piece]:
        """Return the last line, once the program has ended without ending it."""
        return [(self._arrived, at)] if self._arrived else []

    def _when(self, line: str, at: Moment) -> Moment:
        assert self._relayed is not None
        if not (moments := self._relayed.pop(line, None)):
            return at._replace(update=None)
        printed = moments.popleft()
        if moments:
            self._relayed[line] = moments
        return printed
