"""Decides which stored trials still compete, so that a leaderboard holds one problem.

`problems.json` holds each problem that the study has had, what its trials have read, and the trials
that the last change displaced, which `--keep-scores` brings back.
"""

import json
import logging
import shlex
from collections import ChainMap
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields, replace
from functools import partial
from typing import Any

from ..._base.console import counted
from ..._base.errors import InputError
from ..._base.nested import MISSING, dotted, within
from ..._space.code_kind import CodeKind
from ..._space.python_objects import will_last
from ..._space.space import Space
from ..._trainable.user_code import in_file
from .. import format2
from ..copies import read_checked, write_twice
from ..fingerprints.code import SCRIPT_SUFFIXES, of_quoted_source, of_script
from ..fingerprints.data import of_files
from ..folder import Manifest, StudyFolder
from ..notes import Notes
from ..trial import TrialRecord
from .description import (
    Problem,
    as_now,
    changed_values,
    describe_problem,
    describe_values,
    root_of_names,
)
from .given_paths import find_paths, in_settings
from .identity import CONTENT
from .input_files import name_of, path_of
from .inputs import UNKNOWN, Inputs, StoredInputs
from .reads import FilesRead, Uses

log = logging.getLogger("raysearch")

_NAMED_CHANGES = 5


@dataclass
class _History:
    """The content of `problems.json`. The names of its fields are stored keys."""

    problems: dict[str, dict[str, Any]] = field(default_factory=dict)
    current: str = ""
    displaced: list[str] = field(default_factory=list)
    overtaken: list[str] = field(default_factory=list)
    """The trials that an edit displaced during the last run."""
    inputs: dict[str, Any] = field(default_factory=dict)
    """A `StoredInputs`."""
    ran_with: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For each trial whose fixed values `--keep-scores` replaced, the values that it ran with."""


class Leaderboard:
    """The problems of a study. Call `admit` when the study is opened."""

    problem: str
    """The id of the problem that new trials are scored on. `admit` sets it."""

    def __init__(self, space: Space, folder: StudyFolder, before: Manifest | None) -> None:
        self._space, self._folder, self._before = space, folder, before
        self._history = _History()
        stored = StoredInputs()
        # Without this file, a trial is judged by its stored source and its values.
        with suppress(FileNotFoundError, ValueError, TypeError, AttributeError):
            self._history = _read_history(folder)
            stored = StoredInputs(**self._history.inputs)
        self._home = space.folder.resolve()
        self.inputs = Inputs(space.settings, self._home, stored)
        if space.kind is CodeKind.CLASS:  # a class runs in the project itself
            self.inputs.originals |= self.inputs.in_use
        self._unused: dict[str, set[str]] = {}
        self._named: dict[tuple[str, ...], set[str]] = {}
        self._upgraded: set[str] = set()
        self._saved = ""
        self._held: dict[str, Any] | None = None
        self._stored_sources: dict[str, Problem] = {}

    def admit(
        self,
        trials: Iterable[TrialRecord],
        notes: Notes,
        *,
        keep_scores: bool = False,
        retry_failed: bool = False,
    ) -> tuple[list[TrialRecord], Notes]:
        """Return the trials as they now stand, and the notes to set.

        Raises `InputError`, with nothing written, if a change would spend a budget twice unasked.
        """
        trials, history = list(map(self._with_inputs, trials)), self._history
        self._describe(trials)
        changes = {trial.name: self._changes(trial) for trial in trials}
        leaving = [trial for trial in trials if trial.competes and changes[trial.name]]
        scored = [
            trial for trial in leaving if trial.reports and (retry_failed or not trial.broken)
        ]
        lines = _summary(changes[trial.name] for trial in reversed(leaving))
        finished = notes.get("finished", all(trial.ended for trial in trials))
        returns = any(t.reports and not t.competes and not changes[t.name] for t in trials)
        if scored and not (keep_scores or returns) and (retry_failed or not finished):
            raise InputError(_refusal(lines, len(scored), finished))

        names = [trial.name for trial in leaving]
        displaced = [*([] if scored else history.displaced), *history.overtaken, *names]
        kept = set(displaced) if keep_scores else set()
        if not scored:  # no score is at stake, so trials that have yet to run take the change
            kept |= {t.name for t in leaving if retry_failed or not t.ended}
        admitted = [self._judge(t, not changes[t.name], t.name in kept) for t in trials]
        out = {trial.name for trial in admitted if not trial.competes}
        history.displaced = [name for name in dict.fromkeys(displaced) if name in out]
        self._announce(trials, admitted, lines, keep_scores)

        new_notes = self._notes(trials, admitted, notes)
        if keep_scores:  # they are stored as displaced until the caller has surely saved them
            history.displaced = [*dict.fromkeys(displaced)]
        history.current, history.overtaken = self.problem, []
        self.save()
        return admitted, new_notes

    def hold(self, trials: Iterable[TrialRecord], keep_scores: bool) -> None:
        """In place of `admit`, keep the stored problem. Raise `InputError` if it has changed."""
        trials = list(map(self._with_inputs, trials))
        self._describe(trials)
        lines = _summary(self._changes(trial) for trial in trials if trial.competes)
        if lines and not keep_scores:
            raise InputError(
                f"The problem has changed since the search: {lines}. New scores would not compare "
                "with the old. Undo the edit or, if it changes no score, add --keep-scores."
            )
        self.problem = self._history.current or self.problem
        self._held = self._history.problems.get(self.problem)

    def note_read(self, key: str, read: FilesRead, stable: Collection[str]) -> str:
        """Add what a trial has read to the problem. Return the new id of the trial's inputs."""
        key, known = self.inputs.take(key, read, stable), self.inputs.stored.libraries
        other = {name for name, now in read.libraries.items() if known.get(name, now) != now}
        if other - self._upgraded:
            lines = (f"{n} was {known[n]} and is now {read.libraries[n]}" for n in sorted(other))
            log.warning(
                "A library has changed: %s. Earlier trials still compete. If that changes scores, "
                "give --out a new folder.",
                _summary([list(lines)]),
            )
        self._upgraded |= other
        known |= read.libraries
        self.save()
        return key

    def displace(self, trials: list[TrialRecord], edited: Mapping[str, str]) -> list[TrialRecord]:
        """Return those of the trials that read an input which was edited while they ran.

        They no longer compete. One that started after the edit belongs to the edited problem.
        """
        displaced, edited_at = [], {name: self.inputs.last_edit(name) for name in edited}
        for trial in trials:
            if names := edited.keys() & self.inputs.of(trial.inputs):
                read = {n: edited[n] if trial.started > edited_at[n] else UNKNOWN for n in names}
                problem = replace(self._now, data=self._now.data | self.inputs.fingerprints | read)
                self._history.problems[problem.id] = asdict(problem)
                displaced.append(replace(trial, competes=False, problem=problem.id))
        self._history.overtaken += [trial.name for trial in displaced]
        self.save()
        return displaced

    def save(self) -> None:
        """Store the problem with all that trials have read by now. Its id stays as it is."""
        history, fingerprints, held = self._history, self.inputs.fingerprints, self._held
        data = fingerprints | held["data"] if held else self._now.data | fingerprints
        history.problems[self.problem] = (held or vars(self._now)) | {"data": data}
        history.inputs = vars(self.inputs.stored)
        if (content := json.dumps(vars(history), indent=2)) != self._saved:
            write_twice(self._folder.problems, content)
            self._saved = content

    def _describe(self, trials: list[TrialRecord]) -> None:
        history, space = self._history, self._space
        with_content = self._before is not None and CONTENT not in self._before.identity
        now = describe_problem(space, with_content)
        last = Problem(**history.problems.get(history.current, {"settings": {}, "code": {}}))
        wanted = set().union(*map(self.inputs.of, {trial.inputs for trial in trials}))
        if space.kind.has_own_loop:  # these are read before a trial can tell of them
            given = (n for n in self._given(space.tree) if path_of(n, self._home).is_file())
            wanted |= {*given, *self._code_files(now.code)}
        self.inputs.describe({n: p for n, p in last.data.items() if n not in now.data}, wanted)
        self._now = replace(now, data=self.inputs.fingerprints | now.data)
        self.problem = history.current if self._now == last else self._now.id

    def _with_inputs(self, trial: TrialRecord) -> TrialRecord:
        """Give a trial that recorded no reads all that its problem named, but others' options."""
        if self.inputs.knows(trial.inputs) or not (trial.reports and self._space.kind.has_own_loop):
            return trial
        old = self._history.problems.get(trial.problem, {"code": {}, "data": {}})
        names = (old["data"].keys() | self._code_files(old["code"])) - self._given(self._space.tree)
        names |= self._given(trial.params)
        names -= {name for name, content in old["data"].items() if content == of_files({})}
        uses = Uses(guessed={name: [name] for name in names}, second_hand=True)
        return replace(trial, inputs=self.inputs.add("", uses))

    def _given(self, params: Any) -> set[str]:
        """Return the files and folders that the command, the config and these parameters name."""
        texts = tuple(in_settings(self._space.settings, params))
        if texts not in self._named:
            self._named[texts] = {name_of(p, self._home) for p in find_paths(texts, self._home)}
        return self._named[texts]

    def _code_files(self, code: Iterable[str]) -> set[str]:
        """Return the files of a problem's code, by their names as inputs."""
        paths = map(partial(path_of, home=root_of_names(self._space)), code)
        return {name_of(path, self._home) for path in paths if path.is_file()}

    def _changes(self, trial: TrialRecord) -> list[str]:
        """Name all that has changed since the trial was scored."""
        if not trial.competes and not trial.problem and not trial.source:
            return ["its record is lost"]
        old = self._problem_of(trial)
        if self._space.kind is CodeKind.CLASS:
            return self._now.changes_from(old)
        values = describe_values(self._changed_values(trial), old.searched)
        return self._now.changes_from(old, self._unused_by(trial.inputs)) + values

    def _unused_by(self, key: str) -> set[str]:
        """Return the files that a trial has not read. Without the hook, all code counts."""
        if key not in self._unused:
            code = {name for name in self._now.code if name.endswith(SCRIPT_SUFFIXES)}
            known = self.inputs.fingerprints.keys()
            files = known | code if self.inputs.is_observed(key) else known - code
            self._unused[key] = files - self.inputs.of(key)
        return self._unused[key]

    def _changed_values(self, trial: TrialRecord) -> dict[str, tuple[Any, Any]]:
        """A fork has had a value only if it had it all along."""
        stages = trial.stages[-1:] if self._space.recipe else trial.stages
        return dict(ChainMap(*(changed_values(self._space, stage.params) for stage in stages)))

    def _judge(self, trial: TrialRecord, unchanged: bool, kept: bool) -> TrialRecord:
        if kept and not unchanged and self._space.kind.has_own_loop:
            values, searched = self._changed_values(trial), self._problem_of(trial).searched
            # To fix a searched parameter at another value is no edit that leaves a score as it is.
            kept = not any(within(name, searched) for name in values)
            if kept and values:
                trial = trial.with_params(partial(as_now, self._space))
                ran_with = {n: None if old is MISSING else old for n, (old, _) in values.items()}
                known = self._history.ran_with
                known[trial.name] = ran_with | known.get(trial.name, {})
        competes = unchanged or kept
        problem = self.problem if competes else trial.problem or self._remember(trial)
        return replace(trial, competes=competes, problem=problem)

    def _problem_of(self, trial: TrialRecord) -> Problem:
        if stored := self._history.problems.get(trial.problem):
            return Problem(**stored)
        if trial.source not in self._stored_sources:
            self._stored_sources[trial.source] = self._from_stored_source(trial.source)
        return self._stored_sources[trial.source]

    def _remember(self, trial: TrialRecord) -> str:
        """Store a problem that was recovered, since the next manifest no longer tells it."""
        if not trial.source:
            return ""
        problem = self._problem_of(trial)
        self._history.problems[problem.id] = asdict(problem)
        return problem.id

    def _from_stored_source(self, version: str) -> Problem:
        """Recover a problem that is not stored, from the trial's source and the manifest."""
        assert self._before
        copy, code = self._folder.sources / version, {}
        for name in self._now.code:
            if (copy / name).is_file():
                code[name] = of_script(copy / name)
        place = in_file(self._space.settings.trainable)
        if place and not will_last(place[0]) and (copy / place[0].name).is_file():
            old, new = (of_quoted_source(f.read_bytes()) for f in (copy / place[0].name, place[0]))
            code |= {f"the code of {place[1]}": old} if old != new else {}
        words = self._before.identity["trainable"]
        settings: dict[str, Any] = {} if self._space.kind.has_own_loop else {"score_version": 1}
        if isinstance(words, list):
            settings["the command"] = shlex.join(words)
        searched = [dotted(tuple(path)) for path in self._before.searched]
        return Problem(settings=settings, code=code, searched=searched)

    def _notes(self, before: list[TrialRecord], now: list[TrialRecord], notes: Notes) -> Notes:
        """Return the notes that change: only trials that compete have spent time, or decided."""
        if [trial.competes for trial in before] == [trial.competes for trial in now]:
            return {}
        was, will_be = (
            sum(report.seconds for trial in trials if trial.competes for report in trial.reports)
            for trials in (before, now)
        )
        seconds = notes.get("seconds", 0.0) * will_be / was if was else will_be
        changed: Notes = {"seconds": seconds, "confirmation": {}}
        stays = any(
            old.competes and new.competes and new.reports
            for old, new in zip(before, now, strict=True)
        )
        return changed if stays else changed | {"decided": {}, "generation": None}

    def _announce(
        self, before: list[TrialRecord], now: list[TrialRecord], lines: str, keep_scores: bool
    ) -> None:
        pairs = [(old, new) for old, new in zip(before, now, strict=True) if old.reports]
        pairs = [(old, new) for old, new in pairs if old.confirms is None]
        left = sum(old.competes and not new.competes for old, new in pairs)
        back = sum(new.competes and not old.competes for old, new in pairs)
        if left:
            advice = (
                "" if keep_scores or back else " If the edit changes no score, add --keep-scores."
            )
            log.warning(
                "%s, so %s can no longer win. Such trials still guide the sampler, and no longer "
                "count against the budget.%s",
                *(lines, counted(left, "earlier trial"), advice),
            )
        elif lines and keep_scores:
            log.info("The earlier scores are kept, though %s.", lines)
        if back:
            log.info("%s can win again.", counted(back, "earlier trial"))


def current_problem(folder: StudyFolder) -> Problem | None:
    """Return the problem that a study's trials compete on, or None if it has stored none."""
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        history = _read_history(folder)
        return Problem(**history.problems[history.current])
    return None


def _read_history(folder: StudyFolder) -> _History:
    stored = format2.upgrade_problems(json.loads(read_checked(folder.problems)))
    return _History(**{f.name: stored[f.name] for f in fields(_History) if f.name in stored})


def _summary(changes: Iterable[list[str]]) -> str:
    lines = list(dict.fromkeys(line for each in changes for line in each))
    if len(lines) > _NAMED_CHANGES:
        lines[_NAMED_CHANGES:] = [f"and {len(lines) - _NAMED_CHANGES} more"]
    return "; ".join(lines)


def _refusal(lines: str, count: int, finished: bool) -> str:
    why = "--retry-failed was given" if finished else "the study is unfinished"
    return (
        f"The problem has changed, and {why}: {lines}. Its scored trials ({count}) could no longer "
        "win, and the budget would be spent again. If the edit changes no score, add "
        "--keep-scores (keep_scores=True in Python). For a fresh start, give --out a new folder."
    )
