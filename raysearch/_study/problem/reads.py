"""What a trial has read, and which inputs its score therefore depends on."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Self

from ..._hook.paths import PathSet, globs_of, split_glob


@dataclass(frozen=True, kw_only=True)
class FilesRead:
    """All that one run of a trial's code has done with files so far, by the names of inputs."""

    opened: dict[str, int] = field(default_factory=dict)
    """Files and globs, each with the time of change that its file had when it was opened."""
    listed: tuple[str, ...] = ()
    """Listings of folders, as `folder/*`."""
    named: tuple[str, ...] = ()
    """What the trial was given, and may have read unseen."""
    written: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    """Those of the listed and named places in which it has written more than a cache."""
    originals: tuple[str, ...] = ()
    """Those of all these that it reached outside its copy of the project, so that edits show."""
    as_copied: dict[str, str] = field(default_factory=dict)
    """The fingerprint of each file that it read in its copy, and that has been edited since."""
    began: int = 0
    """When the code was started, in nanoseconds."""
    observed: bool = False
    """Whether it ran with the hook. A shell program does not."""
    second_hand: bool = False
    """Whether it may have used what an earlier trial had read, through `raysearch.cache`."""
    libraries: dict[str, str] = field(default_factory=dict)
    """The version of each library that it imported."""


@dataclass(frozen=True, kw_only=True)
class Uses:
    """The inputs of a trial. The names of its fields are stored keys."""

    opened: list[str] = field(default_factory=list)
    listed: list[str] = field(default_factory=list)
    """The globs that it took files from, so that a new file there is a change."""
    guessed: dict[str, list[str]] = field(default_factory=dict)
    """For each listed or named place, what it may have read there unseen."""
    observed: bool = False
    second_hand: bool = False

    @classmethod
    def of(cls, read: FilesRead, kinds_in: Callable[[str], list[str]]) -> Self:
        opened = PathSet(read.opened)
        touched = {glob for name in read.opened for _, _, glob in globs_of(name)}
        listed: set[str] = set()
        guessed: dict[str, list[str]] = {}
        for place in (*read.listed, *read.named):
            if place in opened:
                continue
            for kind in kinds_in(place):
                if kind.endswith("/"):
                    is_read = any(glob.startswith(kind) for glob in touched)
                else:
                    is_read = kind in touched or kind in opened
                if not is_read:
                    guessed.setdefault(split_glob(place)[0], []).append(kind)
                elif place in read.listed or not read.observed:
                    listed.add(kind)
        return cls(
            opened=sorted(read.opened),
            listed=sorted(listed),
            guessed=guessed,
            observed=read.observed,
            second_hand=read.second_hand,
        )

    def __or__(self, other: Self) -> Self:
        return type(self)(
            opened=PathSet(self.opened + other.opened).fewest(),
            listed=sorted({*self.listed, *other.listed}),
            guessed={
                place: sorted({*self.guessed.get(place, ()), *other.guessed.get(place, ())})
                for place in sorted(self.guessed | other.guessed)
            },
            observed=self.observed or other.observed,
            second_hand=self.second_hand or other.second_hand,
        )

    def names(self, outputs: Collection[str]) -> set[str]:
        """Return its inputs. Among `outputs`, only what it was seen to read is one."""
        guessed = (names for place, names in self.guessed.items() if place not in outputs)
        return {*self.opened, *self.listed}.union(*guessed)
