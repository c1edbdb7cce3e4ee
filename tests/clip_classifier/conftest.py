import numpy as np
import pytest


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """The working folder, with a cache of its own."""
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / ".torch"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def data(tmp_path):
    """Class folders of dark and light clips, one of each from five cameras, with no list."""
    random = np.random.default_rng(0)
    for label, low in (("dark", 0), ("light", 155)):
        (tmp_path / "data" / label).mkdir(parents=True)
        for camera in range(5):
            clip = random.integers(low, low + 100, (3 + camera, 32, 32 + 4 * camera, 3), np.uint8)
            np.save(tmp_path / "data" / label / f"{label}{camera}.npy", clip)
    return tmp_path / "data"


@pytest.fixture
def rows(data):
    """The file, label and camera of each clip of `data`."""
    return [
        (f"{f.parent.name}/{f.name}", f.parent.name, f.stem[-1]) for f in sorted(data.glob("*/*"))
    ]
