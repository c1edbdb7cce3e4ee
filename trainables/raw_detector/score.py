"""Maps detections back to an image's own pixels, and computes COCO's mAP from them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster

from .labelled.catalogue import Item
from .labelled.dataset import fitted, padding

_MOST_BOXES, _MOST_NAMED = 300, 20


def to_original(
    found: np.ndarray, height: int, width: int, size: int, shape: Sequence[int]
) -> np.ndarray:
    """Undo the resizing to `size` and the padding to `shape`."""
    inner, found = fitted(height, width, size), found.copy()
    shares = (found[:, 1:5] - padding(inner, shape) * 2) / (inner[::-1] * 2)
    found[:, 1:5] = shares.clip(0, 1) * ((width, height) * 2)
    return found[(found[:, 3] > found[:, 1]) & (found[:, 4] > found[:, 2])]


def coco_box(corners: Sequence[float]) -> dict[str, Any]:
    x0, y0, x1, y1 = map(float, corners)
    box = [round(value, 3) for value in (x0, y0, x1 - x0, y1 - y0)]
    return {"bbox": box, "area": round(box[2] * box[3], 3)}


def mean_average_precision(
    items: Sequence[Item], detections: Sequence[np.ndarray], names: Sequence[str]
) -> dict[str, float]:
    """Compute mAP over the classes that have a box in `items`."""
    truth, found = [], []
    for image, (item, rows) in enumerate(zip(items, detections, strict=True), 1):
        for crowd, boxes in enumerate((item.boxes, item.crowds)):
            for label, *corners in boxes * (1, *(item.width, item.height) * 2):
                truth.append(_entry(image, label, corners) | {"iscrowd": crowd})
        found += [_entry(image, row[0], row[1:5]) | {"score": row[5]} for row in rows.tolist()]
    frame = {
        "images": [{"id": image + 1} for image in range(len(items))],
        "categories": [{"id": label + 1} for label in range(len(names))],
    }
    sets = [
        COCO(frame | {"annotations": [entry | {"id": i} for i, entry in enumerate(entries, 1)]})
        for entries in (truth, found)
    ]
    scorer = COCOeval_faster(*sets, "bbox", print_function=lambda *_: None)
    scorer.params.maxDets = [_MOST_BOXES]
    scorer.params.areaRng, scorer.params.areaRngLbl = scorer.params.areaRng[:1], ["all"]
    scorer.evaluate()
    scorer.accumulate()
    precision = scorer.eval["precision"][..., 0, 0].mean(1)  # overlaps x classes; -1 if absent
    present = np.flatnonzero(precision[0] >= 0).tolist()
    scores = {"map50": precision[0, present].mean(), "map": precision[:, present].mean()}
    if 1 < len(present) <= _MOST_NAMED:
        scores |= {f"ap50/{names[label]}": precision[0, label] for label in present}
    return {name: float(value) for name, value in scores.items()}


def _entry(image: int, label: float, corners: Sequence[float]) -> dict[str, Any]:
    return {"image_id": image, "category_id": int(label) + 1, **coco_box(corners)}
