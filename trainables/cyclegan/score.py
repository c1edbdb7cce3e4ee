"""Scores translations of held-out images, with nothing that a trial can change."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ..distances import Embedder, kernel_distance

WAYS = ("a_to_b", "b_to_a")

# Two domains that cannot be told apart would leave nothing to divide by.
_LEAST_DISTANCE = 0.02


class Scorer:
    """`gap` is the share of the distance to the target domain that is left, plus the share of
    content lost, averaged over both ways. Copying the input gives 1 + 0, and ignoring it 0 + 1 at
    the very best."""

    def __init__(self, network: str, held_out: Sequence[Tensor]) -> None:
        self._embed = Embedder(network).to(held_out[0].device)
        self._real = [self._embed(images) for images in held_out]
        self._apart = [self._distance(self._real[way], way) for way in range(2)]
        self.untranslated = self._parts(self._real)["gap"]

    def __call__(self, translations: Sequence[Tensor]) -> dict[str, float]:
        """`translations` are of each domain's held-out images, in their order."""
        parts = self._parts([self._embed(images) for images in translations])
        return parts | {"gap_untranslated": self.untranslated}

    def _parts(self, made: Sequence[Tensor]) -> dict[str, float]:
        parts = {"gap": 0.0}
        for way, name in enumerate(WAYS):
            left = self._distance(made[way], way) / max(self._apart[way], _LEAST_DISTANCE)
            kept = content_kept(self._real[way], made[way])
            parts |= {f"distance_{name}": left, f"content_{name}": kept}
            parts["gap"] += (max(left, 0) + 1 - kept) / 2
        return parts

    def _distance(self, made: Tensor, way: int) -> float:
        # Averaged over the image: a domain is its textures and colours, wherever they lie.
        return kernel_distance(made.mean((2, 3)), self._real[1 - way].mean((2, 3))).item()


def content_kept(inputs: Tensor, outputs: Tensor) -> float:
    """How surely each output can be matched to its own input: 1 always, 0 no better than chance.

    Each set's mean is taken out first, so the change of domain itself costs nothing.
    """
    a, b = (F.normalize((x - x.mean(0)).flatten(1), eps=1e-4) for x in (inputs, outputs))
    likeness = b @ a.T
    ahead = torch.sign((likeness.diagonal()[:, None] - likeness).round(decimals=6))
    return max(0.0, ahead.sum().item() / (len(a) * (len(a) - 1)))
