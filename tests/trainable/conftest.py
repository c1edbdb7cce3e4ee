import pytest
import torch

from replay import use_tapes

GPU = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=GPU)])
def device(request, monkeypatch):
    """A device on which steps are captured: really on a GPU, and in simulation on the CPU."""
    if request.param == "cpu":
        use_tapes(monkeypatch)
    return request.param
