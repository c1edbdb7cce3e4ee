"""Finds the named numbers in one line of free text, and the words that tell them apart."""

import re
import unicodedata

from ...clock import Moment
from ..records import NUMBER, TENSOR, Field, Position, Record, parse_number, rounding_of
from ..words import (
    ANNOUNCING,
    EPOCH,
    FILLING,
    GENERIC,
    LINKING,
    PREPOSITIONS,
    STEP,
    WORD,
    Words,
    is_role,
    role_of,
)

_OTHER = " \0 "
"""Stands for a value that is no number, such as a time or a path."""

_SUFFIXES = "ckpt|pth?|h5|hdf5|keras|safetensors|pkl|tar|bin|onnx|np[yz]|png|jpe?g|json|ya?ml|csv"
_DATE = r"\d{4}[-/.]\d\d[-/.]\d\d|\d\d[-/]\d\d[-/]\d{2,4}|\d\d[-/]\d\d(?= \d\d:\d\d)"
_NAMED_DATE = (
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun),? +)?(?:\d\d? )?"
    r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec) +\d+,?(?: \d{4})?"
)
_TIME = r"\d+:\d\d(?::\d\d(?:[.,]\d+)?)?(?:Z|[-+]\d\d:?\d\d| [AP]M)?(?![\d.])"
_COUNTERS = "|".join(sorted(EPOCH | STEP))

_REWRITES = [
    (re.compile(pattern, re.I), replacement)
    for pattern, replacement in (
        # What every line of a logger starts with.
        (rf"(?<![\w.@-])(?:(?:{_DATE}|{_NAMED_DATE}|[IWE]\d{{4}})[T_ ]+)?{_TIME}", _OTHER),
        (r"(?-i:\b(?:DEBUG|INFO|WARNING|WARN)\b)|[\w/.-]{1,200}\.py\b[:\[ ]*(?:line:? *)?\d*", ";"),
        (rf"""(?<![^\s'"])[^\s'"]{{1,300}}\.(?:{_SUFFIXES})\b""", _OTHER),
        # A progress bar's drawing and its speed.
        (r"\d+%\|[^|]*\|[^\[]{0,40}\[[^,\]]*(?:,[^,\]=]*/\w+)?|\[[=#>. -]{4,}\]", ";"),
        (TENSOR, r"\1"),
        (rf"""(['"]\w[\w/@.-]*['"]), *(?={NUMBER})""", r"\1: "),
        (r"""(?<!\w)'|'(?!\w)|["*#]""", " "),
        (r"(?<=[:= ])\[ *(-?\d+\.\d+) *\]", r"\1"),
        # Brackets after a name hold its unit, or say which one it is.
        (r" ?[(\[](?:%|db|s|ms|sec|[↑↓])[)\]]|[↑↓]| %(?= *[:=])", ""),
        (r"\b(epoch) ?\((\w+)\)", r"\2 \1"),
        (
            rf"(?<![\w/.@-])({WORD}) ?[(\[]([a-z][\w@. -]{{0,30}})[)\]](?= *[:=]| +-?\d+\.\d)",
            r"\2 \1",
        ),
        # A number that is part of a name, and one that is not.
        (r"(?<=[^\0-\x7fµ])(?=\d)|(?<=\d)(?=[^\0-\x7fµ])", " "),
        (r"\b(top) (\d+)\b(?![.%])(?= *[:=]| [a-z])", r"\1-\2"),
        (r"\b(fold|class|task|dataset|dataloader|head)[ :=]+(\d+)(?:/\d+)?\b(?![.%])", r"\1-\2"),
        (r"(^[\W\0]*|\[)(?:local_rank|rank|default|gpu(?=[ :]*\d+\]))[ :=]*(\d+)\b", r"\1rank-\2"),
        (rf"\b({_COUNTERS})[_-]?(?=\d+\b)", r"\1 "),
    )
]
_GROUP = re.compile(r"\b(?:split|phase|mode|stage|subset) *[:=] *([a-z]\w*)\b(?! *[:=])", re.I)
_TOKEN = re.compile(
    rf"(?P<value>(?P<number>{NUMBER})(?P<comma>(?:,\d+)+(?![\d.]))?"
    rf"(?:(?: */ *| of )(?P<total>{NUMBER}))?(?P<unit>(?:\.\d+)+| ?%|[a-zµ]+(?:/[a-z]+)?)?"
    rf"(?: *\( *(?:avg:? *)?(?P<mean>{NUMBER}) *%?\)| *\((?P<after>[a-z]+)\))?)"
    rf"|(?P<word>{WORD})|(?P<equals>[:=]>?|-+>|→|(?<= )-(?= +-?[\d.])|\.{{3,}})"
    r"|(?P<bar>[|│┃])|(?P<bracket>[\[(])|(?P<other>\S)",
    re.I,
)


def parse_line(text: str, at: Moment) -> tuple[Record, Words]:
    """Returns the line's record, and the words that come before its first measurement.

    >>> record, _ = parse_line("[val] epoch 3 loss: 0.5 acc=91%", Moment())
    >>> record.epoch, [(field.tags, field.name, field.value) for field in record.fields[1:]]
    (3.0, [(('val',), 'loss', 0.5), (('val',), 'acc', 91.0)])
    """
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    parser = _Parser(Record(fields=[], at=at, prose=True))
    parser.note([word.lower() for word in _GROUP.findall(text)])
    for token in _TOKEN.finditer(_GROUP.sub(";", text)):
        parser.take(token)
    parser.end_clause()
    return parser.record, tuple(parser.lead)


class _Parser:
    """Takes a line's tokens from left to right. A clause is the words that lead up to a number."""

    def __init__(self, record: Record) -> None:
        self.record = record
        self.lead: list[str] = []
        self._clause: list[str] = []
        self._equals = False
        self._role: list[str] = []
        """The latest word such as `train`, which holds until the next."""
        self._first: tuple[str, list[str]] | None = None
        """The name of the first measurement, and its words, which hold for the whole line."""
        self._subject = ""
        """The latest name, for a line such as `loss: train 0.4, val 0.5`."""

    def take(self, token: re.Match[str]) -> None:
        kind = token.lastgroup
        if kind == "value":
            self._value(token)
            self._equals = False
        elif kind == "word":
            if self._equals:
                self.end_clause()
            self._clause.append(token[0])
        elif kind in ("equals", "bar"):
            self._equals = True
        elif token[0] == "\0" and self._equals and not role_of(self._lower()):
            self._clause, self._equals = [], False
        elif kind != "bracket" or not self._counter():
            self.end_clause()

    def end_clause(self) -> None:
        self.note(self._lower())
        if self._clause and not is_role(self._clause[-1].lower()):
            self._subject = self._clause[-1]
        self._clause, self._equals = [], False

    def _lower(self) -> list[str]:
        return [word.lower() for word in self._clause]

    def note(self, words: list[str]) -> None:
        """Takes words that lead up to no number."""
        self._role = [word for word in words if role_of([word])][-1:] or self._role
        if self._first is None:
            self.lead += [word for word in words if word not in FILLING]

    def _counter(self) -> str | None:
        word = self._clause[-1].lower() if self._clause else None
        return word if word in EPOCH or word in STEP else None

    def _value(self, token: re.Match[str]) -> None:
        whole = token["number"].isdigit() and not token["unit"]
        words, counter = self._lower(), self._counter()
        if counter and not token["unit"] and (whole or len(words) == 1):
            self._count(token, counter)
        elif whole and words and is_role(words[-1]) and self._first is None and not self._subject:
            self.end_clause()
            self._count(token, "")
        elif not words:
            if whole and (token["total"] or self._first is None):
                self._count(token, "")
            elif token["after"] and is_role(token["after"].lower()) and self._subject:
                self._clause = [self._subject]
                self._measure(token)
        elif not (whole and words[-1] in FILLING and not self._equals):
            self._measure(token)

    def _count(self, token: re.Match[str], name: str) -> None:
        """Takes an epoch, a step, or a number with no name, which may be either."""
        record, number = self.record, float(token["number"].replace(",", ""))
        if token["comma"]:
            number = float(f"{number:.0f}{token['comma'].replace(',', '')}")
        if name and not record.counters:
            record.step = ()  # a bare number before a counter is a rank or a process
        if name in EPOCH and record.epoch is None:
            record.epoch = number
            record.epochs = parse_number(token["total"] or "")
            record.counters += (name,)
        elif name not in EPOCH:
            if token["total"] and record.position is None:
                record.position = Position(number, float(token["total"].replace(",", "")))
            elif not token["total"] and (name or not record.position):
                record.step += (number,)
            if name:
                record.counters += (name,)
        if name:
            record.fields.append(Field(self._clause.pop(), number, logged=self._equals))
            # In `accuracy at epoch 3: 0.9` the clause carries on after the counter.
            if not (self._clause and self._clause[-1].lower() in PREPOSITIONS):
                self.end_clause()

    def _measure(self, token: re.Match[str]) -> None:
        clause = self._clause
        while len(clause) > 1 and clause[-1].lower() in LINKING | PREPOSITIONS:
            clause.pop()
        if is_role(clause[-1].lower()) and (len(clause) > 1 or self._subject):
            self.record.fields += _fields(token, clause[-1], tuple(self.lead), logged=False)
            clause.append(clause.pop(-2) if len(clause) > 1 else self._subject)
        if token["after"] and is_role(token["after"].lower()):
            clause.insert(0, token["after"])
        # `accuracy on the test set: 0.9` may be known by its first word or by its last.
        heads = [i for i, word in enumerate(self._lower()[1:]) if word in PREPOSITIONS][:1]
        if len(clause) > 1 and clause[-1].lower() in GENERIC:
            heads.append(len(clause) - 2)
        for index in (len(clause) - 1, *heads):
            others = [w for i, w in enumerate(self._lower()) if i != index and w not in FILLING]
            tags = self._tags(clause[index], others)
            logged = index == len(clause) - 1 and (self._equals or "." in token["number"])
            self.record.fields += _fields(token, clause[index], tags, logged)
        own = [word for word in self._lower()[:-1] if word not in FILLING]
        self._role = [word for word in own if role_of([word])][-1:] or self._role
        self._first = self._first or (clause[-1], [w for w in own if w not in ANNOUNCING])
        self._subject, self._clause = clause[-1], []

    def _tags(self, name: str, own: list[str]) -> Words:
        shared = self.lead
        if self._first and self._first[0].lower() != name.lower():
            shared = shared + self._first[1]
        role = role_of([*self._role, *own, name.lower()])
        kept = [word for word in (*shared, *self._role) if role_of([word]) in (None, role)]
        return tuple(dict.fromkeys([*kept, *own]))


def _fields(token: re.Match[str], name: str, tags: Words, logged: bool) -> list[Field]:
    def number(group: str) -> float:
        return float(token[group].replace(",", ""))

    if (token["unit"] or "").startswith("."):  # a version
        return []
    if token["comma"] and token["number"].lstrip("+-").isdigit():
        return [Field(name, None, tags, logged=False)]
    mean = number("mean") if token["mean"] else None
    field = Field(name, number("number"), tags, mean, rounding_of(token["number"]), logged)
    if not token["total"]:
        return [field]
    if token["number"].isdigit() and number("total"):  # 85/100 right
        return [field._replace(value=number("number") / number("total"), mean=None, rounding=0)]
    return [field, field._replace(value=number("total"), logged=False)]  # train/val: 0.9/0.8
