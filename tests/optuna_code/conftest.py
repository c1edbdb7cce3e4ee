from contextlib import closing

import pytest

from raysearch._driver.local import LocalBackend


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def without_ray(monkeypatch):
    """The commands run whole, but on the in-process backend and without the two views."""

    class NoView:
        def end(self, *_):
            pass

    monkeypatch.setattr("raysearch._driver.loop._TICK_S", 0)
    monkeypatch.setattr("raysearch._launch._leave_report", lambda folder: None)
    monkeypatch.setattr("raysearch._study.views.tracker._Follower._sync", lambda self: NoView())
    monkeypatch.setattr(
        "raysearch._ray.backend.ray_backend", lambda space, job, *_: closing(LocalBackend(job))
    )
