import re

import cloudpickle
import pytest

import raysearch
from raysearch._ray.nodes import _probe
from support import ROOT, cli


def test_the_changelog_begins_with_this_version():
    headings = re.findall(r"^## (.*)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)
    assert headings[0] == raysearch.__version__


@pytest.mark.parametrize(
    ("installed", "lacks"),
    [
        ("__version__ = '0.3.0'", ""),
        ("__version__ = '0.4.0'", "raysearch 0.3.0"),
        ("", "raysearch 0.3.0"),  # as in 0.1.0 and 0.2.0
        (None, "raysearch 0.3.0"),
    ],
)
def test_a_node_needs_the_drivers_release(tmp_path, installed, lacks):
    (tmp_path / "cloudpickle").symlink_to(*cloudpickle.__path__)
    (tmp_path / "probe").write_bytes(cloudpickle.dumps(_probe()))
    if installed is not None:
        (tmp_path / "raysearch.py").write_text(installed)
    code = "import pickle; print(pickle.load(open('probe', 'rb'))('0.3.0', ()))"
    assert cli("-S", "-c", code, python=True, cwd=tmp_path).stdout == f"{lacks}\n"
