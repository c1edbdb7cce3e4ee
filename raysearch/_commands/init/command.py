"""`raysearch init`: writes a space for a script, or copies a shipped space or an example."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from ..._base.console import command, say
from ..._base.errors import InputError, suggest
from ..._base.files import user_path
from ..._space.loading import shipped_folder, shipped_spaces
from ..._space.program.config_file import ConfigFile
from .draft import Draft
from .settings import find_settings
from .survey import Survey, survey


def shipped_examples() -> dict[str, Path]:
    found = sorted(shipped_folder("examples").glob("[!_.]*"))
    return {path.name: path for path in found if path.is_dir()}


def write_starter(name: str, arguments: Sequence[str] = (), config: Path | None = None) -> None:
    if name.endswith(".py"):
        _write_for_script(user_path(name), arguments, config and user_path(config))
        return
    if arguments or config:
        raise InputError(f"Only a script takes arguments or --config, and '{name}' is none.")
    starters = shipped_spaces() | shipped_examples()
    if (source := starters.get(name.removesuffix(".yml"))) is None:
        raise InputError(
            f"Nothing called '{name}' ships. {suggest(name, starters)} For your own code, name its "
            "script, as in train.py."
        )
    if (copy := Path(source.name)).exists():
        raise InputError(f"{copy} is here already. Move it away to get a fresh copy.")
    if source.is_file():
        copy.write_bytes(source.read_bytes())
        say(f"Wrote {copy}. Edit it, then run: {command('tune', copy)}")
        return
    copy.mkdir()
    files = [copy / file.name for file in sorted(source.iterdir()) if file.is_file()]
    for file in files:
        shutil.copyfile(source / file.name, file)
    spaces = [file for file in files if file.suffix in (".yml", ".yaml")]
    run = command("tune", spaces[0]) if spaces else f"python {files[-1]}"
    say(f"Wrote {' and '.join(map(str, files))}. Put your own model in, or run it as it is: {run}")


def _write_for_script(script: Path, arguments: Sequence[str], config: Path | None) -> None:
    if not script.is_file():
        nearby = [str(file) for file in script.parent.glob("*.py")]
        advice = suggest(script, nearby) if nearby else "Run this in the folder of your project."
        raise InputError(f"There is no script {script}. {advice}")
    target = Path(f"{script.stem}.yml")
    if target.is_file() and b"command:" not in target.read_bytes():  # the script's own config
        target = Path(f"{script.stem}_space.yml")
    if target.exists():
        raise InputError(f"{target} is here already. Move it away to get a fresh copy.")
    if config:
        ConfigFile(config)  # a file that cannot be read is refused before the script runs

    say(f"Running {script} in a copy of this folder, up to its first update.")
    run = survey(script, arguments, config)
    found, failure = find_settings(run, config), run.answer.failure.rstrip(".")
    if not found.settings:
        raise InputError(_why_no_settings(run))
    draft = Draft(run, found)
    target.write_text(draft.text, "utf-8")
    say(f"Wrote {target}, which searches {', '.join(draft.searched) or 'nothing yet'}.")
    if failure and not any(setting.required for setting in found.settings):
        say(f"The draft may lack something, since the script {failure}.")
    if run.answer.has_resumed:
        say("It loaded an earlier run's state. Have it start afresh, or each trial continues that.")
    for line in draft.advice:
        say(line)
    say(f"Look it over, then see what a trial gets and reports: {command('check', target)}")


def _why_no_settings(run: Survey) -> str:
    by_hand = "write the space by hand: `raysearch init command` gives one to start from."
    if failure := run.answer.refusal or run.answer.failure:
        how = "cannot compose its config: " if run.answer.refusal else ""
        return (
            f"{run.script} showed no settings. It {how}{failure.rstrip('.')}.\nFix that, give the "
            f"arguments that it needs after two hyphens, or {by_hand}"
        )
    return (
        f"{run.script} takes no arguments and reads no config file with a learning rate, so its "
        f"settings lie in its code. Give it flags, name its file with --config, or {by_hand}"
    )
