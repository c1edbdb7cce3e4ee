import numpy as np

from raysearch._export.tiles import kernel_planes, pages, to_grey


def test_each_kernel_is_scaled_alone_and_truncated():
    weight = np.array([[[[0, 1], [2, 4]], [[-8, 0], [0, 0]], [[5, 5], [5, 5]]]], np.float32)
    assert kernel_planes(weight, 9).tolist() == [
        [[0, 63], [127, 255]],
        [[0, 255], [255, 255]],
        [[0, 0], [0, 0]],
    ]


def test_pages_fill_row_by_row_with_black_gutters():
    grey = to_grey(np.arange(-5, 0).reshape(1, 5, 1, 1) * np.ones((2, 2)))
    (first, page), (second, rest) = pages(grey, side=7)
    assert (first, second) == ("0-4", "4-8")
    assert page[[0, 2, 3]].tolist() == [[0, 0, 0, 63, 63, 0], [0] * 6, [127, 127, 0, 191, 191, 0]]
    assert (rest.shape, rest.sum()) == ((6, 6), 4 * 255)


def test_a_page_grows_to_hold_one_map():
    assert [(name, page.shape) for name, page in pages(np.ones((2, 200, 50), np.uint8))] == [
        ("0-2", (201, 102))
    ]
