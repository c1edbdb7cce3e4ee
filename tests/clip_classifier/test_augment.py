import colorsys

import numpy as np
import pytest
import torch
from numpy.random import default_rng
from pydantic import ValidationError

from raysearch_trainables.clip_classifier.augment import augment, crop, homography, jitter
from raysearch_trainables.clip_classifier.frames import read_frames
from raysearch_trainables.clip_classifier.spec import Params, Strengths

OFF = dict.fromkeys(Strengths.model_fields, 0)
CHANNELS = {"rgb": 3, "flow": 2, "rgbd": 4}


def only(mode="rgb", size=32, **strengths):
    return Params(mode=mode, size=size, augment=OFF | strengths)


def noise(*shape):
    return torch.from_numpy(default_rng(0).integers(0, 256, shape, np.uint8))


class Draws:
    """Stands in for a generator, with set answers for `jitter`."""

    def __init__(self, factors=(0, 0, 0, 0), hue=0):
        self.answers = [np.array(factors), hue]

    def uniform(self, *_):
        return self.answers.pop(0)

    def permutation(self, count):
        return range(count)


@pytest.mark.parametrize("mode", CHANNELS)
def test_one_draw_serves_all_frames_of_a_clip(mode):
    clip = noise(1, CHANNELS[mode], 32, 36).repeat(5, 1, 1, 1)
    made = [augment(clip, Params(mode=mode, size=32), default_rng(seed)) for seed in range(8)]
    for each in made:
        assert each.shape == (5, CHANNELS[mode], 32, 32)
        assert each.abs().max() <= 1 + 1e-6
        torch.testing.assert_close(each, each[:1].expand_as(each))
    assert len({each.sum().item() for each in made}) == 8


def test_a_frame_does_not_depend_on_the_others():
    clip, params = noise(3, 3, 32, 32), Params(size=32)
    clip[1:] //= 4
    torch.testing.assert_close(*(augment(c, params, default_rng(1))[0] for c in (clip, clip[:1])))


def test_with_every_strength_at_zero_only_the_scale_changes():
    clip = noise(2, 3, 32, 32)
    torch.testing.assert_close(augment(clip, only(), default_rng(0)), (clip - 127.5) / 127.5)


def test_a_flip_negates_horizontal_flow_and_nothing_else():
    flow, rgb = noise(2, 2, 32, 32), noise(2, 3, 32, 32)
    expected = torch.stack([255 - flow[:, 0], flow[:, 1]], 1).flip(-1) / 127.5 - 1
    torch.testing.assert_close(augment(flow, only("flow", flip=1), default_rng(0)), expected)
    torch.testing.assert_close(augment(rgb, only(flip=1), default_rng(0)), rgb.flip(-1) / 127.5 - 1)


def test_flipped_flow_is_the_flow_of_the_mirrored_video():
    y, x = np.mgrid[:48, :64]
    waves = [127 + 60 * np.sin((x - 2 * t) / 4) + 60 * np.sin((y - t) / 3) for t in range(2)]
    video, params = np.uint8(waves)[:, :, 8:56], only("flow", 48, flip=1)
    flow, mirrored = (read_frames(v, params) for v in (video, video[:, :, ::-1]))
    flipped = augment(torch.from_numpy(flow).permute(0, 3, 1, 2), params, default_rng(0))
    pixels = 48 * 20 / 180
    assert np.median(mirrored / 127.5 - 1, (0, 1, 2)) * pixels == pytest.approx([-2, 1], abs=0.2)
    assert flipped.flatten(2).median(2).values[0] * pixels == pytest.approx([-2, 1], abs=0.2)


def test_flow_is_not_jittered_and_its_border_is_at_rest():
    flow = torch.full((1, 2, 32, 32), 255, dtype=torch.uint8)
    made = augment(flow, only("flow", jitter=0.5, hue=0.3, perspective=25), default_rng(2))
    assert (made.min(), made[0, 0, 16, 16]) == pytest.approx((0, 1), abs=1e-5)
    assert augment(noise(1, 3, 32, 32) | 128, only(perspective=25), default_rng(2)).min() == -1


def sources(points, *angles):
    matrix = np.append(homography(100, *angles), 1).reshape(3, 3)
    moved = np.c_[points, np.ones(len(points))] @ matrix.T
    return moved[:, :2] / moved[:, 2:]


def test_the_shear_is_real():
    slide = 50 * np.tan(np.radians(3))
    assert sources([[50, 0], [50, 50], [50, 100]], 0, 0, 0, 3) == pytest.approx(
        np.array([[50 + slide, 0], [50, 50], [50 - slide, 100]])
    )


def test_the_camera_stands_half_a_diagonal_away():
    angle, distance = np.radians(20), 50 * 2**0.5
    seen = 50 + distance * 40 * np.cos(angle) / (distance + 40 * np.sin(angle))
    assert sources([[50, seen]], 20, 0, 0, 0) == pytest.approx(np.array([[50, 90]]))


def test_jitter_leaves_the_dark_channel_alone():
    clip = noise(2, 4, 32, 32)
    made = augment(clip, only("rgbd", jitter=0.3, hue=0.1), default_rng(0))
    torch.testing.assert_close(made[:, 3], clip[:, 3] / 127.5 - 1)
    torch.testing.assert_close(
        made[:, :3], augment(clip[:, :3], only(jitter=0.3, hue=0.1), default_rng(0))
    )
    assert (made[:, :3] - (clip[:, :3] / 127.5 - 1)).abs().mean() > 0.05


def test_a_negative_shift_wraps_the_hue():
    red = torch.tensor([1.0, 0, 0]).view(1, 3, 1, 1)
    made = jitter(red, Strengths(), Draws(hue=-1))
    assert colorsys.rgb_to_hsv(*made.flatten().tolist()) == pytest.approx((0.9, 1, 1))


@pytest.mark.parametrize(
    ("which", "formula"),
    [
        (0, lambda v: 1.3 * v),
        (1, lambda v: 74 + 1.3 * (v - 74)),
        (2, lambda v: (grey := v @ [0.299, 0.587, 0.114]) + 1.3 * (v - grey)),
        (3, lambda v: 255 * (v / 255) ** 1.3),
    ],
)
def test_each_colour_operation_by_its_formula(which, formula):
    pixel = np.array([10.0, 120, 230])
    made = jitter(torch.tensor(pixel / 255).view(1, 3, 1, 1), Strengths(), Draws(np.eye(4)[which]))
    assert made.flatten() * 255 == pytest.approx(formula(pixel).clip(0, 255), abs=0.02)


def test_a_crop_keeps_nine_tenths_or_falls_back_to_the_centre_square():
    ramps = torch.stack(torch.meshgrid(*[torch.linspace(0, 1, 64)] * 2, indexing="ij"))[None]
    made = torch.cat([crop(ramps, 64, 0.1, default_rng(seed)) for seed in range(30)])
    areas = (made.amax((2, 3)) - made.amin((2, 3))).prod(1)
    assert 0.87 < areas.min() < 0.93 and areas.max() > 0.96
    wide = noise(1, 3, 32, 64) / 255
    torch.testing.assert_close(crop(wide, 32, 0.1, default_rng(0)), wide[..., 16:48])


def test_two_small_boxes_are_erased_to_grey():
    white = torch.full((1, 3, 100, 100), 255, dtype=torch.uint8)
    made = torch.cat([augment(white, only(size=100, erase=1), default_rng(s)) for s in range(30)])
    assert made.unique().tolist() == [0, 1]
    shares = 1 - made.mean((1, 2, 3))
    assert shares.min() > 0.003 and 0.012 < shares.max() < 0.022


def test_an_unknown_mode_is_an_error():
    with pytest.raises(ValidationError, match="'rgb', 'flow' or 'rgbd'"):
        Params(mode="depth")
