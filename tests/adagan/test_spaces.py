import math

import pytest
import yaml

from support import ROOT


def ranges(node, path=""):
    for key, value in node.items() if isinstance(node, dict) else ():
        if key in ("uniform", "loguniform") and node["default"] != node.get("or"):
            scale = math.log if key == "loguniform" else float
            yield path, *(scale(float(x)) for x in (*value, node["default"]))
        yield from ranges(value, f"{path}.{key}")


@pytest.mark.parametrize("name", ["adagan", "adagan_sngan", "adagan_biggan", "clip_classifier"])
def test_each_default_lies_in_the_middle_of_its_range(name):
    found = list(ranges(yaml.safe_load((ROOT / "search_spaces" / f"{name}.yml").read_text())))
    places = {path: (default - low) / (high - low) for path, low, high, default in found}
    assert len(places) > 5 and places == pytest.approx(dict.fromkeys(places, 0.5), abs=0.05)
