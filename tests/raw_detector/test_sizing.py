import numpy as np
import pytest
from pydantic import ValidationError

from raysearch._space.loading import load_space
from raysearch_trainables.raw_detector.checks import training_data
from raysearch_trainables.raw_detector.labelled.catalogue import Catalogue, Item
from raysearch_trainables.raw_detector.sizing import about_size, sized
from raysearch_trainables.raw_detector.spec import Params
from support import shared


def data_of(sides, height=480, width=640):
    """One image with square boxes. `sides` holds the sides in pixels of each class's boxes."""
    rows = [
        (label, 0, 0, side / width, side / height)
        for label, own in enumerate(sides.values())
        for side in own
    ]
    item = Item("image", None, None, height, width, 0, np.array(rows, np.float32))
    return Catalogue("srgb", [*sides], [], {"train": [item]}, [])


@pytest.mark.parametrize(
    ("sides", "size"),
    [
        ({"large": [300]}, 128),
        ({"common": [200] * 50, "rare": [40]}, 256),
        ({"common": [200] * 50, "rare": [39]}, 288),
        ({"with a stray box": [1, 64, 64], "unlabelled": []}, 160),
        ({"tiny": [20]}, 384),
    ],
)
@pytest.mark.parametrize("shape", [(480, 640), (640, 200)])
def test_the_class_with_the_smallest_boxes_decides_the_size(sides, size, shape):
    params, data = Params(size=(128, 384)), data_of(sides, *shape)
    assert sized(params, data).size == size
    assert len(about_size(params, data)) == 1 + ("tiny" in sides)


def test_a_size_that_is_too_small_is_kept_and_the_one_that_it_names_is_enough():
    data = data_of({"cell": [200], "speck": [20], "dot": [40]})
    assert sized(Params(size=128), data).size == 128
    (line,) = about_size(Params(size=128), data)
    assert "missed: speck, dot. To find them, add params.size=512." in line
    assert about_size(Params(size=512), data) == []


def test_no_size_is_asked_for_beyond_the_images_own():
    assert about_size(Params(size=640), data_of({"speck": [4]})) == []


def test_a_range_must_rise():
    with pytest.raises(ValidationError, match="low to high"):
        Params(size=(256, 128))


def test_the_cpu_space_gives_the_platelets_of_bccd_room():
    params = load_space("raw_detector", [f"params.data={shared('data/bccd_yolo')}"]).example
    assert sized(params, training_data(params)).size == 288
