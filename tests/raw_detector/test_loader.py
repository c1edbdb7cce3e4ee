import cv2
import numpy as np
import pytest
import torch
from pydantic import ValidationError

from detection_data import catalogue
from raysearch_trainables.raw_detector.labelled.dataset import DetectionSet, fit
from raysearch_trainables.raw_detector.labelled.loader import Loader
from raysearch_trainables.raw_detector.spec import Params


def loader(data, kind="srgb", training=True, batch=4, shard=(), items=None, **options):
    params = Params(size=128, batch=batch, kind=kind, loader={"workers": 0} | options)
    items = items or catalogue(data, kind=kind).splits["train"]
    return Loader(DetectionSet(items, kind, params, training), params, *shard)


def same(a, b):
    return all(map(torch.equal, a, b))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("srgb", {}),
        ("srgb", {"rect": True, "pad": 0.5}),
        ("srgb", {"quad": True}),
        ("synthetic", {"augment": True}),
        ("real", {"augment": True}),
        ("srgb", {"mosaic": True}),
        ("real", {"augment": True, "quad": True}),
        ("rod", {"rect": True}),
    ],
)
def test_boxes_follow_their_objects(data, kind, options):
    source, checked = loader(data, kind, **options), 0
    for step in range(8):
        batch = source.training_batch(step, 0)
        assert batch.pixels.dtype == (torch.float32 if kind in ("real", "rod") else torch.uint8)
        for pixels, labels in zip(batch.pixels.numpy(), batch.labels.numpy(), strict=True):
            pixels = pixels / pixels[..., 3].max()
            covered = np.zeros(pixels.shape[:2], bool)
            for label, *box in labels[labels[:, 0] >= 0]:
                x, y, w, h = np.array(box) * (pixels.shape[1::-1] * 2)
                x0, y0, x1, y1 = (round(v) for v in (x - w / 2, y - h / 2, x + w / 2, y + h / 2))
                inside = pixels[y0:y1, x0:x1, int(label)]
                assert (inside[1:-1, 1:-1] > 0.4).all() and inside.mean() > 0.45
                covered[max(y0 - 1, 0) : y1 + 1, max(x0 - 1, 0) : x1 + 1] = True
                checked += 1
            # All objects are in a box, but for slivers that a warp left at an edge.
            stray = ((pixels[..., :2].max(2) > 0.55) & ~covered).astype(np.uint8)
            side = 1 if {"augment", "mosaic"}.isdisjoint(options) else pixels.shape[0] // 9
            assert not cv2.erode(stray, np.ones((side, side)), borderValue=0).any()
    assert checked >= 16


def test_a_plain_image_is_padded_evenly_with_black(data):
    pixels = next(iter(loader(data, training=False, augment=True))).pixels[0]  # 60 x 80
    assert pixels[16:112, :, 3].all() and not pixels[:16].any() and not pixels[112:].any()


def test_flips_mosaics_and_both_kinds_of_quad_occur(data):
    def batches(**options):
        source = loader(data, **options)
        return [source.training_batch(step, 0) for step in range(8)]

    def counts(found):
        return {n for batch in found for n in (batch.labels[..., 0] >= 0).sum(1).tolist()}

    flipped = {
        bool(rows[0, 1] > rows[1, 1])
        for batch in batches(kind="synthetic", augment=True)
        for rows in batch.labels
        if rows[1, 0] >= 0
    }
    assert flipped == {True, False}
    assert max(counts(batches(kind="synthetic", augment=True))) == 2
    assert max(counts(batches(kind="real", augment=True))) > 2
    assert counts(quads := batches(quad=True)) == {2, 8}
    assert quads[0].pixels.shape == (1, 256, 256, 4)
    assert all(map(same, batches(kind="rod", augment=True), batches(kind="rod")))


def test_shrinking_averages_areas_unless_augmenting():
    image = np.random.default_rng(0).random((301, 400, 3), np.float32)
    for augment, way in ((False, cv2.INTER_AREA), (True, cv2.INTER_LINEAR)):
        assert np.array_equal(
            fit(image, 64, augment), cv2.resize(image, (64, 49), interpolation=way)
        )


@pytest.mark.parametrize("kind", ["srgb", "rod"])
def test_rect_groups_by_shape(data, kind):
    # Heights over widths: 0.5, 0.5 | 0.75, 0.75 | 1, 1 | 1.6, 2
    shapes = [tuple(b.pixels.shape[1:3]) for b in loader(data, kind, batch=2, rect=True)]
    assert shapes == [(64, 128), (96, 128), (128, 128), (128, 96)]
    padded = loader(data, kind, batch=2, rect=True, stride=64, pad=0.5).training_batch(0, 0)
    assert padded.pixels.shape[1:3] == (128, 192)
    assert sorted(padded.indices.tolist()) == [2, 6]


def test_an_epoch_is_the_real_size_and_shuffled_anew(data):
    source = loader(data, batch=3)
    order = [source.training_batch(step, 0).indices.tolist() for step in range(6)]
    assert source.planner.steps_per_epoch == 3 and order[:3] != order[3:]
    assert {i for batch in order[3:] for i in batch} == {*range(8)}
    assert len(loader(data, batch=50).training_batch(0, 0).indices) == 8


def test_image_weights_favour_rare_classes_and_turn_rect_off(data):
    items = catalogue(data).splits["train"]
    for item in items[1:]:
        item.boxes[:, 0] = 0
    source = loader(data, items=items, image_weights=True, rect=True)
    drawn = np.concatenate([source.planner.order(epoch, 0) for epoch in range(200)])
    assert (drawn == 0).mean() == pytest.approx((1 + 2 / 15) / (2 + 8 / 15), abs=0.04)
    assert source.planner.shape(np.array([2, 6])) == (128, 128)


@pytest.mark.parametrize("options", [{"cache": "ram"}, {"cache": "disk"}, {"workers": 2}])
def test_a_batch_depends_on_its_step_and_seed_alone(data, options):
    plain, other = loader(data, augment=True), loader(data, augment=True, **options)
    before = torch.get_rng_state()
    for step in (0, 1, 2, 5):
        assert same(other.training_batch(step, 3), plain.training_batch(step, 3))
    assert not same(other.training_batch(5, 4), plain.training_batch(5, 3))
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize("cache", ["ram", "disk"])
def test_a_cache_spares_the_decoding(data, cache):
    items, calls = catalogue(data).splits["train"], []
    for item in items:
        vars(item)["load"] = lambda load=item.load: calls.append(1) or load()
    source = loader(data, items=items, cache=cache)
    for step in range(6):
        source.training_batch(step, 0)
    assert len(calls) == 8


def test_ranks_share_out_each_batch(data):
    whole = loader(data).training_batch(3, 1).indices.tolist()
    shares = [
        loader(data, shard=(rank, 2)).training_batch(3, 1).indices.tolist() for rank in (0, 1)
    ]
    assert shares == [whole[::2], whole[1::2]]


def test_the_number_of_workers(data, monkeypatch):
    monkeypatch.setattr("torch.get_num_threads", lambda: 6)
    cases = ((8, 8), (8, 3), (4, 8), (1, 8))
    assert [loader(data, batch=b, workers=w).workers for b, w in cases] == [6, 3, 4, 0]


@pytest.mark.parametrize(
    "params",
    [
        {"kind": "real_hr", "loader": {"quad": True}},
        {"kind": "synthetic_hr", "loader": {"mosaic": True}},
        {"loader": {"rect": True, "mosaic": True}},
        {"loader": {"rect": True}, "isp": "policy"},
        {"loader": {"quad": True}, "batch": 6},
    ],
)
def test_options_that_cannot_go_together_are_refused(params):
    with pytest.raises(ValidationError, match=r"loader\."):
        Params(**params)
