from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from raysearch_trainables.clip_classifier.clips import read_clips
from raysearch_trainables.clip_classifier.frames import read_frames
from raysearch_trainables.clip_classifier.spec import Params
from raysearch_trainables.files import Unreadable

CLIP = np.random.default_rng(0).integers(0, 256, (12, 32, 32, 3), np.uint8)


def video(name):
    if name.endswith(".gif"):
        first, *rest = map(Image.fromarray, CLIP)
        first.save(name, save_all=True, append_images=rest)
    else:
        writer = cv2.VideoWriter(name, cv2.VideoWriter.fourcc(*"mp4v"), 25, (32, 32))
        for frame in CLIP:
            writer.write(frame)
        writer.release()
    return Path(name)


@pytest.mark.parametrize("suffix", ["avi", "mp4", "mov", "mkv", "gif"])
def test_a_video_that_is_cut_off_anywhere_is_not_read_as_a_shorter_one(suffix):
    whole = (file := video(f"a.{suffix}")).read_bytes()
    assert len(read_frames(file, Params(size=32))) == len(CLIP)
    for kept in (0.3, 0.6, 0.99):
        file.write_bytes(whole[: int(kept * len(whole))])
        with pytest.raises(Unreadable, match="cut off"):
            read_frames(file, Params(size=32))


@pytest.mark.parametrize("suffix", ["avi", "mp4", "mkv"])
def test_bytes_after_the_end_of_a_video_do_not_matter(suffix):
    file = video(f"a.{suffix}")
    file.write_bytes(file.read_bytes() + b"\x7f\0\0\0SEFT and more of a phone's trailer")
    assert len(read_frames(file, Params(size=32))) == len(CLIP)


def test_a_cut_off_video_is_skipped_and_named(data, caplog):
    file = video(str(data / "dark" / "half.avi"))
    file.write_bytes(file.read_bytes()[:-4000])
    assert len(read_clips(Params(data=str(data), size=32), warn=True)) == 10
    assert "dark/half.avi (the video is cut off)" in caplog.text
