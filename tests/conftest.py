import os
import shutil

import pytest

from raysearch._base.environment import NO_CALLS_HOME

os.environ.update(NO_CALLS_HOME)
os.environ.pop("MLFLOW_TRACKING_URI", None)
pytest.register_assert_rewrite("support")


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """The working folder, which holds the toy trainable and its search space."""
    from support import TOY

    shutil.copytree(TOY, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path
