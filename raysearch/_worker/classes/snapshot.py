"""Copies a trainable's state and pictures, and restores its state."""

import io
from typing import Any

import torch
from PIL import Image

from ..._hook.optimizers import new_values
from ..._study.trial_files import Checkpoint, TrialFiles
from ..._trainable.fast.graphs import release_memory
from ..._trainable.readers.state_file import FrozenState, read_state
from ..._trainable.trainable import Trainable
from .. import generators
from ..messages import Changed

_PNG_MODES = ("1", "L", "LA", "P", "I;16", "RGB", "RGBA")


def set_up(
    kind: type[Trainable], params: Any, device: torch.device, steps: int, seed: int = 0
) -> Trainable:
    """Make an instance that is ready for `restart`."""
    trainable = kind()
    trainable.device, trainable.steps = device, steps
    generators.seed(seed)
    with new_values.kept({}):
        trainable.setup(params)
    return trainable


def restart(trainable: Trainable, params: Any, seed: int) -> None:
    """Put a trainable at the start of a trial."""
    generators.seed(seed)
    with new_values.kept({}):
        trainable.reset(params, seed)
    # A data loader that forks must not inherit the last trial's garbage, and collect it there.
    release_memory(trainable.device)


class Snapshot:
    """A copy of a trainable's state, so that training can continue while it is saved.

    `interval` is what has been gathered for the next report, if the copy is made between two.
    """

    def __init__(self, trainable: Trainable, interval: Any = None) -> None:
        state = trainable.state_dict()
        apart = {key: state[key] for key in type(trainable).resume_only if key in state}
        weights = {key: part for key, part in state.items() if key not in apart} if apart else state
        resume = {
            "state": apart,
            "random": generators.get_state(str(trainable.device)),
            "interval": interval,
        }
        self._parts = FrozenState(weights), FrozenState(resume)

    def save(self, checkpoint: Checkpoint) -> None:
        for part, path in zip(self._parts, checkpoint.parts, strict=True):
            part.save(path)

    def restore(self, trainable: Trainable) -> None:
        weights, resume = (part.thaw() for part in self._parts)
        _load(trainable, weights, resume)


def stage(files: TrialFiles) -> Checkpoint:
    return Checkpoint(files.stage(), files.stage())


def restore(
    trainable: Trainable, checkpoint: Checkpoint, step: int = 0, changed: Changed | None = None
) -> Any:
    """Load the checkpoint of a step, and return the `interval` that its snapshot was given.

    If it is a model alone, all that is `resume_only` starts anew, but schedules stand at `step`.
    `changed` holds the values in which the trial differs from the one that made the checkpoint.
    """
    weights = read_state(checkpoint.weights)
    if checkpoint.resume is None:
        new, apart = trainable.state_dict(), type(trainable).resume_only
        rest = {key: _at_step(new[key], step) for key in apart if key in new}
        trainable.load_state_dict(weights | rest if rest else weights)
        return None
    resume = read_state(checkpoint.resume)
    # A checkpoint from between two reports is the trial's own, so it has the new values already.
    _load(trainable, weights, resume, None if resume["interval"] else changed)
    return resume["interval"]


def _at_step(state: Any, step: int) -> Any:
    """Move each `Schedule.scheduler` in a state to `step`. Its whole state is that number."""
    if isinstance(state, dict) and state.keys() == {"last_epoch"}:
        return {"last_epoch": step}
    if type(state) is dict:
        return {key: _at_step(part, step) for key, part in state.items()}
    return [_at_step(part, step) for part in state] if type(state) is list else state


def _load(
    trainable: Trainable, weights: Any, resume: dict[str, Any], changed: Changed | None = None
) -> None:
    state = weights | resume["state"] if resume["state"] else weights
    load_state(trainable, state, changed or {})
    generators.set_state(resume["random"], str(trainable.device))


def load_state(trainable: Trainable, state: Any, changed: Changed) -> None:
    """Load a state that may have been saved under other values."""
    if changed:
        state = _with_new_parts(state, trainable.state_dict())
    with new_values.kept(changed):
        trainable.load_state_dict(state)


def _with_new_parts(saved: Any, fresh: Any) -> Any:
    """Add what a saved state lacks, such as the network of a loss that had no weight before."""
    if isinstance(saved, dict) and isinstance(fresh, dict):
        merged = saved.copy()
        for key in (key for key in fresh if key != new_values.BUILT):
            merged[key] = _with_new_parts(saved[key], fresh[key]) if key in saved else fresh[key]
        return merged
    if type(saved) in (list, tuple) and type(fresh) in (list, tuple) and len(saved) == len(fresh):
        return type(saved)(map(_with_new_parts, saved, fresh))
    return saved


def draw_pictures(trainable: Trainable) -> dict[str, Image.Image]:
    """Ask for the pictures. Only some reports have any, so they must leave no trace in training."""
    before = generators.get_state(str(trainable.device))
    # Through the class, since a user's instance may well have data under this name.
    pictures = type(trainable).pictures(trainable)
    generators.set_state(before, str(trainable.device))
    return {name: to_image(picture) for name, picture in pictures.items()}


def to_image(picture: Any) -> Image.Image:
    """Copy a picture, so that later steps cannot change it, in a mode that a PNG can hold."""
    if isinstance(picture, torch.Tensor):
        picture = picture.detach().cpu()
        if picture.is_floating_point():
            picture = (picture.float().nan_to_num().clamp(0, 1) * 255).round().byte()
        picture = (picture.movedim(0, -1).squeeze(-1) if picture.ndim == 3 else picture).numpy()
    image = picture if isinstance(picture, Image.Image) else Image.fromarray(picture)
    if not (image.width and image.height):
        raise ValueError("pictures() gave an empty picture.")
    return image.copy() if image.mode in _PNG_MODES else image.convert("RGB")


def to_png(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "png", compress_level=1)
    return buffer.getvalue()
