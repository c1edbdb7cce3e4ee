import pytest

from raysearch._launch import describe_study
from raysearch._space.loading import load_space
from raysearch._study.provenance import keep_setup

SPACE = """
command: [python, train.py]
metric: loss
mode: min
steps: 4
params:
  lr: {loguniform: [0.001, 0.1]}
  optimizer: {choice: [adam, sgd]}
"""


@pytest.fixture
def empty_study(tmp_path, monkeypatch):
    """A function that returns the folder and the manifest of a study with no trials."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.py").write_text("print('loss: 1')\n")
    (tmp_path / "space.yml").write_text(SPACE)

    def make(out="out"):
        space = load_space("space.yml")
        folder, manifest = describe_study(space, "tune", out)
        folder.write_manifest(manifest)
        keep_setup(folder, space)
        return folder, manifest

    return make
