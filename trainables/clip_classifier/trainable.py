"""Trains a classifier of short videos. The methods that every trainable needs come first."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor

import raysearch

from ..backbones import random_weights
from ..data import batch_at, check_batch
from ..pictures import grid
from ..rates import check_multipliers
from .augment import augment
from .clips import Clip, read_clips
from .inference import Inference
from .networks import load_start, make_network, network_name, own_weights, starting_weights
from .score import confusion_picture
from .spec import Params
from .splits import split_clips

_SHOWN_CLIPS, _SHOWN_FRAMES = 4, 8
_MAPS_CACHE_BYTES = 2**29


class ClipClassifier(Inference):
    """The trainable that classifies short videos."""

    def setup(self, params: Params) -> None:
        self.classes, splits = split_clips(read_clips(params), params)
        self.train, self.validation = splits["train"], splits["validation"]
        self.name, self.start = network_name(params), starting_weights(params)
        marks = [clip.mark for clip in self.train + self.validation]
        self.seen = torch.tensor([*marks, *self.start.get("seen", [])])
        self.cached_maps: dict[tuple[int, int], list[Tensor]] = {}
        self.cached_bytes = 0

    def reset(self, params: Params, seed: int) -> None:
        self.params, self.seed = params, seed
        self.augmented: Tensor | None = None
        self.network = make_network(self.name, params.mode, len(self.classes)).to(self.device)
        load_start(self.network, self.start, self.classes)
        rate, _ = params.schedule.multipliers or (1, 1)
        self.network.backbone.requires_grad_(rate > 0)
        old = set(self.network.backbone.parameters())
        groups = [
            {"name": "backbone", "params": self.network.backbone.parameters()},
            {"name": "head", "params": [p for p in self.network.parameters() if p not in old]},
        ]
        self.optimizer = torch.optim.SGD(groups, momentum=0.9, weight_decay=params.weight_decay)
        self.scheduler = params.schedule.scheduler(self.optimizer, self.steps)
        self.fast = raysearch.FastStep(
            self.update, [self.network], [self.optimizer], batch=params.batch
        )

    def step(self, step: int) -> dict[str, Tensor]:
        losses = self.fast(*self.batch(step))
        self.scheduler.step()
        return losses

    def batch(self, step: int) -> tuple[Tensor, Tensor]:
        """Make this worker's augmented windows and one-hot targets from the seed and the step."""
        indices = batch_at(step, self.params.batch, len(self.train), self.seed).tolist()
        windows, labels = [], []
        for place, index in self.fast.shard(list(enumerate(indices))):
            random = np.random.default_rng([self.seed, step, place + 1])
            frames = self.train[index].frames()
            start = int(random.integers(max(0, len(frames) - self.params.frames) + 1))
            windows.append(augment(self.window(frames, start), self.params, random))
            labels.append(self.classes.index(self.train[index].entry.label))
        return torch.stack(windows), torch.eye(len(self.classes))[labels]

    def update(self, clips: Tensor, targets: Tensor) -> dict[str, Tensor]:
        weights, size = self.params.loss, self.params.micro_batch or len(clips)
        self.network.train()
        self.optimizer.zero_grad()
        totals = clips.new_zeros(3)
        for part, target in zip(clips.split(size), targets.split(size), strict=True):
            logits = self.network(part)  # N x classes x T
            frame = F.binary_cross_entropy_with_logits(logits, target[..., None].expand_as(logits))
            maximum = F.binary_cross_entropy_with_logits(logits.amax(2), target)
            loss, share = weights.frame * frame + weights.maximum * maximum, len(part) / len(clips)
            (share * loss).backward()
            totals += share * torch.stack([loss, frame, maximum]).detach()
        self.optimizer.step()
        return dict(zip(("loss", "frame", "maximum"), totals, strict=True))

    def evaluate(self) -> dict[str, float]:
        return self.score_on(self.validation) if self.validation else {}

    def state_dict(self) -> dict[str, Any]:
        parts = {key: getattr(self, key).state_dict() for key in ("network", *self.resume_only)}
        facts = {"name": self.name, "mode": self.params.mode, "classes": self.classes}
        return parts | facts | {"seen": self.seen}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for key in ("network", *self.resume_only):
            getattr(self, key).load_state_dict(state[key])

    # The rest is optional, as is all of `Inference`.

    def maps_of(self, clip: Clip) -> Iterable[Tensor]:
        """Keep a frozen backbone's maps of the validation clips for later reports and trials."""
        key = clip.mark, self.params.frames
        if not self.network.has_fixed_maps():
            return super().maps_of(clip)
        if key not in self.cached_maps and self.cached_bytes < _MAPS_CACHE_BYTES:
            self.cached_maps[key] = list(super().maps_of(clip))
            self.cached_bytes += sum(maps.nbytes for maps in self.cached_maps[key])
        return self.cached_maps.get(key) or super().maps_of(clip)

    def _augmented_grid(self) -> Tensor:
        shown = np.unique(np.linspace(0, self.params.frames - 1, _SHOWN_FRAMES).round()).astype(int)
        frames = self.batch(0)[0][:_SHOWN_CLIPS, shown]
        if self.params.mode == "flow":  # x as red and y as green, on grey
            frames = F.pad(frames, (0, 0, 0, 0, 0, 1))
        elif self.params.mode == "rgbd":  # the dark channel in a row of its own
            frames = torch.cat([frames[:, :, :3], frames[:, :, [3, 3, 3]]], 1)
        return grid(frames.flatten(0, 1), len(shown))

    def pictures(self) -> dict[str, Any]:
        if self.augmented is None:  # the first batch is the same at every report
            self.augmented = self._augmented_grid()
        pictures: dict[str, Any] = {"augmented": self.augmented}
        if self.validation:
            pictures["confusion"] = confusion_picture(self.confusion, self.classes)
        return pictures

    @classmethod
    def check(cls, params: Params, metric: str | None) -> list[str]:
        check_multipliers(params.schedule, ["backbone", "head"])
        name = network_name(params)
        classes, splits = split_clips(read_clips(params, warn=True), params)
        if metric and not splits["validation"]:
            raise raysearch.InputError(
                "params.holdout is 0 and the data names no validation split, so there is nothing "
                "to score on. Give a share; 0 is for `raysearch train`."
            )
        network = make_network(name, params.mode, len(classes))
        try:
            with torch.no_grad():
                shape = (1, params.frames, len(network.mean), params.size, params.size)
                network.eval()(torch.zeros(shape))
        except (RuntimeError, AssertionError) as error:
            raise raysearch.InputError(
                f"{name} cannot take {params.frames} frames of {params.size} px: {error}\nChange "
                "params.frames or params.size; 16 frames of 224 px suit most networks."
            ) from error
        start = starting_weights(params)
        try:
            loaded = load_start(network, start, classes)
        except raysearch.InputError as error:
            raise raysearch.InputError(f"{own_weights(params)} is no {name}. {error}") from error
        source = params.data or "made-up smoke over photographs (yours: params.data=FOLDER)"
        counts = ", ".join(f"{split} {_count(part)}" for split, part in splits.items())
        if not any(clip.entry.group or clip.entry.split for clip in splits["train"]):
            counts += " (to keep a camera or performer in one split: params.group=COLUMN)"
        return [
            f"Data: {len(classes)} classes ({', '.join(classes)}), from {source}",
            f"Clips: {counts}",
            f"Weights of {name}: {loaded}",
        ]

    @classmethod
    def check_workers(cls, params: Params, workers: int) -> None:
        check_batch(params.batch, workers)
        shard, left_over = divmod(params.batch, workers)
        # Batch norm makes the workers meet in each pass, so they must make equally many.
        if left_over and params.micro_batch and shard % params.micro_batch == 0:
            raise raysearch.InputError(
                f"With params.micro_batch {params.micro_batch}, some of the {workers} workers "
                f"would make a pass more than others. Give a params.batch that {workers} divides."
            )

    @classmethod
    def sample_params(cls, folder: Path, small: bool) -> dict[str, Any]:
        if small:
            return {"network": random_weights("test_resnet", folder), "size": 32, "frames": 4}
        torch.save(torchvision.models.get_model("s3d").state_dict(), file := folder / "s3d.pth")
        return {"network": "s3d", "weights": str(file), "size": 224, "frames": 36}

    @classmethod
    def steps_per_epoch(cls, params: Params) -> int:
        return -(-len(split_clips(read_clips(params), params)[1]["train"]) // params.batch)


def _count(clips: Sequence[Clip]) -> str:
    groups = {clip.entry.group for clip in clips} - {""}
    return f"{len(clips)} in {len(groups)} group(s)" if groups else str(len(clips))
