"""Follows a program that is asked for its settings, and ends it once they are known."""

from __future__ import annotations

import atexit
import functools
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from ..libraries import is_library
from ..observer import Observer
from ..patches.imports import after_import
from ..patches.training import unless_it_fails
from . import parsers, settings

PARSER, OVERRIDES, TRAINING = "parser", "overrides", "training"
"""What a run may be asked for: its parser, how it reads overrides, or all up to its training."""


class Question:
    """The asking of one process. `given` comes from `_asking/run.py`."""

    def __init__(self, observer: Observer, given: dict[str, Any]) -> None:
        self._observer, self._given, self._until = observer, given, given["until"]
        self._folder = os.getcwd()
        self._is_parsing = self._has_parser = self._knows_all = False

    def begin(self) -> None:
        self._observer.at_first_update.append(self._at_first_update)
        atexit.register(self._at_exit)
        for name, patch in (
            ("argparse", self._patch_argparse),
            ("optparse", self._patch_optparse),
            ("click.core", self._patch_click),
            ("typer._click.core", self._patch_click),
            ("absl.flags._flagvalues", self._patch_absl),
            ("omegaconf", self._patch_omegaconf),
        ):
            after_import(name, unless_it_fails(patch))

    def composed(self, config: Any) -> None:
        """Take the config with which Hydra is about to call the program's `main`."""
        self._tell("composed", values=settings.leaves(config))
        self._end_if(PARSER)

    def _tell(self, kind: str, **fields: Any) -> None:
        self._observer.stream.tell(f"asked_{kind}", **fields)

    def _end_if(self, until: str) -> None:
        if self._until == until:
            self._end()

    def _end(self) -> NoReturn:
        """Exit with none of the program's handlers, which might save or upload something."""
        self._observer.finish()
        self._tell("enough")
        os._exit(0)

    def _at_first_update(self) -> None:
        frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
        try:
            self._tell("training", **settings.describe(frames[::-1]))
        finally:
            self._end()

    def _at_exit(self) -> None:
        if self._until == TRAINING and self._runs_the_script():
            failure = traceback.walk_tb(getattr(sys, "last_traceback", None))
            self._tell("exit", **settings.describe([frame for frame, _ in failure]))

    def _runs_the_script(self) -> bool:
        """Whether this process is the program, and not a launcher such as torchrun."""
        path = os.path.join(self._folder, list.__getitem__(sys.argv, 0) if sys.argv else "")
        return os.path.basename(path) == self._given["script"] and not is_library(path)

    def _patch_argparse(self, module: Any) -> None:
        for name in ("parse_args", "parse_intermixed_args"):
            self._watch(module.ArgumentParser, name, parsers.of_argparse, vars)
        for name in ("parse_known_args", "parse_known_intermixed_args"):
            self._watch(module.ArgumentParser, name, parsers.of_argparse, None)

    def _patch_optparse(self, module: Any) -> None:
        self._watch(module.OptionParser, "parse_args", parsers.of_optparse, lambda r: vars(r[0]))

    def _patch_click(self, module: Any) -> None:
        base = vars(module).get("BaseCommand", module.Command)
        self._watch(base, "make_context", parsers.of_click, lambda r: r.params, position=1)

    def _patch_absl(self, module: Any) -> None:
        def values(_: Any) -> Any:
            return sys.modules["absl.flags"].FLAGS.flag_values_dict()

        self._watch(module.FlagValues, "__call__", parsers.of_absl, values)

    def _patch_omegaconf(self, module: Any) -> None:
        from_cli = module.OmegaConf.from_cli

        def watched(*args: Any, **options: Any) -> Any:
            if self._runs_the_script() and not self._has_parser:
                self._take_overrides()
                self._end_if(PARSER)
            return from_cli(*args, **options)

        module.OmegaConf.from_cli = staticmethod(watched)

    def _take_overrides(self) -> None:
        """The program takes `name=value`, so it gets the parameters in that form."""
        self._tell("hydra")
        kept = [word for word in sys.argv if word not in self._given["added"]]
        sys.argv[:] = kept + self._given["for_hydra"]

    def _watch(
        self,
        owner: Any,
        name: str,
        flags_of: Callable[[Any], Iterator[parsers.Flag]],
        values_of: Callable[[Any], Any] | None,
        position: int = 0,
    ) -> None:
        """Patch a method that parses the words at this position among its arguments.

        Without `values_of`, it returns the values and the words that it does not know.
        """
        parse = getattr(owner, name)

        @functools.wraps(parse)
        def watched(parser: Any, *args: Any, **options: Any) -> Any:
            words = args[position] if len(args) > position else options.get("args")
            if self._is_parsing or not self._is_of_command(words):
                return parse(parser, *args, **options)
            if sys._getframe(1).f_globals.get("__name__", "").startswith("hydra."):
                self._take_overrides()
                return self._unwatched(parse, parser, *args, **options)
            is_inner = options.get("parent") is not None  # click has described it with its group
            if not is_inner:
                self._describe(parser, flags_of, words, is_last=values_of is not None)
            result = self._unwatched(parse, parser, *args, **options)
            self._tell("parsed", values=settings.leaves((values_of or _known)(result)))
            return result if values_of else (result[0], self._left_over(result[1]))

        setattr(owner, name, watched)

    def _unwatched(self, parse: Callable[..., Any], *args: Any, **options: Any) -> Any:
        self._is_parsing = True
        try:
            return parse(*args, **options)
        finally:
            self._is_parsing = False

    def _is_of_command(self, words: Any) -> bool:
        """Whether the words are the command's. A program may also parse a list of its own."""
        if not self._runs_the_script():
            return False
        given = list.copy(sys.argv)[1:]
        return words is None or not given or any(word in given for word in words)

    def _describe(self, parser: Any, flags_of: Any, words: Any, is_last: bool) -> None:
        self._has_parser = True
        words = [str(word) for word in (list.copy(sys.argv)[1:] if words is None else words)]
        found = parsers.Description(words, self._given["added"])
        try:
            found.add(parser, flags_of)
        except Exception:
            self._observer.tell_fault()
            return
        self._tell(
            "parser",
            flags=found.flags,
            subcommands=found.subcommands,
            is_last=is_last and found.is_whole,
            is_closed=found.is_closed and found.is_whole,
        )
        if is_last:
            self._end_if(PARSER)
        options = {option for flag in found.flags for option in flag["options"]}
        self._knows_all = all(
            {f"--{name}", f"--{name.replace('_', '-')}"} & options for name in self._given["names"]
        )
        if self._until == OVERRIDES:
            _Override.on_split = self._splits_overrides
            added = self._given["added"]
            sys.argv[:] = [_Override(w) if w in added and w[0] != "-" else w for w in sys.argv]

    def _splits_overrides(self) -> None:
        self._tell("splits")
        self._end()

    def _left_over(self, words: list[str]) -> list[str]:
        """Watch whether the program uses the words that its parser did not know, or drops them."""
        if not words and self._knows_all:
            self._end_if(PARSER)
        _Words.on_use = functools.partial(self._tell, "used")
        sys.argv = _Words(list.copy(sys.argv))
        return _Words(words)


def _known(result: Any) -> Any:
    return vars(result[0])


def _noticing(base: Any, names: str, notice: Callable[..., None]) -> dict[str, Any]:
    """Return methods for a subclass of `base`, which call `notice` with their arguments first."""

    def noticed(name: str) -> Callable[..., Any]:
        def method(self: Any, *args: Any, **options: Any) -> Any:
            notice(*args)
            return getattr(base, name)(self, *args, **options)

        return method

    methods = {name: noticed(name) for name in names.split()}
    return {**methods, "__reduce__": lambda self: (base, (base.__getitem__(self, slice(None)),))}


def _on_search(*args: Any) -> None:
    if args[:1] in ((), ("=",)):  # Hydra's grammar reads it letter by letter
        _Override.on_split()


_Words: Any = type(
    "Words",
    (list,),
    _noticing(
        list, "__iter__ __len__ __getitem__ __contains__ __add__", lambda *_: _Words.on_use()
    ),
)
_Override: Any = type(
    "Override",
    (str,),
    {
        **_noticing(str, "split rsplit partition find index __contains__ __iter__", _on_search),
        "__str__": lambda self: self,
    },
)
