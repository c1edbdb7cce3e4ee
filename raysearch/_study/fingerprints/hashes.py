"""Short hashes of plain values."""

import hashlib
import json
from collections.abc import Iterable
from typing import Any


def digest(parts: Iterable[Any]) -> str:
    """Hash values by their `repr`."""
    total = hashlib.sha256()
    for part in parts:
        total.update(repr(part).encode())
    return total.hexdigest()[:12]


def short_hash(value: Any) -> str:
    """Hash a value by its JSON, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]
