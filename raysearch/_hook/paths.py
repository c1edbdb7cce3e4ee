"""A set of paths that stays small, however many files a data set has."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

_MOST_NAMED = 32


class PathSet:
    """Holds paths, and a glob in place of more than a few dozen of one suffix in one folder.

    Folders are gathered likewise, so a million pictures come down to `train/*/*.jpg`. A name that
    ends with a slash holds all that lies below it.
    """

    def __init__(self, names: Iterable[str] = ()) -> None:
        self.names = set(names)
        self._entries: dict[str, set[str]] = {}
        """For each glob that may be needed, what its first star has stood for."""

    def __contains__(self, path: str) -> bool:
        return path in self.names or self.is_gathered(path)

    def is_gathered(self, path: str) -> bool:
        """Return whether another name of the set stands for this one."""
        for folder, _, glob in globs_of(path):
            if (glob in self.names and glob != path) or folder in self.names:
                return True
        return False

    def add(self, path: str) -> str:
        """Add a path or a glob, and return the name that now stands for it."""
        name = path
        for _, entry, glob in globs_of(path):
            entries = self._entries.setdefault(glob, set())
            entries.add(entry)
            if len(entries) > _MOST_NAMED:
                name = glob
        self.names.add(name)
        return name

    def fewest(self) -> list[str]:
        """Return the names, without those that a glob stands for."""
        return sorted(name for name in self.names if not self.is_gathered(name))


def suffix_of(name: str) -> str:
    stem, dot, suffix = name.rpartition("/")[2].rpartition(".")
    return dot + suffix if stem else ""


def split_glob(name: str) -> tuple[str, list[str]]:
    """Return the folder that a glob searches and its parts with stars, or a plain path and none."""
    folder, star, rest = f"/{name}".partition("/*")
    return (folder[1:] or ".", f"*{rest}".split("/")) if star else (name, [])


def globs_of(path: str) -> Iterator[tuple[str, str, str]]:
    """Yield each folder above a path, its entry on the way there, and the glob from that folder."""
    stars = "*" + suffix_of(path)
    while path:
        path, slash, entry = path.rpartition("/")
        if entry == "..":
            return
        yield path + slash, entry, path + slash + stars
        stars = "*/" + stars
