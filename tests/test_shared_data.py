import torch

from raysearch_trainables.data import batch_at


def test_each_epoch_shows_every_image_once():
    order = torch.cat([batch_at(step, 4, 6, 0) for step in range(3)]).view(2, 6)
    assert order.sort().values.tolist() == [list(range(6))] * 2
    assert order[0].tolist() != order[1].tolist()


def test_a_batch_may_be_larger_than_the_data():
    assert torch.cat([batch_at(step, 7, 2, 0) for step in range(2)]).bincount().tolist() == [7, 7]
