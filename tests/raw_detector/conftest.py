import pytest

from detection_data import write_yolo


@pytest.fixture(scope="package", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCH_HOME", str(tmp_path_factory.mktemp("torch")))
        yield


@pytest.fixture
def data(tmp_path):
    return write_yolo(tmp_path / "sét [1] 5%")
