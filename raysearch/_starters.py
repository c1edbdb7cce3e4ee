"""`raysearch init`: copies a shipped search space, or an example to make one's own."""

import shutil
from pathlib import Path

from ._base.console import command, say
from ._base.errors import InputError, suggest
from ._space.space import shipped_folder, shipped_spaces


def shipped_examples() -> dict[str, Path]:
    found = sorted(shipped_folder("examples").glob("[!_.]*"))
    return {path.name: path for path in found if path.is_dir()}


def write_starter(name: str) -> None:
    starters = shipped_spaces() | shipped_examples()
    if (source := starters.get(name.removesuffix(".yml"))) is None:
        raise InputError(f"Nothing called '{name}' ships. {suggest(name, starters)}")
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
