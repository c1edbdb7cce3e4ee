"""What the name of a metric asks for."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from ..clock import Moment
from .sources.prose import parse_line
from .words import FILLING, Words, parts_of, words_in


@dataclass(frozen=True)
class Query:
    """A metric's name, parsed. `val loss[2]` is the second series named `loss` that has `val`."""

    text: str
    name: str
    """The last word, as it would be read from a printed line."""
    words: Words
    ordinal: int | None

    @classmethod
    def of(cls, metric: str) -> Self:
        numbered = re.fullmatch(r"(.+)\[([1-9]\d*)\]", metric)
        text = numbered[1] if numbered else metric
        fields = parse_line(f"{text}: 0.5", Moment())[0].fields
        field = next((field for field in fields if field.value == 0.5), None)
        name, words = (field.name.lower(), field.tags) if field else ("", ())
        return cls(text.lower(), name, words, int(numbered[2]) if numbered else None)

    def words_for(self, name: str) -> Words | None:
        """Returns the words that a number of this name must have, or None if it cannot be meant."""
        name = name.lower()
        if name == self.text:
            return ()
        if name == self.name:
            return self.words
        if name and self.text.endswith(f" {name}"):
            return tuple(w for w in words_in(self.text.removesuffix(name)) if w not in FILLING)
        return None


def has_words(tags: Iterable[str], words: Words) -> bool:
    """Whether each word is one of the tags, or a part of one."""
    known = {part for tag in tags for part in parts_of(tag)}
    return all(word in known for word in words)
