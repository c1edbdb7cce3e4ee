"""The protocol that a detector meets, and the adapter that fits one to the data's classes."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torchvision.ops import box_convert

import raysearch

from .spec import LossWeights

_LEAST_SIDE_PX = 0.01


class Detector(Protocol):
    """What the trainable needs of a detector, which is also a `torch.nn.Module`.

    Images are N x 3 x H x W RGB in 0..1. Classes are numbered by their place in `names`.
    """

    names: Sequence[str]

    def losses(self, images: Tensor, labels: Tensor) -> Mapping[str, Tensor]:
        """Return N losses for each of its terms, from box, overlap, objectness and classes.

        `labels` is N x M x 5: class, centre x and y, width and height, in 0..1. Unused rows have
        class -1. The terms add up to the detector's own loss, and gradients must reach the images.
        """

    def detect(self, images: Tensor) -> Sequence[Tensor]:
        """Return each image's detections as n x 6: class, x0, y0, x1, y1 in pixels, and score."""


class Adapted(nn.Module):
    """A detector with classes of its own, made to speak of the data's.

    `places` gives, for each of the data's classes, its number in the detector, or None. Labels and
    detections of a class that only one side knows are dropped.
    """

    to_own: Tensor
    to_data: Tensor

    def __init__(
        self,
        network: Any,
        design: Mapping[str, Any],
        names: Sequence[str],
        places: Sequence[int | None],
    ) -> None:
        super().__init__()
        self.network, self.design, self.names = network, design, names
        to_data = [-1] * len(network.names)
        for label, place in enumerate(places):
            if place is not None:
                to_data[place] = label
        # The last entry is for the unused rows, whose class is -1.
        to_own = [-1 if place is None else place for place in (*places, None)]
        self.register_buffer("to_own", torch.tensor(to_own), persistent=False)
        self.register_buffer("to_data", torch.tensor(to_data), persistent=False)

    def losses(self, images: Tensor, labels: Tensor) -> Mapping[str, Tensor]:
        own = torch.cat([self.to_own[labels[..., :1].long()], labels[..., 1:]], -1)
        terms = self.network.losses(images, own)
        for name, term in terms.items():
            if name not in LossWeights.model_fields or term.shape != (len(images),):
                raise raysearch.InputError(
                    f"The detector's `losses` gave '{name}' of shape {tuple(term.shape)}. Give one "
                    f"loss for each image, under any of: {', '.join(LossWeights.model_fields)}."
                )
        return terms

    def detect(self, images: Tensor) -> Sequence[Tensor]:
        results = []
        for rows in self.network.detect(images):
            rows = torch.cat([self.to_data[rows[:, :1].long()], rows[:, 1:]], 1)
            rows = rows[(rows[:, 0] >= 0) & rows.isfinite().all(1)]
            results.append(rows[rows[:, 5].argsort(descending=True, stable=True)])
        return results


def each_image(images: Tensor, labels: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Yield each image with its classes, and its boxes as centre and size in 0..1."""
    for image, rows in zip(images, labels, strict=True):
        sides = rows[:, 3:].amin(1) * min(image.shape[1:])
        rows = rows[(rows[:, 0] >= 0) & (sides > _LEAST_SIDE_PX)]
        yield image, rows[:, 0].long(), rows[:, 1:]


def corners_in_pixels(boxes: Tensor, image: Tensor) -> Tensor:
    height, width = image.shape[1:]
    return box_convert(boxes, "cxcywh", "xyxy") * boxes.new_tensor([width, height] * 2)


def stacked_terms(losses: Sequence[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    return {name: torch.stack([terms[name] for terms in losses]) for name in losses[0]}


def as_rows(found: Mapping[str, Tensor]) -> Tensor:
    """Convert the dict that torchvision and transformers give for one image to n x 6 rows."""
    return torch.cat([found["labels"][:, None], found["boxes"], found["scores"][:, None]], 1)


def freeze_batch_norms(network: nn.Module) -> None:
    """Keep the stored statistics, since images pass one at a time to get a loss for each."""
    for module in network.modules():
        if isinstance(module, nn.modules.batchnorm._BatchNorm):
            module.eval()
