"""Lists and draws weights for `raysearch inspect`."""

import math
import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from importlib.resources import files
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageOps
from torch import Tensor

from .._base.console import say, shown
from .._base.environment import quiet_libraries
from .._base.errors import InputError, suggest
from .._base.files import user_path
from .._study.folder import is_study
from .._trainable.readers.images import read_images
from .._trainable.readers.weights import read_weights
from .._trainable.user_code import registered_trainables
from .saved import read_saved
from .tiles import kernel_planes, pages, to_grey

_KERNEL_ZOOM, _IMAGE_SIDE = 8, 63


def run_inspect(
    source: str, to: Path | None, layer: str | None, planes: int, image: Path | None
) -> None:
    path = user_path(source)
    with quiet_libraries():
        weights = read_weights(read_saved(path, ()).state if is_study(path) else source)
    width = min(60, max(map(len, weights)))
    for key, value in weights.items():
        shape = " x ".join(map(str, value.shape)) or "scalar"
        say(f"{key:{width}}  {shape:24}  {str(value.dtype).removeprefix('torch.')}")
    say(f"{len(weights)} tensors, {sum(value.numel() for value in weights.values()):,} values")

    kernels = {key: value for key, value in weights.items() if value.ndim >= 4 and value.numel()}
    maps = _feature_maps(weights, kernels, image)
    if layer:
        names = [*kernels, *maps]
        chosen = {
            name for name in names if fnmatchcase(name, layer) or fnmatchcase(name, f"{layer}.*")
        }
        if not chosen:
            raise InputError(
                f"No convolution or feature map matches '{layer}'. {suggest(layer, names)}"
            )
    else:  # the first and the last kernels that are more than a point, and every map
        wide = [key for key, value in kernels.items() if value.shape[-1] > 1]
        chosen = {*wide[:1], *wide[-1:], *maps}
    if not chosen:
        say("There is no convolution to draw.")
        return

    folder = user_path(to or f"inspect-{_file_name(path.resolve().stem)}").resolve()
    for key in chosen & kernels.keys():
        grey, name = kernel_planes(kernels[key].float().numpy(), planes), _file_name(key)
        for index, plane in enumerate(grey):
            _save(plane, folder / "kernels" / name / f"{index}.png")
        large = grey.repeat(_KERNEL_ZOOM, 1).repeat(_KERNEL_ZOOM, 2)
        _, sheet = next(pages(large, math.ceil(len(large) ** 0.5) * (max(large.shape[1:]) + 1)))
        _save(sheet, folder / "kernels" / f"{name}.png")
    for key in chosen & maps.keys():
        grey = to_grey(maps[key].float().numpy())
        for span, page in pages(grey.reshape(-1, *grey.shape[-2:])[:planes]):
            _save(page, folder / "feature_maps" / f"{_file_name(key)}_{span}.png")
    for kind, drawn in (("kernels", kernels), ("feature_maps", maps)):
        if listed := [name for name in drawn if name in chosen]:
            say(f"In {shown(folder / kind)}: {', '.join(listed)}")


def _feature_maps(
    weights: Mapping[str, Tensor], kernels: Mapping[str, Tensor], image: Path | None
) -> Mapping[str, Tensor]:
    """Returns the maps of a trainable that knows these weights, or those of the first layer."""
    for _, trainable in registered_trainables():
        if maps := trainable.feature_maps(weights):
            return maps
    for key, weight in kernels.items():
        if weight.ndim == 4 and weight.shape[1] in (1, 3):
            source = image or str(files("skimage") / "data/astronaut.png")
            _, picture = next(read_images(source, lambda i: ImageOps.fit(i, (_IMAGE_SIDE,) * 2)))
            x = torch.from_numpy(picture).permute(2, 0, 1) / 127.5 - 1
            x = x if weight.shape[1] == 3 else x.mean(0, keepdim=True)
            padding = [(side - 1) // 2 for side in weight.shape[2:]]
            return {key: F.conv2d(x, weight.float(), padding=padding)}
    return {}


def _file_name(key: str) -> str:
    return re.sub(r"[^\w.-]|^\.", "_", key)[:150]


def _save(grey: np.ndarray, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(grey).save(path)
