"""Small labelled sets for the detector's tests: each object is a rectangle of its class's colour."""

import json

import numpy as np
from PIL import Image

from raysearch_trainables.raw_detector.labelled.catalogue import read_catalogue
from raysearch_trainables.raw_detector.spec import Params

NAMES = ["red", "green"]
SIZES = [(60, 80), (80, 50), (40, 80), (64, 64), (90, 120), (80, 40), (48, 96), (70, 70)]


def scene(index):
    """An image, and its boxes as class, x, y, width, height in pixels."""
    random, (height, width) = np.random.default_rng(index), SIZES[index % len(SIZES)]
    image, boxes = np.full((height, width, 3), (0, 0, 120), np.uint8), []
    for half in range(2):
        label, (w, h) = (index + half) % 2, random.integers(12, 17, 2).tolist()
        x = half * width // 2 + int(random.integers(1, width // 2 - w))
        y = int(random.integers(1, height - h))
        image[y : y + h, x : x + w] = np.eye(3)[label] * 255
        boxes.append((label, x, y, w, h))
    return image, boxes


def write_yolo(root, counts=(8, 4, 2), pattern="{kind}/{split}", splits=("train", "val", "test")):
    index = 0
    for split, count in zip(splits, counts, strict=False):
        folders = [root / pattern.format(kind=k, split=split) for k in ("images", "labels")]
        for folder in folders:
            folder.mkdir(parents=True, exist_ok=True)
        for _ in range(count):
            image, boxes = scene(index)
            height, width = image.shape[:2]
            Image.fromarray(image).save(folders[0] / f"im {index:02}.png")
            lines = [
                f"{c} {(x + w / 2) / width} {(y + h / 2) / height} {w / width} {h / height}\n"
                for c, x, y, w, h in boxes
            ]
            (folders[1] / f"im {index:02}.txt").write_text("".join(lines))
            index += 1
    (root / "data.yaml").write_text(
        f"train: images/train\nval: images/val\ntest: images/test\nnames: {NAMES}\n"
    )
    return root / "data.yaml"


def write_coco(root, images, labels, ids=(1, 2), unused=()):
    index = 0
    for split, count in (("train", 8), ("val", 4), ("test", 2)):
        folder, file = root / images.format(split), root / labels.format(split)
        for made in (folder, file.parent):
            made.mkdir(parents=True, exist_ok=True)
        categories = [*zip(ids, NAMES, strict=True), *unused][::-1]
        content = {"categories": [{"id": i, "name": n} for i, n in categories]}
        content |= {"images": [], "annotations": []}
        for _ in range(count):
            image, boxes = scene(index)
            Image.fromarray(image).save(folder / f"im {index:02}.png")
            size = {"height": image.shape[0], "width": image.shape[1]}
            content["images"].append({"id": 7 * index, "file_name": f"im {index:02}.png", **size})
            content["annotations"] += [
                {"image_id": 7 * index, "category_id": ids[c], "bbox": box} for c, *box in boxes
            ]
            index += 1
        file.write_text(json.dumps(content))
    return root


def catalogue(data, **changes):
    return read_catalogue(Params(data=str(data), **changes))
