"""BigGAN and BigGAN-deep, each with one new class vector in place of its pretrained classes."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from .generator import Generator
from .layers import Attention, ConditionalNorm, DeepBlock, UpBlock

_BOTTOM = 4


class _OneClass(Generator):
    """A BigGAN generator that is fixed to one class.

    Attention follows block number `attention`, counted from 0.
    """

    def __init__(
        self,
        stem_inputs: int,
        widths: Sequence[int],
        blocks: Iterable[nn.Module],
        attention: int | None,
        eps: float,
        embedding: tuple[int, int],
    ) -> None:
        super().__init__(stem_inputs, widths, blocks, _BOTTOM, eps)
        self.classes = embedding[0]
        self.embedding = nn.Parameter(torch.randn(embedding) * 0.05)
        self.class_vector = nn.Parameter(torch.zeros(embedding[1]))
        self.attention = nn.ModuleDict(
            {} if attention is None else {str(attention): Attention(widths[attention + 1])}
        )

    def start(self, label: int | None, standardised: bool) -> None:
        super().start(label, standardised)
        if label is not None:
            self.class_vector.data.copy_(self.embedding[label])
        elif not self.class_vector.any():  # an export brings its own
            self.class_vector.data.copy_(torch.randn(len(self.class_vector)) * 0.002**0.5)

    def regulariser(self) -> Tensor:
        return self.class_vector.square().mean()

    def groups(self) -> dict[str, dict[str, nn.Parameter]]:
        return super().groups() | {"class_vector": {"class_vector": self.class_vector}}

    def with_class(self, z: Tensor) -> Tensor:
        return torch.cat([z, self.class_vector.expand(len(z), -1)], 1)

    def through_blocks(self, h: Tensor, conditions: Sequence[Tensor]) -> Tensor:
        for index, (block, condition) in enumerate(zip(self.blocks, conditions, strict=True)):
            h = block(h, condition)
            if str(index) in self.attention:
                h = self.attention[str(index)](h)
        return self.image(h)


class BigGAN(_OneClass):
    """The BigGAN generator. Its latent is a `chunk` for the stem, and one more for each block."""

    family = "BigGAN"

    def __init__(
        self,
        chunk: int,
        widths: Sequence[int],
        attention: int | None,
        eps: float = 2e-5,
        embedding: tuple[int, int] = (1000, 128),
    ) -> None:
        condition = chunk + embedding[1]
        blocks = (
            UpBlock(ConditionalNorm(a, eps, condition), ConditionalNorm(b, eps, condition))
            for a, b in pairwise(widths)
        )
        super().__init__(chunk, widths, blocks, attention, eps, embedding)
        self.latent, self.size = chunk * len(widths), _BOTTOM * 2 ** (len(widths) - 1)

    def forward(self, z: Tensor) -> Tensor:
        first, *chunks = z.chunk(len(self.blocks) + 1, 1)
        return self.through_blocks(self.first_map(first), [self.with_class(c) for c in chunks])


class BigGANDeep(_OneClass):
    """The BigGAN-deep generator. The latent and the class vector feed the stem and every norm."""

    family = "BigGAN-deep"

    def __init__(
        self,
        latent: int,
        widths: Sequence[int],
        doubles: Sequence[bool],
        attention: int | None,
        eps: float = 1e-4,
        embedding: tuple[int, int] = (1000, 128),
    ) -> None:
        condition = latent + embedding[1]
        blocks = (
            DeepBlock(a, b, up, eps, condition)
            for (a, b), up in zip(pairwise(widths), doubles, strict=True)
        )
        super().__init__(condition, widths, blocks, attention, eps, embedding)
        self.latent, self.size = latent, _BOTTOM * 2 ** sum(doubles)
        self.register_buffer("doubles", torch.tensor(doubles))  # for an export

    def forward(self, z: Tensor) -> Tensor:
        condition = self.with_class(z)
        return self.through_blocks(self.first_map(condition), [condition] * len(self.blocks))
