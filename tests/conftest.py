import os
import shutil
import venv
from unittest import mock

import pytest

from raysearch._base.environment import NO_CALLS_HOME
from raysearch._base.garbage import collect_as_usual, collect_rarely

os.environ.update(NO_CALLS_HOME)
# The clip reader sets this itself, but OpenCV reads it once, and tests write videos first.
os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")
os.environ.pop("MLFLOW_TRACKING_URI", None)
pytest.register_assert_rewrite("support")
collect_rarely()


def pytest_collection_finish():
    """The libraries are imported by now, and the garbage collector need not walk them again."""
    collect_as_usual()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Each file stays in one process. Real Ray studies share one, and start first: they are long."""
    items.sort(key=lambda item: item.path.parent.name != "real_ray")
    for item in items:
        folder = item.path.parent.name
        group = folder if folder == "real_ray" else f"{folder}-{item.path.stem}"
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return refuse_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return refuse_skip((yield))


def refuse_skip(report):
    """CI installs all that the tests need, except a GPU and the optional data beside the clone."""
    if report.skipped and os.environ.get("CI"):
        reason = str(report.longrepr)
        if not any(excuse in reason for excuse in ("needs a GPU", "../shared/")):
            report.outcome, report.longrepr = "failed", f"CI runs every test. {reason}"
    return report


@pytest.fixture(scope="session", autouse=True)
def _own_kept_parsers(tmp_path_factory):
    """The tests' programs leave nothing in the user's cache."""
    folder = tmp_path_factory.mktemp("parsers")
    with mock.patch("raysearch._asking.kept.kept_folder", lambda: folder):
        yield


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """The working folder, which holds the toy trainable and its search space."""
    from support import TOY

    shutil.copytree(TOY, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="session")
def bare_python(tmp_path_factory):
    """A Python that has no packages, so that `import wandb` gives the stand-in."""
    venv.create(folder := tmp_path_factory.mktemp("bare"), symlinks=True)
    return str(folder / "bin/python")
