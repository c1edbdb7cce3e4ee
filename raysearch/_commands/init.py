"""`raysearch init`: writes a space for a script, or copies a shipped space or an example."""

import shutil
from pathlib import Path

from .._base.console import command, say
from .._base.errors import InputError, suggest
from .._base.files import user_path
from .._space.loading import shipped_folder, shipped_spaces
from .._space.program.scaffold import scaffold


def shipped_examples() -> dict[str, Path]:
    found = sorted(shipped_folder("examples").glob("[!_.]*"))
    return {path.name: path for path in found if path.is_dir()}


def write_starter(name: str) -> None:
    if name.endswith(".py"):
        _write_for_script(user_path(name))
        return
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


def _write_for_script(script: Path) -> None:
    if not script.is_file():
        nearby = [str(file) for file in script.parent.glob("*.py")]
        advice = suggest(script, nearby) if nearby else "Run this in the folder of your project."
        raise InputError(f"There is no script {script}. {advice}")
    target = Path(f"{script.stem}.yml")
    if target.is_file() and b"command:" not in target.read_bytes():  # the script's own config
        target = Path(f"{script.stem}_space.yml")
    if target.exists():
        raise InputError(f"{target} is here already. Move it away to get a fresh copy.")
    draft = scaffold(script, Path.cwd())
    target.write_text(draft.text, "utf-8")
    say(f"Wrote {target}, which searches {', '.join(draft.searched) or 'nothing yet'}.")
    if draft.required:
        say(f"The script also needs {', '.join(draft.required)}. Fill that in under params.")
    say(f"Look it over, then see what a trial gets and reports: {command('check', target)}")
