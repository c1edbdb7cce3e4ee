import os
import shutil

import pytest

from raysearch._base.environment import NO_CALLS_HOME

os.environ.update(NO_CALLS_HOME)
# The clip reader sets this itself, but OpenCV reads it once, and tests write videos first.
os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
os.environ.pop("MLFLOW_TRACKING_URI", None)
pytest.register_assert_rewrite("support")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Each file stays in one process. Real Ray studies share one, and start first: they are long."""
    items.sort(key=lambda item: item.path.parent.name != "real_ray")
    for item in items:
        folder = item.path.parent.name
        group = folder if folder == "real_ray" else f"{folder}-{item.path.stem}"
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """The working folder, which holds the toy trainable and its search space."""
    from support import TOY

    shutil.copytree(TOY, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path
