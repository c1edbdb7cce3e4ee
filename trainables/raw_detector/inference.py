"""Scores, draws and predicts with the ISP and the detector, which need no training state."""

import json
import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

import raysearch

from ..data import bit_depth
from ..predictions import check_apart, picture_path, read_inputs
from .detector import Adapted
from .detectors.darknet import is_darknet
from .detectors.from_transformers import is_transformers_model
from .detectors.yolo import Yolo
from .drawing import describe, draw_boxes, sheet, sheet_row, to_image
from .isp.filters import Recipe, replay
from .isp.pipeline import Pipeline
from .isp.policy import Actor
from .labelled.catalogue import Item, read_catalogue
from .labelled.dataset import DetectionSet, fit, fitted, padding
from .labelled.decoding import MIN_SIDE, decode, from_array, is_raw
from .labelled.loader import Loader
from .labelled.parts import SUFFIXES
from .labelled.unprocess import Camera
from .pretrained import Found, known_classes, make_detector, make_isp, matches, read_start
from .score import coco_box, mean_average_precision, to_original
from .spec import Params, Spec

log = logging.getLogger("raysearch")

_SHOWN, _POOR = 4, 0.1


class Result(NamedTuple):
    """What became of one image. The pictures are at the detector's size, without padding."""

    raw: Tensor
    processed: Tensor
    recipe: Recipe
    found: np.ndarray
    """n x 6 in the original's pixels: class, x0, y0, x1, y1, score."""


class Inference(Spec):
    """A trained ISP and detector with all that scoring and predicting need."""

    predicts_on = "IMAGES"

    params: Params
    detector: Yolo | Adapted
    isp: Pipeline | Actor
    found: Found
    kind: str
    names: list[str]
    ids: list[Any]
    bits: int | None
    """The bit depth of the 16-bit pictures that it was trained on."""
    shown: Sequence[tuple[Item, Result]] = ()

    def score(self, loader: Loader) -> dict[str, float]:
        items, detections, self.shown = [], [], []
        camera = Camera(self.kind, self.params).to(self.device)
        for batch in loader:
            own = [loader.dataset.items[index] for index in batch.indices]
            raw = camera.fixed(batch.pixels, [item.name for item in own])
            results = self._detect(raw, [(item.height, item.width) for item in own])
            self.shown = [*self.shown, *zip(own, results, strict=True)][:_SHOWN]
            items += own
            detections += [result.found for result in results]
        return mean_average_precision(items, detections, self.names)

    def pictures(self) -> dict[str, Any]:
        rows, pictures = [], {}
        for item, (raw, processed, recipe, found) in self.shown:
            shares = self._confident(found) / (1, *(item.width, item.height) * 2, 1)
            caption = f"{item.name[-30:]}: {describe(recipe)}"
            rows.append(sheet_row(raw, processed, shares, item.boxes, self.names, caption))
        if self.shown and self.kind.endswith("_hr"):
            item, result = self.shown[0]
            pictures["full_resolution"] = self._drawn(item.load(), item.name, self.kind, result)
        return {"detections": sheet(rows), **pictures} if rows else {}

    def warnings(self, metrics: Any) -> list[str]:
        if metrics.get("map50", 1) < _POOR:
            return ["It finds next to nothing. Look at its pictures, and train for longer."]
        return []

    @classmethod
    def params_for(cls, weights: Path) -> dict[str, Any] | None:
        if not (is_darknet(weights) if weights.is_file() else is_transformers_model(str(weights))):
            return None
        return {"weights": str(weights), "kind": "srgb", "isp": "none"}

    def load_export(self, params: Params, state: Found | None, seed: int) -> None:
        self.found = state or read_start(params.weights)
        if not isinstance(params.size, int):  # the training data has decided it
            params = params.model_copy(update={"size": self.found.get("size", params.side)})
        self.params = params
        if "names" not in self.found:
            raise raysearch.InputError(f"{params.weights} is a backbone alone. Name a detector.")
        self.kind = self.found.get("kind", "synthetic") if params.kind == "auto" else params.kind
        self.names, self.bits = self.found["names"], self.found.get("bits", 16 if state else None)
        self.ids = self.found.get("ids", list(range(len(self.names))))
        self.detector = make_detector(params, self.found, self.names, True)[0].to(self.device)
        self.isp = make_isp(params, self.found, True).to(self.device)

    def evaluate_split(self, split: str) -> dict[str, float] | None:
        catalogue = read_catalogue(self.params, self.bits)
        items = catalogue.splits["val"]
        if split == "test":
            if catalogue.held_out:  # such data has no splits, so all that is new is for testing
                items = catalogue.splits["train"] + items
            seen = set(self.found.get("seen", torch.zeros(0)).tolist())
            items = [i for i in catalogue.splits["test"] or items if i.fingerprint not in seen]
        if not any(len(item.boxes) for item in items):
            return None
        if all(place is None for place in matches(catalogue.names, self.found)):
            raise raysearch.InputError(
                f"The model knows {', '.join(known_classes(self.found)[:8])}, and the data has "
                f"{', '.join(catalogue.names[:8])}. Name data with the same classes."
            )
        catalogue.warn_of_losses()
        for note in catalogue.notes:
            log.info("%s", note)
        self.kind, self.names, self.ids = catalogue.kind, catalogue.names, catalogue.ids
        self.detector = make_detector(self.params, self.found, self.names, True)[0].to(self.device)
        return self.score(Loader(DetectionSet(items, self.kind, self.params, False), self.params))

    def predict(self, inputs: list[Path], folder: Path) -> None:
        check_apart(inputs, folder)
        images: list[dict[str, Any]] = []
        boxes: list[dict[str, Any]] = []
        written: set[Path] = set()
        darkened = 0
        read = partial(self._read, bits=bit_depth(inputs, self.bits))
        for _, name, (image, kind) in read_inputs(inputs, SUFFIXES, read, "image"):
            if kind.startswith("synthetic"):
                darkened += 1
            result = self._detect_one(image, name.name, kind)
            target = picture_path(folder, name, written)
            self._drawn(image, name.name, kind, result).save(target, compress_level=1)
            filters = [{"name": n, "settings": p.tolist()} for n, p in result.recipe]
            size = {"height": image.shape[0], "width": image.shape[1]}
            images.append(
                {"id": len(images) + 1, "file_name": name.as_posix(), **size, "filters": filters}
            )
            for label, *corners, score in self._confident(result.found).tolist():
                ids = {
                    "id": len(boxes) + 1,
                    "image_id": len(images),
                    "category_id": self.ids[int(label)],
                }
                boxes.append(ids | coco_box(corners) | {"score": round(score, 5), "iscrowd": 0})
        classes = [
            {"id": key, "name": name} for key, name in zip(self.ids, self.names, strict=True)
        ]
        content = {"images": images, "annotations": boxes, "categories": classes}
        (folder / "detections.json").write_text(json.dumps(content))
        if darkened:
            log.info(
                "Made %d 8-bit image(s) into dark RAW first, as in training. If they are RAW "
                "already, add params.kind=real.",
                darkened,
            )

    def infer(self, inputs: Any) -> list[dict[str, Any]]:
        """Find the boxes in one image: uint8 sRGB, or RAW in any form that a .npy file may have."""
        array = np.asarray(inputs)
        kind = self._kind_of(array.dtype != np.uint8 or array.shape[2:] != (3,))
        image = from_array(array, kind, self.params.raw, "The image")
        if min(image.shape[:2]) < MIN_SIDE:
            raise raysearch.InputError(f"Give an image of at least {MIN_SIDE} pixels a side.")
        rows = self._confident(self._detect_one(image, "", kind).found).tolist()
        return [{"name": self.names[int(r[0])], "box": r[1:5], "score": r[5]} for r in rows]

    def _read(self, path: Path, bits: int | None) -> tuple[np.ndarray, str]:
        kind = self._kind_of(is_raw(path) or self.params.raw.order is not None)
        return decode(path, kind, self.params.raw, bits), kind

    def _kind_of(self, raw: bool) -> str:
        """Choose an input's kind. A model trained on synthetic RAW takes real RAW as it is."""
        return "real" if raw and self.kind.startswith("synthetic") else self.kind

    def _exposed(self, image: np.ndarray, name: str, kind: str) -> Tensor:
        """Return an image as the ISP gets it, without darkening that is meant for another kind."""
        params = self.params
        if kind != self.kind:
            params = params.model_copy(update={"brightness": None, "noise": None})
        inside = np.full_like(image[..., :1], 255 if image.dtype == np.uint8 else 1)
        pixels = torch.from_numpy(np.concatenate([image, inside], 2))
        return Camera(kind, params).to(self.device).fixed(pixels[None], [name])[0]

    def _detect_one(self, image: np.ndarray, name: str, kind: str) -> Result:
        size = self.params.side
        small = self._exposed(fit(image, size), name, kind)
        (height, width), (left, top) = small.shape[1:], padding(small.shape[1:], (size, size))
        padded = F.pad(small, (left, size - width - left, top, size - height - top))
        return self._detect(padded[None], [image.shape[:2]])[0]

    @torch.no_grad()
    def _detect(self, raw: Tensor, sizes: Sequence[Sequence[int]]) -> list[Result]:
        processed, recipes = self.isp.eval()(raw)
        size, shape, results = self.params.side, raw.shape[2:], []
        # YOLO is trained on padded images. The others get each one bare, as in their libraries.
        padded = self.detector.eval().detect(processed) if isinstance(self.detector, Yolo) else None
        for row, (height, width) in enumerate(sizes):
            inner = fitted(height, width, size)
            left, top = padding(inner, shape)
            area = (row, slice(None), slice(top, top + inner[0]), slice(left, left + inner[1]))
            rows = padded[row] if padded else self.detector.eval().detect(processed[area][None])[0]
            found = to_original(rows.cpu().numpy(), height, width, size, shape if padded else inner)
            results.append(Result(raw[area], processed[area], recipes[row], found))
        return results

    def _drawn(self, image: np.ndarray, name: str, kind: str, result: Result) -> Any:
        """Draw the boxes at full resolution, under the filters chosen on the small image."""
        processed = replay(self._exposed(image, name, kind), result.recipe)
        return draw_boxes(to_image(processed), self._confident(result.found), self.names)

    def _confident(self, found: np.ndarray) -> np.ndarray:
        return found[found[:, 5] >= self.params.predict.confidence]
