"""Loads batches. Each is a function of the seed and the step, so there is no state to save."""

from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from ..spec import Params
from .dataset import DetectionSet, quad

_FIRST_SEED = 6148914691236517205


class Plan(NamedTuple):
    """The images, the shape and the seeds of one batch, before it is loaded."""

    indices: np.ndarray
    """A row for each image of the batch: one sample, or the four of a quad."""
    shape: tuple[int, int]
    seeds: list[tuple[int, ...]]


class Batch(NamedTuple):
    """A loaded batch of images with their labels."""

    pixels: Tensor
    """N x H x W x 4, uint8 or float32: RGB, and a plane that is 0 on the padding."""
    labels: Tensor
    """N x M x 5: class, centre x and y, width, height, in 0..1. Unused rows have class -1."""
    indices: Tensor


def images_per_batch(params: Params, samples: int) -> int:
    return -(-min(params.batch, samples) // (4 if params.loader.quad else 1))


class Planner:
    """Plans the images and the shape of each batch, and gives process `rank` its shard."""

    def __init__(self, dataset: DetectionSet, params: Params, rank: int, world: int) -> None:
        self.dataset, self._options, self._rank, self._world = dataset, params.loader, rank, world
        self.batch_size = min(params.batch, len(dataset))
        self.images_per_batch = images_per_batch(params, len(dataset))
        self.steps_per_epoch = -(-len(dataset) // self.batch_size)
        self._ratios = np.array([item.height / item.width for item in dataset.items])
        self._weights = _image_weights(dataset) if params.loader.image_weights else None

    def once(self) -> Iterator[Plan]:
        order, size = self._in_order(), self.batch_size
        for start in range(0, len(order), size):
            group = order[start : start + size]
            yield Plan(group[:, None], self.shape(group), [(0,)] * len(group))

    def training(self, first: int, seed: int) -> Iterator[Plan]:
        for step in count(first):
            epoch, place = divmod(step, self.steps_per_epoch)
            if step == first or place == 0:
                order = self.order(epoch, seed)
            # An epoch's last batch reaches back, so that all are full.
            start = min(place * self.batch_size, len(order) - self.batch_size)
            indices = order[start : start + self.batch_size]
            rows = np.resize(indices, (self.images_per_batch, 4 if self._options.quad else 1))
            own = range(self._rank, len(rows), self._world)
            seeds = [(_FIRST_SEED + seed, step, row + 1) for row in own]
            yield Plan(rows[own], self.shape(indices), [*seeds])

    def order(self, epoch: int, seed: int) -> np.ndarray:
        random, size = np.random.default_rng([_FIRST_SEED + seed, epoch]), len(self.dataset)
        if self._weights is not None:
            return random.choice(size, size, p=self._weights)
        return self._in_order() if self.dataset.rect else random.permutation(size)

    def shape(self, indices: np.ndarray) -> tuple[int, int]:
        if not self.dataset.rect:
            return self.dataset.size, self.dataset.size
        ratios, stride = self._ratios[indices], self._options.stride
        shares = np.array([min(ratios.max(), 1), 1 / max(ratios.min(), 1)])
        strides = np.ceil((shares * self.dataset.size / stride + self._options.pad).round(9))
        return int(strides[0]) * stride, int(strides[1]) * stride

    def _in_order(self) -> np.ndarray:
        if self.dataset.rect:
            return np.argsort(self._ratios, kind="stable")
        return np.arange(len(self.dataset))


class Loader:
    """Gives the training batch of each step."""

    def __init__(
        self, dataset: DetectionSet, params: Params, rank: int = 0, world: int = 1
    ) -> None:
        self.dataset, self._quads = dataset, params.loader.quad
        self.planner = Planner(dataset, params, rank, world)
        batch = self.planner.batch_size
        cores = torch.get_num_threads()  # this trial's share of the machine
        self.workers = min(cores, batch, params.loader.workers) if batch > 1 else 0
        self._next: tuple[int, int] | None = None

    def __iter__(self) -> Iterator[Batch]:
        """Yield each image once, for scoring."""
        return self._load(self.planner.once(), False)

    def training_batch(self, step: int, seed: int) -> Batch:
        if self._next != (step, seed):  # workers read ahead, across epochs, until a trial changes
            self._batches = self._load(self.planner.training(step, seed), self._quads)
        self._next = (step + 1, seed)
        return next(self._batches)

    def _load(self, plans: Iterable[Plan], quads: bool) -> Iterator[Batch]:
        loader = DataLoader(
            _Batches(self.dataset, quads),
            batch_size=None,
            sampler=plans,
            num_workers=self.workers,
            multiprocessing_context="fork" if self.workers else None,  # they share the cache
            worker_init_fn=_one_thread,
            pin_memory=torch.cuda.is_initialized(),
            generator=torch.Generator(),  # or it would draw from the trial's global one
        )
        return iter(loader)


class _Batches(Dataset[Batch]):
    """A torch data set that loads a whole batch from its `Plan`."""

    def __init__(self, dataset: DetectionSet, quads: bool) -> None:
        self.dataset, self.quads = dataset, quads
        most = max(1, *(len(item.boxes) for item in dataset.items))
        self.rows = most * (4 if dataset.mosaic else 1) * (4 if quads else 1)

    def __getitem__(self, plan: Any) -> Batch:
        samples = []
        for row, seed in zip(plan.indices, plan.seeds, strict=True):
            random = np.random.default_rng(seed)
            made = [self.dataset.sample(index, plan.shape, random) for index in row]
            samples.append(quad(made, random) if self.quads else made[0])
        labels = np.zeros((len(samples), self.rows, 5), np.float32)
        labels[..., 0] = -1
        for rows, (pixels, boxes) in zip(labels, samples, strict=True):
            low, high = boxes[:, 1:3] / pixels.shape[1::-1], boxes[:, 3:] / pixels.shape[1::-1]
            rows[: len(boxes)] = np.hstack([boxes[:, :1], (low + high) / 2, high - low])
        pixels = np.stack([sample.pixels for sample in samples])
        return Batch(*map(torch.from_numpy, (pixels, labels, plan.indices[:, 0].copy())))


def _image_weights(dataset: DetectionSet) -> np.ndarray:
    """Weigh images so that each class has an equal share. No image has a weight of 0."""
    classes = [item.boxes[:, 0].astype(int) for item in dataset.items]
    counts = np.bincount(np.concatenate(classes), minlength=1)
    weights = np.array([(1 / counts[found]).sum() for found in classes]) + 1 / max(counts.max(), 1)
    return weights / weights.sum()


def _one_thread(worker: int) -> None:
    cv2.setNumThreads(0)
