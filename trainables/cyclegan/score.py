"""Scores translations of held-out images, with nothing that a trial can change."""

from collections.abc import Sequence

from torch import Tensor

from ..distances import Embedder, kernel_distance
from .content import Structure

WAYS = ("a_to_b", "b_to_a")

# Two domains that cannot be told apart would leave nothing to divide by.
_LEAST_DISTANCE = 0.02


class Scorer:
    """Computes `gap`: the share of the distance to the target that is left, plus the content lost.

    It is averaged over both directions. Copying the input gives 1 + 0, and ignoring it 0 + 1 at the
    very best. All that depends on the held-out images alone is computed once.
    """

    def __init__(self, network: str, held_out: Sequence[Tensor]) -> None:
        self._embedder = Embedder(network).to(held_out[0].device)
        self._real = [self._embed(images) for images in held_out]
        self._structures = [Structure(images) for images in held_out]
        apart = [kernel_distance(self._real[way], self._real[1 - way]).item() for way in range(2)]
        self._units = [max(distance, _LEAST_DISTANCE) for distance in apart]
        self.untranslated = sum(max(apart[way], 0) / self._units[way] for way in range(2)) / 2

    def __call__(self, translations: Sequence[Tensor]) -> dict[str, float]:
        """Score the translations of each domain's held-out images, given in their order."""
        parts = {"gap": 0.0}
        for way, (name, images) in enumerate(zip(WAYS, translations, strict=True)):
            distance = kernel_distance(self._embed(images), self._real[1 - way]).item()
            left, kept = distance / self._units[way], self._structures[way].kept(images)
            parts |= {f"distance_{name}": left, f"content_{name}": kept}
            parts["gap"] += (max(left, 0) + 1 - kept) / 2
        return parts | {"gap_untranslated": self.untranslated}

    def _embed(self, images: Tensor) -> Tensor:
        # Averaged over the image: a domain is its textures and colours, wherever they lie.
        return self._embedder(images).mean((2, 3))
