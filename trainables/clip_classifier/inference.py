"""A trained network in use: scoring and labelling. It needs no training state."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

import raysearch

from ..files import Unreadable
from ..predictions import read_inputs
from .clips import Clip, read_clips
from .frames import read_frames
from .networks import Network, make_network
from .score import confusion_matrix, scores
from .sources import CLIP_SUFFIXES
from .spec import Params, Spec
from .splits import require_classes, split_clips

_WINDOWS_AT_ONCE = 4


class Inference(Spec):
    """A trained classifier with all that scoring and labelling need."""

    predicts_on = "CLIPS"

    params: Params
    network: Network
    classes: list[str]
    seen: Tensor
    """The marks of the clips that trained the network or ranked it."""

    def window(self, frames: np.ndarray, start: int) -> Tensor:
        """Cut a window of T x C x H x W uint8, on the device. A clip that is too short loops."""
        chosen = frames[(start + np.arange(self.params.frames)) % len(frames)]
        return torch.from_numpy(chosen).to(self.device).permute(0, 3, 1, 2)

    def probabilities(self, frames: np.ndarray) -> np.ndarray:
        """Classify one clip."""
        return self._classify(self._maps(frames)).cpu().numpy()

    def maps_of(self, clip: Clip) -> Iterable[Tensor]:
        return self._maps(clip.frames())

    @torch.no_grad()
    def _maps(self, frames: np.ndarray) -> Iterator[Tensor]:
        """Yield the backbone's maps of windows that cover a clip, a few windows at a time."""
        length, network = self.params.frames, self.network.eval()
        starts = np.linspace(0, max(0, len(frames) - length), -(-len(frames) // length))
        for first in range(0, len(starts), _WINDOWS_AT_ONCE):
            some = starts[first : first + _WINDOWS_AT_ONCE]
            yield network.maps(
                torch.stack([self.window(frames, round(at)) for at in some]) / 127.5 - 1
            )

    @torch.no_grad()
    def _classify(self, maps: Iterable[Tensor]) -> Tensor:
        """Take each class's largest logit in a window, and average over the windows."""
        logits = [self.network.eval().logits(part, self.params.frames) for part in maps]
        # Each class has its own sigmoid. This scales them to a sum of 1.
        return F.logsigmoid(torch.cat(logits).amax(2).mean(0)).softmax(0)

    def score_on(self, clips: Sequence[Clip]) -> dict[str, float]:
        probabilities = torch.stack([self._classify(self.maps_of(c)) for c in clips]).cpu().numpy()
        labels = [self.classes.index(clip.entry.label) for clip in clips]
        self.confusion = confusion_matrix(probabilities, labels)
        return scores(probabilities, labels, self.classes)

    def warnings(self, metrics: Mapping[str, float]) -> list[str]:
        if metrics and metrics["f_score"] <= 1 / len(self.classes):
            return ["It scores no better than chance. Train for longer, or try another mode."]
        return []

    def load_export(self, params: Params, state: dict[str, Any], seed: int) -> None:
        if params.mode != state["mode"]:
            raise raysearch.InputError(
                f"This model was trained on {state['mode']}. Leave params.mode as it was."
            )
        self.params, self.classes, self.seen = params, state["classes"], state["seen"]
        self.network = make_network(state["name"], params.mode, len(self.classes)).to(self.device)
        self.network.load_state_dict(state["network"])

    def evaluate_split(self, split: str) -> dict[str, float] | None:
        clips = read_clips(self.params, warn=True)
        if split == "validation":
            clips = split_clips(clips, self.params)[1]["validation"]
        else:  # the same rule finds the study's own test clips, and those of new data
            seen = set(self.seen.tolist())
            known = {clip.group for clip in clips if clip.mark in seen}
            clips = [clip for clip in clips if clip.entry.split == "test"] or clips
            clips = [clip for clip in clips if clip.group not in known]
        if not clips:
            return None
        require_classes(clips, self.classes, split, self.params.data)
        return self.score_on(clips)

    def predict(self, inputs: list[Path], folder: Path) -> None:
        rows = [["file", "label", *(f"p_{name}" for name in self.classes)]]
        read = partial(read_frames, params=self.params)
        for file, _, frames in read_inputs(inputs, CLIP_SUFFIXES, read, "clip"):
            found = self.probabilities(frames)
            rows.append([str(file), self.classes[found.argmax()], *(f"{p:.4f}" for p in found)])
        text = raysearch.csv_text(rows)
        (folder / "predictions.csv").write_bytes(text.encode(errors="surrogateescape"))

    def infer(self, inputs: Any) -> list[dict[str, Any]]:
        """Give a `label` and `probabilities` for each clip: a path, or T x H x W x 3 uint8 RGB."""
        is_one = isinstance(inputs, str | Path) or getattr(inputs, "ndim", None) in (3, 4)
        results = []
        for number, clip in enumerate([inputs] if is_one else inputs):
            try:
                frames = read_frames(Path(clip) if isinstance(clip, str) else clip, self.params)
            except Unreadable as reason:
                raise raysearch.InputError(f"Cannot read clip {number}: {reason}.") from None
            found = self.probabilities(frames)
            by_class = dict(zip(self.classes, found.tolist(), strict=True))
            results.append({"label": self.classes[found.argmax()], "probabilities": by_class})
        return results
