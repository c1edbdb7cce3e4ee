import os
import sys

import pytest

from raysearch._space.settings import ENDLESS, Settings
from raysearch._worker.clock import Clock
from raysearch._worker.events import EventStream
from raysearch._worker.metrics import MetricReader, deciding, track
from raysearch._worker.output import OutputFile
from raysearch._worker.program.launch import hooked
from raysearch._worker.program.process import ProcessGroup


class Trial:
    """A reader on a folder, and the reports that it has given so far."""

    def __init__(self, folder, metric, steps=None, source=None, params=None, **keys):
        self.metric, self.work, self.files = metric, folder / "work", folder / "files"
        self.work.mkdir(parents=True, exist_ok=True)
        self.files.mkdir(exist_ok=True)
        settings = Settings(command=["python"], **keys)
        self.clock, self.params = Clock(), params or {}
        self.reader = MetricReader(
            settings, metric, steps or ENDLESS, [self.work, self.files], self.clock, source
        )
        self.readings = []

    @property
    def values(self):
        return [r.metrics[self.metric] for r in self.readings if self.metric in r.metrics]

    @property
    def kind(self):
        return self.reader.source.split()[0]

    def feed(self, text, at=None):
        self.clock.move_on(at)
        self.readings += (readings := self.reader.feed(text, self.clock.now))
        return readings

    def print(self, text):
        self.feed(text)
        return self.poll()

    def train(self, updates):
        self.clock.has_optimizer = True
        self.clock.move_on(updates=updates)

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

    python = sys.executable

    def run(self, script, **environment):
        (self.work / "train.py").write_text(script)
        unguarded = {"work": str(self.files), "guarded": [], "shared": [], "prefix": sys.prefix}
        given = {"folder": unguarded | {"home": str(self.work)}, "watched": [str(self.files)]}
        given |= {"is_first_rank": None, "config": self.params}
        given |= {"files": str(self.files), "replace_wandb": self.reader.is_sweep, "inherited": {}}
        stream, log = EventStream(given), self.files.parent / "output.txt"
        with OutputFile(log) as output:
            variables = hooked(os.environ | environment, stream)
            group = ProcessGroup(
                [self.python, "-u", "train.py"], self.work, variables, output, stream
            )
            while (pieces := group.take()) is not None:
                for at, piece in pieces:
                    if isinstance(piece, str):
                        self.feed(piece, at)
                    else:
                        assert piece["kind"] != "fault", piece["error"]
                        self.clock.move_on(at)
                        self.reader.take(piece)
        stream.close()
        assert group.status == 0, log.read_text()
        return self.end()


@pytest.fixture
def trial(tmp_path, monkeypatch):
    """Makes trials whose readers never wait for time to pass, so that tests need not sleep."""
    monkeypatch.setattr(deciding, "LOGGER_DELAY_S", 0)
    monkeypatch.setattr(track, "TRAILING_S", 0)
    monkeypatch.setattr("raysearch._worker.metrics.reader._CHOOSING_SHARE", float("inf"))
    monkeypatch.setattr("raysearch._worker.metrics.sources.folders._SCAN_SHARE", float("inf"))
    made = []

    def make(metric, *args, folder=None, **keys):
        made.append(Trial(folder or tmp_path / str(len(made)), metric, *args, **keys))
        return made[-1]

    return make


@pytest.fixture
def without_wandb(bare_python, monkeypatch):
    """Programs get the stand-in, which starts far faster than the real client."""
    monkeypatch.setattr(Trial, "python", bare_python)
