"""Notices a fork of a program that has taken its parent's values back from what that had saved.

To restore its arguments, a program must save them. So the files that it saves after the fork say
which values it has: the old ones, or the new.
"""

import mmap
import pickle
import re
import struct
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

from ..messages import Changed

_END_OF_A_TENSOR = b"PK\x07\x08"
"""What follows each tensor in the archive that `torch.save` writes."""
_AFTER_A_NAME = (
    rb"(?:q.|r....|\x94)?(?P<pickled>G.{8}|K.)"  # pickle may first note the name for later use
    rb"""|["']?[:=] ?(?P<text>-?\d[\d.]*(?:e[-+]?\d+)?)"""
)


def kept_old_values(changed: Changed, files: Iterable[Path]) -> list[str]:
    """Return the parameters whose old value is in these files, and whose new value is not."""
    with ExitStack() as opened:
        contents = []
        for file in files:
            with suppress(OSError, ValueError), file.open("rb") as stream:  # gone, or empty
                mapped = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
                contents.append(opened.enter_context(mapped))
        return [
            name
            for name, (old, new) in changed.items()
            if {type(old), type(new)} <= {int, float} and _has_only_old(contents, name, old, new)
        ]


def _has_only_old(contents: list[mmap.mmap], name: str, old: float, new: float) -> bool:
    """A value that was drawn is known by its digits. Any file may hold a round one, such as 0.1."""

    def holds(value: float) -> bool:
        return any(content.find(form) >= 0 for content in contents for form in _forms(value))

    def names(value: float) -> bool:
        return any(_follows_name(content, name, value) for content in contents)

    if not _is_round(old):
        return holds(old) and not holds(new)
    return names(old) and not (names(new) if _is_round(new) else holds(new))


def _is_round(value: float) -> bool:
    return value == float(f"{value:.8g}")


def _forms(value: float) -> list[bytes]:
    """Return a number as text, as pickle and NumPy hold it, and as a module's buffer."""
    forms = [repr(value).encode(), struct.pack(">d", value), struct.pack("<d", value)]
    with suppress(OverflowError):
        forms.append(struct.pack("<f", value) + _END_OF_A_TENSOR)
    return forms


def _follows_name(content: mmap.mmap, name: str, value: float) -> bool:
    key = b"[-_]".join(map(re.escape, re.split(b"[-_]", name.rpartition(".")[2].encode())))
    pattern = re.compile(rb"%b(?<!\w%b)(?:%b)" % (key, key, _AFTER_A_NAME), re.DOTALL)
    pickled = {pickle.dumps(number, 2)[2:-1] for number in (value, float(value))}
    for found in pattern.finditer(content):
        with suppress(ValueError):
            if found["pickled"] in pickled or float(found["text"] or "nan") == value:
                return True
    return False
