"""Finds the two domains in whatever `params.data` names."""

import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import raysearch

from ..cache import cache_folder, stamp
from ..photographs import demo_domains

PUBLIC_URL = "https://efrosgans.eecs.berkeley.edu/cyclegan/datasets/{}.zip"
# The SHA-256 of each zip, as TensorFlow Datasets records it. It has no record of two of them.
PUBLIC = {
    "ae_photos": None,
    "apple2orange": "845a191e9af8926408ea597001cd03a452e3300a1f44a79fe329b3d59f6e3eb8",
    "cezanne2photo": "3a6c10ca21f9485862f1cbd707744b9dc258954a04631271d23a3605eeb63cff",
    "facades": "9a31ebf3a31b9b5cd195dd5bf62e9308e00cb94604d1019e3889ac84248695c0",
    "grumpifycat": None,
    "horse2zebra": "a74d9d392eecca9966b51287a76ca126af473d9de4f3e8fc0e9cda08fa1730a1",
    "iphone2dslr_flower": "8fcb5e374d631b107e1d961b8c4cd0a186aa2a4ff3e279923f4c426128de7113",
    "maps": "639534f69dbf9f36bef8d6292a7698006361221f83f0285d7c9ca78afe6e8a9e",
    "monet2photo": "88f91b00fc228f97c9411fbf1880ec1d119c98f1722e4cfcfaa2fb35fac05b04",
    "summer2winter_yosemite": "167fe1726807a9d22bd106b4a6c0bd7953b688af924ac1bf967439c4961e49f9",
    "ukiyoe2photo": "02a2a2fb5ecf425ca1bf86aca7304377da64a2a1d3b86df54eb65e4068bf3b08",
    "vangogh2photo": "362c3473e70be0944bda08d49d660eafdc2854df55d697835b8186d1d79caaff",
}
LAYOUT = (
    "Expected a folder or zip with images in trainA/ and trainB/ (and, if you like, testA/ and "
    "testB/), two folders as 'params.data=[horses, zebras]', or a public set such as horse2zebra."
)


@dataclass(frozen=True)
class Source:
    """Where one domain's training and test images come from."""

    train: Path | Iterable[Any]
    test: Path | Iterable[Any] | None = None


def find_domains(data: str | tuple[str, str] | None, size: int) -> tuple[Source, Source]:
    parts: Mapping[str, Any]
    if data is None:
        parts = dict(zip(("traina", "trainb"), demo_domains(size), strict=True))
    elif isinstance(data, tuple):
        parts = {"traina": Path(data[0]), "trainb": Path(data[1])}
    elif (made := raysearch.call_data_function(data)) is None:
        parts = _folders(_root(data))
    elif isinstance(made, Sequence) and len(made) == 2:
        parts = {"traina": made[0], "trainb": made[1]}
    elif isinstance(made, Mapping):
        parts = {str(name).lower(): images for name, images in made.items()}
    else:
        raise raysearch.InputError(
            f"{data} must return two data sets, or a dict by trainA, trainB."
        )
    for name in ("trainA", "trainB"):
        if name.lower() not in parts:
            raise raysearch.InputError(f"params.data: {data} has no {name}. {LAYOUT}")
    return Source(parts["traina"], parts.get("testa")), Source(parts["trainb"], parts.get("testb"))


def _root(data: str) -> Path:
    path = Path(data)
    if not path.exists():
        if data not in PUBLIC:
            raise raysearch.InputError(
                f"params.data: {data} does not exist. {LAYOUT} Public sets: {', '.join(PUBLIC)}."
            )
        checked = f"#sha256={PUBLIC[data]}" if PUBLIC[data] else ""
        path = raysearch.download(PUBLIC_URL.format(data) + checked)
    return path if path.is_dir() else _unpacked(path)


def _folders(root: Path) -> dict[str, Path]:
    inside = sorted(p for p in root.iterdir() if p.is_dir() and not _is_stray(p))
    named = {path.name.lower(): path for path in inside}
    if named.keys() & {"traina", "trainb", "testa", "testb", "train", "test"}:
        return named
    if len(inside) == 2:  # such as horses/ and zebras/
        return {"traina": inside[0], "trainb": inside[1]}
    return _folders(inside[0]) if len(inside) == 1 else {}  # a zip's own top folder


def _is_stray(folder: Path) -> bool:
    """Tell whether a folder is hidden, or is a study or an export that lies among the data."""
    ours = ("study.json", "*/study.json", "export.json")
    return folder.name.startswith((".", "__")) or any(any(folder.glob(mark)) for mark in ours)


def _unpacked(archive: Path) -> Path:
    folder = cache_folder("unpacked") / stamp([archive])
    if not folder.is_dir():
        staged = tempfile.mkdtemp(dir=folder.parent)
        try:
            with zipfile.ZipFile(archive) as file:
                file.extractall(staged)
            Path(staged).rename(folder)
        except Exception as error:  # each compression raises its own type for a damaged file
            if not folder.is_dir():  # unless another worker got there first
                raise raysearch.InputError(f"Cannot unpack {archive}: {error}. {LAYOUT}") from error
        finally:
            shutil.rmtree(staged, ignore_errors=True)
    return folder
