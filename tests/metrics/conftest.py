import os
import subprocess
import sys
import time

import pytest

from raysearch._space.settings import ENDLESS, Settings
from raysearch._worker.metrics import MetricReader, deciding, track


class Trial:
    """A reader on a folder, and the reports that it has given so far."""

    def __init__(self, folder, metric, steps=None, source=None, params=None, **keys):
        self.metric, self.work, self.files = metric, folder / "work", folder / "files"
        self.work.mkdir(parents=True, exist_ok=True)
        self.files.mkdir(exist_ok=True)
        settings = Settings(command=["python"], **keys)
        self.reader = MetricReader(
            settings, metric, steps or ENDLESS, params or {}, [self.work], self.files, source
        )
        self.readings = []

    @property
    def values(self):
        return [r.metrics[self.metric] for r in self.readings if self.metric in r.metrics]

    @property
    def kind(self):
        return self.reader.source.split()[0]

    def print(self, text):
        self.readings += self.reader.feed(text, time.time())
        return self.poll()

    def write(self, name, text, mode="a"):
        (self.work / name).parent.mkdir(parents=True, exist_ok=True)
        with (self.work / name).open(mode) as file:
            file.write(text)
        return self.poll()

    def poll(self):
        self.readings += self.reader.poll()
        return self.values

    def end(self):
        self.readings += self.reader.finish()
        return self.values

    def run(self, script, **environment):
        (self.work / "train.py").write_text(script)
        done = subprocess.run(
            [sys.executable, "train.py"],
            cwd=self.work,
            env=self.reader.environment(os.environ | environment),
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        self.readings += self.reader.feed(done.stdout, time.time())
        return self.end()


@pytest.fixture
def trial(tmp_path, monkeypatch):
    """Makes trials whose readers never wait for time to pass, so that tests need not sleep."""
    monkeypatch.setattr(deciding, "SETTLE_S", 0)
    monkeypatch.setattr(track, "TRAILING_S", 0)
    monkeypatch.setattr("raysearch._worker.metrics.reader._THINKING_SHARE", float("inf"))
    monkeypatch.setattr("raysearch._worker.metrics.folders._SCAN_SHARE", float("inf"))
    made = []

    def make(metric, *args, folder=None, **keys):
        made.append(Trial(folder or tmp_path / str(len(made)), metric, *args, **keys))
        return made[-1]

    yield make
    for each in made:
        each.reader.close()
