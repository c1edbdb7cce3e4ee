"""Cuts a program's output into lines, and reduces a progress bar to the states that count."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ...clock import Moment
from ..records import Position

LONGEST_LINE = 65536
MOST_EPOCHS = 5000
_FLOOD = 32

# A carriage return that ends a piece waits for the next, which may begin with its line feed.
_BREAK = re.compile(
    r"(\x08*\r{0,2}\n|\x08*\r[\r\x08]*(?=[^\n])|\x08+(?=[^\r\n\x08]+[\r\n\x08])|\x1b\[\d*[AG])"
)
_TYPED_OVER = re.compile(r"(?<![^\r\n\x08])([^\r\n\x08]+)(\x08+)([^\r\n\x08]+)(?=[\r\n])")
_ESCAPE = re.compile(r"\x1b\[[\d;?]*[a-zA-Z]")
_BRACKETS = re.compile(r"\[[=#>. -]{4,}(?:\d+/\d+[=#>. -]*)?\]")
_DRAWN = re.compile(rf"\d%\||{_BRACKETS.pattern}|\d.{{0,4}}[━█▉▊▋▌▍▎▏╸─]{{4}}|\d(?:it/s|s/it)\b")
# `print` beside a tqdm bar carries on in the bar's line.
_AFTER_BAR = re.compile(r"(.*?\| *\S+ \[[\d:]+<[^\]]*\])\s*(\S.*)")
_EPOCH = re.compile(r"epoch\W{0,3}(\d+)(?: */ *\d+)?", re.I)
_COUNT = re.compile(r"(?<![\d.])(\d+) ?/ ?(\d+)(?![\d.])")
_PERCENT = re.compile(r"(?:^|[ :])(\d+)%(?:\|| [━─╸]|$)")
_LETTERS = re.compile(r"[A-Za-z]+")


class Line(NamedTuple):
    """One line of output, or one state of a progress bar."""

    text: str
    at: Moment
    position: Position | None = None
    """How far it has come, if it is a progress bar."""
    bar_from: float | None = None
    """The share that was done in the first of the states that it stands for."""
    overwritten: bool = False
    interim: bool = False
    """It is neither the last state of a bar nor the last of a pass."""


class Screen:
    """Follows output in any pieces, in constant memory.

    A line that is redrawn gives its last state. Where one bar serves several epochs or passes, it
    gives the last state of each. A bar that shows `name` may be counting epochs, so it gives every
    state, until such a bar is seen to start again.
    """

    def __init__(self, name: str | None = None) -> None:
        self._metric = self._name = name
        self._watched = 0.0
        self._partial, self._partial_at = "", Moment()
        self._held: Line | None = None
        self._title: object = None

    def feed(self, text: str, at: Moment) -> Iterator[Line]:
        """Yields the lines that this piece completes."""
        text = self._thinned(self._partial + text)
        *pieces, partial = _BREAK.split(
            _TYPED_OVER.sub(_typed_over, text) if "\b" in text else text
        )
        # A state of a bar is ended only by the next, which may come many updates later.
        first_at = self._partial_at if pieces and pieces[0] == self._partial.rstrip("\r") else at
        self._partial, self._partial_at = partial[:LONGEST_LINE], at
        for index, (piece, ending) in enumerate(zip(pieces[::2], pieces[1::2], strict=True)):
            printed = at if index else first_at
            shown = _ESCAPE.sub("", piece[:LONGEST_LINE]).rstrip()
            # A bar is short, and a long line would make this search slow.
            if "<" in shown[:500] and (both := _AFTER_BAR.fullmatch(shown[:2000])):
                yield from self._draw(both[1], printed, redrawn=True)
                shown = both[2]
            if shown:
                yield from self._draw(shown, printed, redrawn=not ending.endswith("\n"))
            if ending.endswith("\n") and self._held:
                yield self._held
                self._held = None

    def _thinned(self, text: str) -> str:
        """Drops the middle of a flood of states, if they are of one long pass or name no metric."""
        if text.count("\r") < _FLOOD or "\n" in text:
            return text
        states = text.split("\r")
        samples = [s for s in (*states[1 : -3 : len(states) // 8], states[-3]) if s.strip()]
        positions = [_progress(state) for state in samples]
        is_long = all(position and position.total > MOST_EPOCHS for position in positions)
        is_one_pass = is_long and all(map(_continues, positions, positions[1:]))
        names_metric = self._metric is None or self._metric in text.lower()
        if len({*map(_title, samples)}) > 1 or (names_metric and not is_one_pass):
            return text
        return "\r".join(states[:2] + states[-3:])

    def _draw(self, text: str, at: Moment, redrawn: bool) -> Iterator[Line]:
        held = self._held
        position = _progress(text) if redrawn or held or _DRAWN.search(text) else None
        share = position.done / position.total if position else None
        epoch, title = _EPOCH.search(text), _title(text)
        if position and self._name and not epoch and self._name in text.lower():
            if position.done < self._watched or position.total > MOST_EPOCHS:
                self._name = None
            elif redrawn:
                yield Line(text, at, position, share, overwritten=True, interim=True)
            self._watched = position.done
        if held and title == self._title and _continues(held.position, position):
            self._held = Line(text, at, position, held.bar_from)
            return
        if held:
            yield held._replace(overwritten=True)
            if epoch and title != self._title and redrawn:
                yield Line(epoch[0], at, overwritten=True)  # the epoch before is known to be over
        self._held, self._title = Line(text, at, position, share), title


def _typed_over(found: re.Match[str]) -> str:
    """Backspaces that stop short of the line's start change a part of it, as on a terminal."""
    line, backspaces, typed = found.groups()
    start = len(line) - len(backspaces)
    return line[:start] + typed + line[start + len(typed) :] if start > 0 else found[0]


def _title(text: str) -> tuple[str | None, str | None]:
    """Returns what tells one bar from the next: its epoch, and its first word."""
    epoch, word = _EPOCH.search(text), _LETTERS.search(text.partition("%")[0])
    return (epoch[1] if epoch else None, word[0] if word else None)


def _continues(before: Position | None, now: Position | None) -> bool:
    if before is None or now is None:
        return before is None and now is None
    return now.done / now.total >= before.done / before.total


def _progress(text: str) -> Position | None:
    percent = _PERCENT.search(text)
    if percent:
        counts = _COUNT.findall(text, percent.end())[:1]
    else:
        # Further from a drawn bar, a count may be of anything, such as right answers.
        bar = _BRACKETS.search(text := _EPOCH.sub("", text))
        start, end = bar.span() if bar else (len(text), len(text))
        found = sorted(_COUNT.finditer(text), key=lambda c: max(start - c.end(), c.start() - end))
        counts = [count.groups() for count in found[:1]]
    if counts and float(counts[0][1]):
        return Position(*map(float, counts[0]))
    return Position(float(percent[1]), 100) if percent else None
