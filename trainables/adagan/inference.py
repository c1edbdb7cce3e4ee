"""The adapted generator in use: sampling, scoring and export. It needs no training state."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchvision.utils import save_image

import raysearch

from ..data import MIN_HELD_OUT, fingerprints, to_bytes
from ..pictures import grid
from .data import load_split, load_unseen
from .generator import Generator
from .pretrained import base_of, generator_from, load_generator
from .sampling import draw_latents, interpolate
from .score import Scorer
from .spec import Params, Spec


class Inference(Spec):
    """An adapted generator with all that sampling and scoring need."""

    predicts_on = ""

    params: Params
    generator: Generator
    latents: Tensor
    seen: Tensor
    """The fingerprints of the training and held-out images."""
    targets: Tensor
    scorer: Scorer

    @torch.no_grad()
    def evaluate(self) -> dict[str, float]:
        self.samples = self._sample(self.params, self.params.score_samples, seed=0)
        self.reconstructions = self._render(self.latents)
        error = (self.reconstructions - self.targets).abs().mean().item()
        return self.scorer(self.samples) | {"reconstruction": error}

    @classmethod
    def export(cls, params: Params, state: dict[str, Any]) -> dict[str, Any]:
        generator = load_generator(params)
        generator.start(params.start_class, params.normalize_stat)
        cls._load_trained(generator, state, base_of(params))
        return state | {"generator": generator.folded_state()}

    def load_export(self, params: Params, state: dict[str, Any], seed: int) -> None:
        self.params, self.seen = params, state["seen"]
        self.generator = generator_from(state["generator"], "The export").to(self.device)
        self.latents = state["latents"].to(self.device)

    def evaluate_split(self, split: str) -> dict[str, float] | None:
        params, size = self.params, self.generator.size
        if split == "test":
            unseen = load_unseen(params, size, self.seen).to(self.device)
            if len(unseen) < MIN_HELD_OUT:
                return None
            scores = Scorer(params.score_network, unseen, unseen)(
                self._sample(params, params.score_samples, seed=0)
            )
            return {"kid": scores["kid"], "diversity": scores["diversity"], "images": len(unseen)}
        hint = (
            "Validation needs the study's own params.data, holdout and max_images. A test needs "
            f"params.data with {MIN_HELD_OUT} or more images that the study did not read."
        )
        try:
            train, held_out = load_split(params, size)
        except raysearch.InputError as error:
            raise raysearch.InputError(hint) from error
        if not torch.equal(fingerprints(train), self.seen[: len(self.latents)]):
            raise raysearch.InputError(hint)
        self.targets = train.to(self.device)
        self.scorer = Scorer(params.score_network, self.targets, held_out.to(self.device))
        return self.evaluate()

    def predict(self, inputs: list[Path], folder: Path) -> None:
        if inputs:
            raise raysearch.InputError(
                "This model draws new images and takes no input. For more of them, add "
                "params.predict.count=100."
            )
        params, count, seed = self.params, self.params.predict.count, self.params.predict.seed
        samples = self._sample(params, count, seed)
        (folder / "samples").mkdir(exist_ok=True)
        for index, image in enumerate(samples):
            save_image(image / 2 + 0.5, folder / "samples" / f"{index:04d}.png")
        grids = {"samples": grid(samples[:25], 5), "interpolations": self._interpolations()}
        if params.sampler != "truncated":
            truncated = params.model_copy(update={"sampler": "truncated"})
            grids["truncated"] = grid(self._sample(truncated, min(count, 25), seed), 5)
        for name, picture in grids.items():
            save_image(picture, folder / f"{name}.png")

    def infer(self, inputs: Any) -> np.ndarray:
        """Draw N x H x W x 3 uint8 images, for a number of samples or for N latents."""
        given = np.asarray(inputs.cpu() if isinstance(inputs, Tensor) else inputs)
        if given.size == 1 and given.dtype.kind in "iuf" and given.item() >= 1:
            images = self._sample(self.params, int(given.item()), self.params.predict.seed)
        elif given.ndim == 2 and given.shape[1] == self.generator.latent:
            images = self._render(torch.tensor(given, dtype=torch.float32, device=self.device))
        else:
            raise raysearch.InputError(
                f"Give a number of samples, or latents of shape N x {self.generator.latent}; "
                f"got shape {given.shape}."
            )
        return to_bytes(images).cpu().numpy()

    @classmethod
    def feature_maps(cls, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        try:
            generator = generator_from(dict(weights), "")
        except raysearch.InputError:
            return {}
        maps: dict[str, Tensor] = {}
        for name, block in generator.get_submodule("blocks").named_children():
            block.register_forward_hook(
                lambda _, __, out, key=f"blocks.{name}": maps.update({key: out})
            )
        z = weights.get(
            "latents",
            torch.randn(1, generator.latent, generator=torch.Generator().manual_seed(0)) / 2,
        )
        with torch.no_grad():
            maps["head"] = generator(z[:1])
        return maps

    @staticmethod
    def _load_trained(generator: Generator, state: dict[str, Any], base: dict[str, str]) -> None:
        if state["base"]["sha256"] != base["sha256"]:
            raise raysearch.InputError(
                f"This checkpoint was trained over {state['base']['name']} (SHA-256 "
                f"{state['base']['sha256'][:12]}), but {base['name']} is now "
                f"{base['sha256'][:12]}. Put the original weights back."
            )
        if state["generator"]:
            raysearch.load_weights(generator, state["generator"])

    def _sample(self, params: Params, count: int, seed: int) -> Tensor:
        return self._render(draw_latents(self.latents.detach(), params, count, seed))

    def _interpolations(self) -> Tensor:
        return grid(self._render(interpolate(self.latents.detach())), 10)

    @torch.no_grad()
    def _render(self, latents: Tensor) -> Tensor:
        at_once = self.params.micro_batch or self.params.batch
        # With no activations to keep, a GPU has room for larger passes, and so fewer launches.
        parts = latents.split(4 * at_once if latents.is_cuda else at_once)
        return torch.cat([self.generator(part) for part in parts])
