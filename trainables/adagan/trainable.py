"""Adapts a pretrained generator to a few images by reconstructing them from learned latents."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import raysearch

from ..backbones import random_weights
from ..data import batch_at, check_batch, fingerprints
from ..features import Features, random_vgg16
from ..pictures import grid, side_by_side
from ..rates import check_multipliers, scheduler_at
from . import losses
from .data import load_split, split_sizes
from .discriminator import PatchDiscriminator
from .inference import Inference
from .pretrained import base_of, load_generator
from .score import Scorer
from .spec import Params

_FEATURE_CACHE_BYTES = 2**30
_BUILT_IN = ("starter", "random")


class AdaGAN(Inference):
    """The trainable that adapts a pretrained generator to a few images."""

    @classmethod
    def check(cls, params: Params, metric: str | None) -> list[str]:
        if metric == "kid" and not params.holdout:
            raise raysearch.InputError(
                "params.holdout is 0, but kid is measured on held-out images. Give a share or a "
                "folder; 0 is for `raysearch train`."
            )
        generator = load_generator(params)
        if params.start_class is not None and params.start_class >= generator.classes:
            raise raysearch.InputError(
                f"params.start_class is {params.start_class}, but {params.weights} has "
                f"{generator.classes} classes. Pick one of them, or leave it out."
            )
        check_multipliers(params.schedule, ["latents", *generator.groups()])
        train, held_out = split_sizes(params, generator.size)
        Features(params.perceptual_network, "shallow")
        Features(params.score_network, "deep")
        size = f"{generator.family}, {generator.size} px"
        source = params.data or "views of scikit-image's coffee cup (yours: params.data=FOLDER)"
        lines = [
            f"Data: {train} images to train on and {held_out} held out, from {source}",
            f"Generator: our small starter ({size}), not an ImageNet model"
            if params.weights == "starter"
            else f"Generator: {params.weights} ({size})",
        ]
        if params.weights not in _BUILT_IN:
            lines.append(f"Weights: {generator.loaded}")
        return lines

    @classmethod
    def check_workers(cls, params: Params, workers: int) -> None:
        train, _ = split_sizes(params, load_generator(params).size)
        check_batch(min(params.batch, train), workers)

    @classmethod
    def steps_per_epoch(cls, params: Params) -> int:
        train, _ = split_sizes(params, load_generator(params).size)
        return -(-train // params.batch)

    @classmethod
    def sample_params(cls, folder: Path, small: bool) -> dict[str, Any]:
        scorer = random_weights("test_resnet" if small else "resnet18", folder)
        if small:
            return {"batch": 8, "perceptual_network": scorer, "score_network": scorer}
        networks = {"perceptual_network": random_vgg16(folder), "score_network": scorer}
        return {"weights": "random", "architecture": "sngan", "batch": 25, **networks}

    def setup(self, params: Params) -> None:
        self.generator = load_generator(params).to(self.device)
        self.pretrained = {
            k: v.to("cpu", copy=True) for k, v in self.generator.state_dict().items()
        }
        train, held_out = load_split(params, self.generator.size)
        self.base, self.seen = base_of(params), fingerprints(torch.cat([train, held_out]))
        self.targets = train.to(self.device, memory_format=torch.channels_last)
        self.target_grid = grid(self.targets[:25], 5)
        self.scorer = Scorer(params.score_network, self.targets, held_out.to(self.device))
        self.features = Features(params.perceptual_network, "shallow").to(self.device)
        first = self.features(self.targets[:8])
        self.feature_scales = torch.stack([layer.abs().mean() for layer in first]) + 1e-8
        self.target_features: list[Tensor] | None = None
        if sum(layer[0].nbytes for layer in first) * len(train) <= _FEATURE_CACHE_BYTES:
            chunks = [self.features(chunk) for chunk in self.targets.split(8)]
            self.target_features = [torch.cat(layer) for layer in zip(*chunks, strict=True)]

    def reset(self, params: Params, seed: int) -> None:
        self.params, self.seed = params, seed
        self.batch = min(params.batch, len(self.targets))
        self.generator.requires_grad_(False).load_state_dict(self.pretrained)
        self.generator.zero_grad()
        self.generator.start(params.start_class, params.normalize_stat)
        draw = torch.randn if params.latent_init == "normal" else torch.zeros
        self.latents = nn.Parameter(draw(len(self.targets), self.generator.latent).to(self.device))
        self.discriminator = PatchDiscriminator(params.adversarial == "wasserstein").to(self.device)

        base = params.schedule.base_lr
        rates = {"scale_shift": base, "latents": base} | params.lr.model_dump(exclude_none=True)
        frozen = {"scale": "shift", "shift": "scale"}.get(params.adapt)
        groups = {"latents": {"latents": self.latents}} | self.generator.groups()
        groups = {
            name: {k: p for k, p in group.items() if rates[name] and frozen not in k.split(".")}
            for name, group in groups.items()
        }
        self.trained = {
            k: p.requires_grad_() for group in groups.values() for k, p in group.items()
        }
        self.optimizer = torch.optim.Adam(
            [{"name": name, "params": list(group.values())} for name, group in groups.items()],
            fused=True,
        )
        self.critic_optimizer = torch.optim.Adam(
            [{"name": "discriminator", "params": self.discriminator.parameters()}], fused=True
        )
        self.schedulers = [
            params.schedule.scheduler(
                self.optimizer, self.steps, [rates[g] / base for g in groups]
            ),
            scheduler_at(
                params.schedule, self.critic_optimizer, self.steps, [rates["discriminator"] / base]
            ),
        ]
        # A second derivative, which smoothness and the critic's penalty take, cannot be compiled.
        networks = [self.features] if params.loss.smoothness else [self.features, self.generator]
        optimizers = [self.optimizer, self.critic_optimizer][: 2 if params.loss.patch else 1]
        self.fast = raysearch.FastStep(self.update, networks, optimizers, batch=self.batch)

    def step(self, step: int) -> dict[str, Tensor]:
        logged = self.fast(batch_at(step, self.batch, len(self.targets), self.seed))
        for scheduler in self.schedulers[: 2 if self.params.loss.patch else 1]:
            scheduler.step()
        return logged

    def update(self, index: Tensor) -> dict[str, Tensor]:
        weights = self.params.loss.model_dump()
        logged: dict[str, Any] = defaultdict(float)

        def accumulate(terms: dict[str, Tensor], share: float) -> None:
            loss = share * sum(weights[name] * term for name, term in terms.items())
            assert isinstance(loss, Tensor)
            if loss.requires_grad:
                loss.backward()
            logged["loss"] += loss.detach()
            for name, term in terms.items():
                logged[name] += share * term.detach()

        self.optimizer.zero_grad()
        self.discriminator.requires_grad_(False)
        prior = losses.latent_prior(self.latents[index])
        accumulate({"latent": prior, "regulariser": self.generator.regulariser()}, 1.0)
        for share, part, noise in self._parts(index, 2 if weights["patch"] else 1):
            accumulate(self._image_terms(part, noise), share)
        self.optimizer.step()
        if weights["patch"]:
            logged["discriminator"] = self._train_discriminator(index)
        return logged

    def _parts(self, index: Tensor, draws: int) -> Iterator[tuple[float, Tensor, Tensor]]:
        """Yield this worker's micro-batches: each one's share, images and latent noise."""
        shape = (len(index), self.generator.latent)
        noise = torch.stack([torch.randn(shape, device=self.device) for _ in range(draws)], 1)
        own, size = self.fast.shard(index), self.params.micro_batch or self.batch
        for part, drawn in zip(own.split(size), self.fast.shard(noise).split(size), strict=True):
            yield len(part) / len(own), part, drawn

    def _image_terms(self, index: Tensor, noise: Tensor) -> dict[str, Tensor]:
        params, z, targets = self.params, self.latents[index], self.targets[index]
        images = self.generator(z + params.latent_noise * noise[:, 0])
        pixel = (images - targets).abs().mean()
        terms = {"pixel": losses.self_normalised(pixel) if params.adaptive_pixel else pixel}
        if params.loss.perceptual:
            cached = self.target_features
            terms["perceptual"] = losses.perceptual(
                self.features(images),
                [layer[index] for layer in cached] if cached else self.features(targets),
                self.feature_scales,
                params.perceptual_error == "squared",
                params.adaptive_perceptual,
            )
        if params.loss.patch:
            terms["patch"] = self.discriminator.generator_loss(self.generator(noise[:, 1]))
        if params.loss.smoothness:
            terms["smoothness"] = losses.smoothness(images, z, self.batch)
        return terms

    def _train_discriminator(self, index: Tensor) -> Tensor:
        params = self.params
        self.discriminator.requires_grad_(True)
        for _ in range(params.discriminator_steps):
            self.critic_optimizer.zero_grad()
            total = torch.zeros((), device=self.device)
            for share, part, noise in self._parts(index, 1):
                fakes, of_all = self._render(0.5 * noise[:, 0]), len(part) / self.batch
                # The penalty depends on the share of the global batch.
                loss = self.discriminator.loss(self.targets[part], fakes, of_all) * share / of_all
                loss.backward()
                total += loss.detach()
            self.critic_optimizer.step()
        return total

    def pictures(self) -> dict[str, Tensor]:
        return {
            "samples": grid(self.samples[:25], 5),
            "reconstructions": side_by_side(
                {"targets": self.target_grid, "reconstructions": grid(self.reconstructions[:25], 5)}
            ),
            "interpolations": self._interpolations(),
        }

    def warnings(self, metrics: Mapping[str, float]) -> list[str]:
        notes = []
        if metrics["copies"] >= 0.5:
            notes.append(f"It copies: {metrics['copies']:.0%} of its samples are a training image.")
        if metrics["diversity"] < 0.25:
            notes.append(f"Its samples vary only {metrics['diversity']:.0%} as much as the data.")
        return notes

    def state_dict(self) -> dict[str, Any]:
        training = {
            "optimizer": self.optimizer.state_dict(),
            "schedulers": [scheduler.state_dict() for scheduler in self.schedulers],
        }
        if self.params.loss.patch:
            training["discriminator"] = self.discriminator.state_dict()
            training["critic_optimizer"] = self.critic_optimizer.state_dict()
        # A class vector is drawn for each trial, so it is no part of the base even when frozen.
        generator = {
            key: p.detach()
            for key, p in self.generator.named_parameters()
            if p.requires_grad or key == "class_vector"
        }
        return {
            "generator": generator,
            "latents": self.latents.detach(),
            "base": self.base,
            "seen": self.seen,
            "training": training,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._load_trained(self.generator, state, self.base)
        self.latents.data.copy_(state["latents"])
        training = state["training"]
        self.optimizer.load_state_dict(training["optimizer"])
        if self.params.loss.patch:
            self.discriminator.load_state_dict(training["discriminator"])
            self.critic_optimizer.load_state_dict(training["critic_optimizer"])
        # A fork may only now begin to train the discriminator, whose schedule then stands at 0.
        for scheduler in self.schedulers[: 2 if self.params.loss.patch else 1]:
            scheduler.load_state_dict(training["schedulers"][0])
