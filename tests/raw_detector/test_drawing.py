import numpy as np
from PIL import Image

from raysearch_trainables.raw_detector.drawing import draw_boxes


def drawn(name, *boxes):
    rows = np.array([[0, *box, 0.5] for box in boxes])
    return np.array(draw_boxes(Image.new("RGB", (120, 60), "grey"), rows, [name]))


def test_accents_have_letters_of_their_own():
    assert (drawn("é", (5, 5, 50, 50)) != drawn("ö", (5, 5, 50, 50))).any()


def test_a_name_in_the_corner_stays_in_the_picture():
    assert (
        drawn("platelet a", (115, 55, 120, 60)) != drawn("platelet e", (115, 55, 120, 60))
    ).any()


def test_no_box_crosses_a_name():
    tag, weak = (slice(24, 29), slice(25, 60)), (20, 20, 100, 50)
    assert (drawn("platelet", (40, 2, 110, 55), weak)[tag] == drawn("platelet", weak)[tag]).all()
