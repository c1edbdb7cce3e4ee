"""Keeps a trial from changing the user's files.

A trial's copy of the project has links in place of large files and folders. Just before the code
changes something through such a link, the guard replaces the link by the trial's own copy. A change
that does not pass through the trial's copy cannot be led there, and so is refused.

The guard keeps its state on disk, since every process of a trial has a guard, and `system_calls.py`
has one more.
"""

from __future__ import annotations

import errno
import fcntl
import hashlib
import json
import os
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from .libraries import belongs_to_a_tool, editable_folders

TRIALS = "trials"
"""The folder that holds the trials' copies of the project."""
BEGAN = "began"
"""The folder that has a file for each trial whose training has begun."""
CHANGING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
"""The flags with which opening a file may change it."""

_FOLLOWING = ("write", "overwrite", "enter")
_MOST_LINKS = 40
_FICLONE, _AT_FDCWD, _RENAME_EXCHANGE = 0x40049409, -100, 2


class Refused(PermissionError):
    """The code may not make this change. The text names the path and the way out."""


class Guard:
    """Looks at each change before it happens. `given` comes from `WorkingFolder.for_hook`."""

    def __init__(self, given: dict[str, Any]) -> None:
        self._given, self._work = given, given["work"]
        self._trials = os.path.join(self._work, TRIALS, "")
        guarded = given["guarded"]
        if given["prefix"] != sys.prefix:
            guarded = [*guarded, *editable_folders()]
        self._rules = {**dict.fromkeys(guarded, True), **dict.fromkeys(given["shared"], False)}
        self._fitting: dict[str, bool] = {}

    def before_change(self, path: str, how: str) -> None:
        """Prepare for a change to the file at this absolute path, or raise `Refused`.

        The code may `write` to the file, `overwrite` all of it, `make` it unless it exists,
        `replace` it by another, `remove` it or `remove_tree`. It may also `enter` a folder, and
        then name the files there by paths that no longer show how it got there.
        """
        exists = os.path.lexists(path)
        if exists and how == "make":
            return
        if not exists and how in ("remove", "remove_tree", "enter"):
            return
        while True:
            link, real = self._follow(path, how in _FOLLOWING)
            if link is None or self.is_shared(real) or _is_special(real):
                break
            if how == "enter":
                self._guard_too(real)
                return
            if self._is_cache(link, real):
                break
            self._make_own(link, is_wanted=how != "overwrite")
        if real.startswith(self._trials):
            self._before_own_change(real, how)
        elif how != "enter":
            self._judge(real, how, is_linked=link is not None)

    def is_shared(self, real: str) -> bool:
        """Return whether all trials may change this path: it is in `shares`, or a tool's."""
        for folder in _upwards(real):
            if folder in self._rules:
                return not self._rules[folder]
            if belongs_to_a_tool(folder):
                return True
        return False

    def is_in_data(self, path: str) -> bool:
        """Return whether a path in the trial's copy leads into a very large folder.

        Such a path is better left as it was, since a cache there may record it for later trials.
        """
        link = self._follow(path, True)[0]
        return link is not None and os.path.isdir(link) and not self._fits(link)

    def within_copy(self, path: str, real: str) -> str:
        """Return what `realpath` should give for a path, had the copy no links of ours."""
        if not path.startswith(self._trials) or real.startswith(self._trials):
            return real
        if self._follow(path, True)[0] is None or self.is_shared(real) or self.is_in_data(path):
            return real
        return path if self._follow(path, True)[1] == real else real

    def _follow(self, path: str, follows_last: bool) -> tuple[str | None, str]:
        """Return the first of our links on the way, if there is one, and where the path ends."""
        parts, real, ours, links = path.rstrip("/").split("/")[::-1], "", None, 0
        while parts:
            part = parts.pop()
            if part in ("", ".", ".."):
                real = real.rpartition("/")[0] if part == ".." else real
                continue
            step = f"{real}/{part}"
            target = _target_of(step) if (parts or follows_last) and links < _MOST_LINKS else None
            if target is None:
                real = step
                continue
            if ours is None and self._is_ours(step, target):
                ours = step
            parts += target.split("/")[::-1]
            real, links = "" if target.startswith("/") else real, links + 1
        return ours, real or "/"

    def _is_ours(self, link: str, target: str) -> bool:
        """Our links lead to their own originals, unless the code has moved or copied them."""
        if not (link.startswith(self._trials) and target.startswith("/")):
            return False
        return target == self._split(link)[1] or self._is_guarded(target)

    def _split(self, path: str) -> tuple[str, str]:
        """Return the top of the trial's copy that holds the path, and the path of the original."""
        trial, slash, original = path[len(self._trials) :].partition("/")
        return self._trials + trial, slash + original

    def _is_guarded(self, real: str) -> bool:
        is_listed = any(self._rules.get(folder) for folder in _upwards(real))
        is_users = is_listed or _is_marked(os.path.join(self._work, "entered"), real)
        return is_users and not self.is_shared(real)

    def _guard_too(self, real: str) -> None:
        if not self._is_guarded(real):
            _mark(os.path.join(self._work, "entered"), real)

    def _is_cache(self, link: str, real: str) -> bool:
        """A new file goes into the original of a very large folder, until the training begins.

        To make such a folder anew would take long, and each trial would build its cache again.
        """
        trial = os.path.basename(self._split(link)[0])
        if os.path.exists(os.path.join(self._work, BEGAN, trial)) or not os.path.isdir(link):
            return False
        is_new = not os.path.lexists(real) or _is_marked(self._given["made"], real)
        return is_new and not self._fits(link)

    def _fits(self, link: str) -> bool:
        """Return whether the linked folder is small enough to be made anew to its full depth."""
        original = os.path.realpath(link)
        if original not in self._fitting:
            room, folders = self._given["entries"], [original]
            while folders and room >= 0:
                with suppress(OSError), os.scandir(folders.pop()) as entries:
                    for entry in entries:
                        room -= 1
                        if room < 0:
                            break
                        if entry.is_dir(follow_symlinks=False):
                            folders.append(entry.path)
            self._fitting[original] = room >= 0
        return self._fitting[original]

    def _before_own_change(self, real: str, how: str) -> None:
        target = _target_of(real)
        if target and self._is_ours(real, target) and not self.is_shared(os.path.realpath(real)):
            if how == "remove_tree" and os.path.isdir(real):  # which refuses a link
                self._make_own(real, is_wanted=False)
            else:  # it may be given another name
                self._guard_too(os.path.realpath(real))

    def _judge(self, real: str, how: str, is_linked: bool) -> None:
        """Take a change outside the trial's copy. Whatever trials have made there is theirs."""
        holds_project = how.startswith("remove") and any(
            is_guarded and folder.startswith(real + "/")
            for folder, is_guarded in self._rules.items()
        )
        if not (
            holds_project or self._is_guarded(real) or (is_linked and not self.is_shared(real))
        ):
            return
        if _is_marked(self._given["made"], real) or _is_special(real):
            return
        if not os.path.lexists(real):
            _mark(self._given["made"], real)
        elif not (os.path.isfile(real) and os.path.getsize(real) == 0):  # as a lock file is
            verb = "delete or move" if how.startswith("remove") else "change"
            self._refuse(
                real,
                f"A trial may not {verb} {real}, which is yours. The code reaches it from outside "
                "the trial's copy of the project. Have the code use a path that is relative to the "
                f"project, or one under ${{trial_dir}}. {self._way_to_share(real)}",
            )

    def _way_to_share(self, real: str) -> str:
        home = self._given["home"]
        name = os.path.relpath(real, home) if real.startswith(home + "/") else real
        return f"If trials are meant to change it, add `shares: [{json.dumps(name)}]`."

    def _refuse(self, real: str, message: str) -> None:
        """The worker reads the file, since the code may swallow the error."""
        with suppress(OSError), open(self._given["refused"], "a", encoding="utf-8") as file:
            file.write(json.dumps([real, message]) + "\n")
        raise Refused(errno.EACCES, message)

    def _make_own(self, link: str, is_wanted: bool) -> None:
        """Replace the link by a folder of links, or by a file with the contents that are wanted."""
        tree = self._split(link)[0]
        draft = os.path.join(self._work, f"draft-{os.urandom(8).hex()}")
        with _locked(tree):
            target = _target_of(link)
            if target is None:  # another process of the trial came first
                return
            try:
                if os.path.isdir(link):
                    self._link_entries(target, draft, is_deep=self._fits(link))
                    _swap(draft, link)
                elif os.path.exists(link):
                    _copy(target, draft, is_wanted)
                    os.replace(draft, link)
                else:
                    os.unlink(link)
            except OSError as error:
                self._refuse(
                    target,
                    f"A trial is about to change {target}, and could not be given a copy of its "
                    f"own: {error.strerror}. Have the code open it for reading only, or write "
                    f"under another name. {self._way_to_share(target)}",
                )
            finally:
                with suppress(OSError):
                    os.unlink(draft)
                shutil.rmtree(draft, ignore_errors=True)

    def _link_entries(self, original: str, folder: str, is_deep: bool) -> None:
        """Folders are made anew where possible, since `os.walk` and `rglob` enter no link."""
        entries = list(os.scandir(original))
        os.mkdir(folder)
        for entry in entries:
            place = os.path.join(folder, entry.name)
            is_folder = is_deep and entry.is_dir(follow_symlinks=False)
            if is_folder and os.access(entry, os.R_OK) and not self.is_shared(entry.path):
                self._link_entries(entry.path, place, is_deep)
            else:
                os.symlink(entry.path, place)


def kind_of_open(flags: int) -> str:
    """Return the kind of change that opening a file with these flags makes."""
    if not flags & CHANGING or flags & os.O_DIRECTORY:
        return "enter"
    if flags & os.O_CREAT and (flags & os.O_EXCL or not flags & CHANGING & ~os.O_CREAT):
        return "make"
    return "overwrite" if flags & os.O_TRUNC else "write"


def copy_contents(source: str, target: str) -> None:
    """Copy a file with its mode and times. Where the file system can, the two share blocks."""
    try:
        with open(source, "rb") as old, open(target, "wb") as new:
            fcntl.ioctl(new, _FICLONE, old.fileno())
    except OSError:
        shutil.copyfile(source, target)
    shutil.copystat(source, target)


def _copy(source: str, target: str, is_wanted: bool) -> None:
    if is_wanted:
        copy_contents(source, target)
    else:
        open(target, "wb").close()
        shutil.copymode(source, target)


def _swap(folder: str, link: str) -> None:
    """Put the folder in the link's place, in one step if possible: a loader may be reading it."""
    with suppress(ImportError, AttributeError):
        import ctypes

        names = _AT_FDCWD, os.fsencode(folder), _AT_FDCWD, os.fsencode(link)
        if ctypes.CDLL(None).renameat2(*names, _RENAME_EXCHANGE) == 0:
            return
    os.unlink(link)
    os.rename(folder, link)


@contextmanager
def _locked(folder: str) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # a network disk may have no locks
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        with suppress(OSError):  # a child that was forked meanwhile would keep the lock
            fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


def _target_of(path: str) -> str | None:
    try:
        return os.readlink(path)
    except OSError:
        return None


def _is_special(path: str) -> bool:
    """Return whether this is a device, a pipe or a socket, which hold nothing."""
    try:
        mode = os.lstat(path).st_mode
    except OSError:
        return False
    return not (stat.S_ISREG(mode) or stat.S_ISDIR(mode) or stat.S_ISLNK(mode))


def _upwards(path: str) -> Iterator[str]:
    while path:
        yield path
        path = path.rpartition("/")[0]


def _mark(marks: str, path: str) -> None:
    """Add a path to the set that the folder `marks` holds."""
    with suppress(OSError):
        os.makedirs(marks, exist_ok=True)
        open(_mark_of(marks, path), "wb").close()


def _is_marked(marks: str, path: str) -> bool:
    """Return whether the set has the path, or a folder above it."""
    return os.path.isdir(marks) and any(os.path.exists(_mark_of(marks, p)) for p in _upwards(path))


def _mark_of(marks: str, path: str) -> str:
    return os.path.join(marks, hashlib.sha256(os.fsencode(path)).hexdigest())
