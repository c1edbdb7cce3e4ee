"""Makes an environment with the oldest version of each dependency that pyproject.toml allows.

`make test-oldest` runs it. Torch and its GPU libraries take gigabytes, so those that are installed
here are linked into the new environment.
"""

import subprocess
import sys
import tomllib
import venv
from importlib.metadata import distributions
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
LINKED, GPU_LIBRARIES = ("torch", "torchvision", "triton"), ("nvidia", "cuda")


def floors():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [lines for name, lines in project["optional-dependencies"].items() if name != "dev"]
    for lines in [project["dependencies"], *extras]:
        for needed in map(Requirement, lines):
            (floor,) = (each.version for each in needed.specifier if each.operator in (">=", "~="))
            if needed.name not in LINKED:
                yield f"{needed.name}=={floor}"


def link_torch(site):
    """Return the pins that keep pip from replacing what was linked."""
    linked = [d for d in distributions() if d.name in LINKED or d.name.startswith(GPU_LIBRARIES)]
    for package in linked:
        for name in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not (site / name).exists():
                (site / name).symlink_to(package.locate_file(name))
    return [f"{package.name}=={package.version}" for package in linked]


folder = Path(sys.argv[1])
venv.create(folder, clear=True, symlinks=True, with_pip=True)
pins = [*link_torch(next(folder.glob("lib/python*/site-packages"))), *floors()]
install = [folder / "bin/pip", "install", "--no-compile", "--only-binary=:all:", "--editable", ROOT]
subprocess.run([*install, *pins, "hypothesis", "playwright", "pytest"], check=True)
