"""torchvision's detectors: Faster and Mask R-CNN, RetinaNet, FCOS and SSD."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, nn
from torchvision import models
from torchvision.ops import FrozenBatchNorm2d

import raysearch

from ..detector import as_rows, corners_in_pixels, each_image, freeze_batch_norms, stacked_terms

PREFIX = "torchvision/"
_TERMS = {
    "box": ("loss_box_reg", "loss_rpn_box_reg", "bbox_regression"),
    "objectness": ("loss_objectness", "bbox_ctrness"),
    "classes": ("loss_classifier", "classification"),
}


def read_torchvision(source: str) -> dict[str, Any]:
    """Read `torchvision/NAME` or `torchvision/NAME.WEIGHTS`, in the form of our own checkpoints."""
    name, _, version = source.removeprefix(PREFIX).partition(".")
    if name not in (known := models.list_models(models.detection)):
        raise raysearch.InputError(
            f"torchvision has no detector called '{name}'. Choose from: {', '.join(known)}."
        )
    versions = models.get_model_weights(name).__members__
    if (weights := versions.get(version.upper() or "DEFAULT")) is None:
        raise raysearch.InputError(
            f"{name} has no weights called '{version}'. Choose from: {', '.join(versions)}."
        )
    try:
        model = models.get_model(name, weights=weights)  # it checks the download's hash
    except Exception as error:
        raise raysearch.InputError(
            f"Could not download the weights of {source}: {error}. Check the connection."
        ) from error
    # Some weights were trained with an epsilon that torchvision sets only as it loads them.
    epsilons = {key: m.eps for key, m in model.named_modules() if isinstance(m, FrozenBatchNorm2d)}
    classes = weights.meta["categories"][1:]  # class 0 is the background
    design = {"library": "torchvision", "name": name, "classes": classes, "epsilons": epsilons}
    state = {f"network.model.{key}": value for key, value in model.state_dict().items()}
    return {"design": design, "names": classes, "detector": state}


class TorchvisionDetector(nn.Module):
    """A torchvision detection model as a `Detector`."""

    def __init__(self, design: Mapping[str, Any], resize: bool) -> None:
        super().__init__()
        self.names, self._resize = design["classes"], resize
        self.model: Any = models.get_model(
            design["name"], weights=None, weights_backbone=None, num_classes=len(self.names) + 1
        )
        for key, epsilon in design["epsilons"].items():
            self.model.get_submodule(key).eps = epsilon
        if heads := getattr(self.model, "roi_heads", None):
            heads.mask_roi_pool = heads.keypoint_roi_pool = None  # the labels have boxes only

    def losses(self, images: Tensor, labels: Tensor) -> dict[str, Tensor]:
        freeze_batch_norms(self.model.train())  # it gives losses only in training mode
        losses: list[dict[str, Any]] = []
        for image, classes, boxes in each_image(images, labels):
            target = {"labels": classes + 1, "boxes": corners_in_pixels(boxes, image)}
            own = self._run(image, [target])
            parts = {term: [own[k] for k in keys if k in own] for term, keys in _TERMS.items()}
            losses.append({term: sum(found) for term, found in parts.items() if found})
        return stacked_terms(losses)

    def detect(self, images: Tensor) -> Sequence[Tensor]:
        self.model.eval()
        results = [self._run(image, None)[0] for image in images]
        found = [as_rows(result | {"labels": result["labels"] - 1}) for result in results]
        return [rows[rows[:, 0] >= 0] for rows in found]  # RetinaNet may name the background

    def _run(self, image: Tensor, targets: Any) -> Any:
        if not self._resize:  # SSD has one fixed size, which overrides these
            transform, sides = self.model.transform, image.shape[1:]
            transform.min_size, transform.max_size = (min(sides),), max(sides)
        return self.model([image], targets)
