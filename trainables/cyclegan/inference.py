"""Scores and translates with the two generators, which need no training state."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

import raysearch

from ..data import MIN_HELD_OUT, bit_depth, fingerprints, from_bytes, read_picture, to_bytes
from ..files import PICTURES
from ..pictures import grid
from ..predictions import check_apart, picture_path, read_inputs
from ..weights import lacking
from .domain import Domain, read_plain
from .inception import InceptionScorer
from .pretrained import make_generators, read_networks
from .score import WAYS, Scorer
from .sources import find_domains
from .spec import Params, Spec

_SHOWN, _AT_ONCE, _MAX_TEST = 5, 4, 1000


class Inference(Spec):
    """The two trained generators with all that scoring and translating need."""

    predicts_on = "IMAGES"

    params: Params
    generators: nn.ModuleDict
    seen: Tensor
    seen_as: list[Any] | None
    """The size and the filter at which `seen` was taken. None for official weights."""
    bits: Sequence[int | None]
    """For each domain, the bit depth of the 16-bit files that it was trained on."""
    ways: Sequence[str] = WAYS
    """The directions that have trained weights."""

    def score_on(self, params: Params, held_out: Sequence[Tensor]) -> None:
        self.held_out = held_out
        self.scorers: list[Scorer | InceptionScorer] = []
        if all(map(len, held_out)):
            self.scorers.append(Scorer(params.score_network, held_out))
            if params.inception:
                self.scorers.append(InceptionScorer(params.inception, held_out))

    def evaluate(self) -> dict[str, float]:
        if not self.scorers:
            return {}
        made = [self._translate(way, x) for way, x in zip(WAYS, self.held_out, strict=True)]
        return {name: value for scorer in self.scorers for name, value in scorer(made).items()}

    def translation_grid(self, examples: Sequence[Tensor]) -> Tensor:
        """Draw rows of an A, its translation and its reconstruction, then the same for a B."""
        count, columns = min(_SHOWN, *map(len, examples)), []
        for way, back, images in zip(WAYS, reversed(WAYS), examples, strict=True):
            made = self._translate(way, images[:count])
            columns += [images[:count], made, self._translate(back, made)]
        return grid(torch.stack(columns, 1).flatten(0, 1), len(columns))

    def warnings(self, metrics: Mapping[str, float]) -> list[str]:
        if metrics and metrics["gap"] >= metrics["gap_untranslated"]:
            return ["It scores no better than the untranslated images. Train for longer."]
        return []

    @classmethod
    def params_for(cls, weights: Path) -> dict[str, Any] | None:
        try:
            read_networks(str(weights))
        except raysearch.InputError:
            return None
        return {"weights": str(weights)}

    def load_export(self, params: Params, state: dict[str, Any] | None, seed: int) -> None:
        found = read_networks(str(params.weights)) if state is None else state
        self.params, self.ways = params, [way for way in WAYS if way in found]
        self.seen = found.get("seen", torch.zeros(0, dtype=torch.int64))
        self.seen_as = found.get("seen_as")
        self.bits = found.get("bits", [None, None] if state is None else [16, 16])
        self.generators = make_generators(params, found).to(self.device)
        for way, generator in self.generators.items():
            if way in found and (missing := lacking(cast(Any, generator).loaded)):
                raise raysearch.InputError(
                    f"{params.weights} lacks {missing[0]} of {way}. Name whole weights, or train "
                    "from these."
                )

    def evaluate_split(self, split: str) -> dict[str, float] | None:
        params = self.params
        if len(self.ways) < len(WAYS):
            raise raysearch.InputError(
                "A score needs both generators. Name the folder that holds them."
            )
        if self.seen_as is None and params.data is None:
            raise raysearch.InputError(
                "Name the images to score these weights on: params.data=DIR."
            )
        if self.seen_as not in (None, [params.size, params.resize]):
            raise raysearch.InputError(
                "At another size or resize, the images that the study saw cannot be told from new "
                "ones. Leave params.size and params.resize as they were."
            )
        sets = []
        for source, bits in zip(find_domains(params.data, params.size), self.bits, strict=True):
            if split == "validation":
                sets.append(Domain(source, params, self.device, bits).held_out)
            else:
                files = source.train if source.test is None else source.test
                depth = bit_depth([source.train, source.test], bits)
                images = read_plain(files, params, _MAX_TEST, depth)
                sets.append(images[~torch.isin(fingerprints(images), self.seen)].to(self.device))
        if min(map(len, sets)) < MIN_HELD_OUT:
            return None
        self.score_on(params, sets)
        return self.evaluate()

    def predict(self, inputs: list[Path], folder: Path) -> None:
        check_apart(inputs, folder)
        written: set[Path] = set()
        bits = bit_depth(inputs, self.bits[WAYS.index(self._direction())])
        read = partial(read_picture, bits=bits)
        for _, name, image in read_inputs(inputs, PICTURES, read, "image"):
            Image.fromarray(self.infer(image)).save(picture_path(folder, name, written))

    def infer(self, inputs: Any) -> np.ndarray:
        """Translate uint8 RGB of any size: one H x W x 3 image, or N of them."""
        way, images = self._direction(), np.array(inputs)
        if images.dtype != np.uint8 or images.ndim not in (3, 4) or images.shape[-1] != 3:
            raise raysearch.InputError(
                f"Give uint8 H x W x 3 images, not {images.dtype} {images.shape}."
            )
        batch = torch.from_numpy(images.reshape(-1, *images.shape[-3:])).to(self.device)
        return to_bytes(self._translate(way, from_bytes(batch))).cpu().numpy().reshape(images.shape)

    def _direction(self) -> str:
        way = self.params.predict.direction or self.ways[0]
        if way not in self.ways:
            raise raysearch.InputError(
                f"These weights translate {self.ways[0]} only. For {way}, name the other generator."
            )
        return way

    @torch.no_grad()
    def _translate(self, way: str, images: Tensor) -> Tensor:
        generator = self.generators[way].eval()
        return torch.cat([generator(part) for part in images.split(_AT_ONCE)])
