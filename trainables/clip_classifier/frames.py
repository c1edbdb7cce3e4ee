"""Decodes a clip into the channels of a mode: T x H x W x C uint8, with a short side of `size`."""

import os
from collections.abc import Iterator
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from ..files import Unreadable, is_file
from .containers import is_cut_off
from .spec import Params

_FLOW_BOUND = 20 / 180  # of the short side: RISE's 20 px, on its clips of 180 px
_DARK_WINDOW = 15


def read_frames(source: Any, params: Params) -> np.ndarray:
    """Decode `source`, which is a video file, an `.npy` file or an array."""
    if isinstance(source, Path) and not is_file(source):
        raise Unreadable("no such file")
    is_video = isinstance(source, Path) and source.suffix.lower() != ".npy"
    frames = _video(source) if is_video else _array(source)
    kept = [_resized(frame, params.size) for frame in islice(frames, 0, None, params.stride)]
    if not kept:
        raise Unreadable("no frame can be decoded")
    if params.mode == "flow":
        return _flow(kept)
    return _with_dark_channel(kept) if params.mode == "rgbd" else np.stack(kept)


def _video(path: Path) -> Iterator[np.ndarray]:
    try:
        if is_cut_off(path):
            raise Unreadable("the video is cut off")
    except OSError:
        raise Unreadable("cannot be opened") from None
    # We name a damaged file ourselves; the decoder's own complaints do not.
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)
    name: Any = os.fsencode(path.absolute())  # as text, a name that is not UTF-8 crashes OpenCV
    video = cv2.VideoCapture(name, cv2.CAP_FFMPEG)
    try:
        video.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        while (frame := video.read()[1]) is not None:
            yield cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)
    finally:
        video.release()


def _array(source: Any) -> np.ndarray:
    try:
        clip = np.asarray(np.load(source) if isinstance(source, Path) else source)
    except Exception:  # NumPy raises many types for a damaged file
        raise Unreadable("not a whole NumPy array") from None
    if clip.dtype.kind == "f" and ((clip >= 0) & (clip <= 1)).all():
        clip = (clip * 255).round().astype(np.uint8)
    frames = clip[..., None] if clip.ndim == 3 and clip.shape[-1] > 4 else clip  # grey
    if clip.dtype != np.uint8 or frames.shape[3:] not in ((1,), (3,)) or not clip.size:
        raise Unreadable(f"{clip.dtype} {clip.shape} is not T x H x W x 3, as uint8 or in 0..1")
    return np.broadcast_to(frames, (*frames.shape[:3], 3))


def _resized(frame: np.ndarray, size: int) -> np.ndarray:
    height, width = (round(side * size / min(frame.shape[:2])) for side in frame.shape[:2])
    return np.asarray(Image.fromarray(frame).resize((width, height), Image.Resampling.BICUBIC))


def _flow(frames: list[np.ndarray]) -> np.ndarray:
    """Compute Farneback's flow (x, y) between frames. Rest is 127.5, so 255 - v negates it."""
    greys = [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in frames]
    finder: Any = cv2.FarnebackOpticalFlow.create(numLevels=3, winSize=9, numIters=3)
    pairs = pairwise(greys if len(greys) > 1 else greys * 2)
    flow = np.stack([finder.calc(a, b, None) for a, b in pairs])
    share = flow / (_FLOW_BOUND * min(greys[0].shape))
    return ((share.clip(-1, 1) + 1) * 127.5).round().astype(np.uint8)


def _with_dark_channel(frames: list[np.ndarray]) -> np.ndarray:
    """Add the least value over RGB and a window, which haze and smoke raise (He et al., 2009)."""
    window = np.ones((_DARK_WINDOW, _DARK_WINDOW), np.uint8)
    darks = [cv2.erode(f.min(-1), window, borderType=cv2.BORDER_REPLICATE) for f in frames]
    return np.concatenate([np.stack(frames), np.stack(darks)[..., None]], -1)
