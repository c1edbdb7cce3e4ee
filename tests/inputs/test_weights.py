"""Starting weights as users have them, wherever a trainable takes some."""

import http.server
import pickle
import re
import threading
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch

import public_weights
import raysearch
from raysearch_trainables.cyclegan.networks import Generator
from raysearch_trainables.cyclegan.spec import GeneratorShape

PLACES = {
    "adagan": lambda file: {"weights": file, "size": None},
    "cyclegan": lambda file: {"weights": file},
    "clip_classifier": lambda file: {"weights": file},
    "clip_classifier network": lambda file: {"network": file},
    "raw_detector backbone": lambda file: {"detector": {"backbone": file, "width": 16}},
    "raw_detector": lambda file: {"weights": file},
    "cyclegan score_network": lambda file: {"score_network": file},
}
STARTING = [place for place in PLACES if place not in ("raw_detector", "cyclegan score_network")]


def state_for(place):
    """Random weights, and the key of a kernel that loads unchanged."""
    torch.manual_seed(1)
    if place == "adagan":
        return public_weights.chainer_sngan(), "block2/c1/W"
    if place == "cyclegan":
        return Generator(
            GeneratorShape(width=4, blocks=1), "instance"
        ).state_dict(), "model.1.weight"
    return timm.create_model("test_resnet").state_dict(), "layer1.0.conv1.weight"


def in_net(state):
    return {
        key.replace(".", ".net.", 1) if "." in key else f"net.{key}": v for key, v in state.items()
    }


def parallel(state):
    return {f"module.{key}": value for key, value in state.items()}


FORMS = {
    "bare.pth": torch.save,
    "wrapped.pt": lambda state, file: torch.save({"state_dict": state, "epoch": 3}, file),
    "parallel.bin": lambda state, file: torch.save({"model_state_dict": parallel(state)}, file),
    "net.pth": lambda state, file: torch.save(in_net(state), file),
    "safe.safetensors": safetensors.torch.save_file,
    "arrays.npz": lambda state, file: np.savez(file, **state),
}


def named(form):
    """A timm model's file bears its name."""
    Path(form).with_suffix("").mkdir()
    return Path(form).with_suffix("") / f"test_resnet{Path(form).suffix}"


def counts(lines):
    (line,) = (line for line in lines if line.startswith("Weights"))
    return tuple(
        map(int, re.search(r"(\d+) loaded, (\d+) missing, (\d+) unexpected", line).groups())
    )


def holds(model, kernel):
    networks = (part for part in vars(model).values() if isinstance(part, torch.nn.Module))
    return any(torch.equal(p, kernel) for network in networks for p in network.parameters())


@pytest.mark.parametrize("place", STARTING)
def test_every_form_loads_and_its_keys_are_counted(user, place):
    (state, kernel), name, found = state_for(place), place.split()[0], set()
    for form, save in FORMS.items():
        save(state, file := named(form))
        model = user.started(name, PLACES[place](file))
        assert holds(model, state[kernel]), form
        found.add(counts(model.check(model.params, None)))
    ((loaded, missing, unexpected),) = found
    assert loaded > 10 and missing == 0

    torch.save(state | {"stray.weight": torch.ones(1)}, file := named("more.pth"))
    said = user.check(name, PLACES[place](file)).out.splitlines()
    assert counts(said) == (loaded, 0, unexpected + 1)


@pytest.mark.parametrize("place", [place for place in STARTING if place != "adagan"])
def test_a_key_that_the_file_lacks_is_counted_where_training_can_make_up_for_it(user, place):
    state, _ = state_for(place)
    del state["model.4.bias" if place == "cyclegan" else "bn1.bias"]
    torch.save(state, file := named("less.pth"))
    assert counts(user.check(place.split()[0], PLACES[place](file)).out.splitlines())[1] == 1


def test_a_key_that_the_file_lacks_is_an_error_where_it_would_stay_random(user):
    for place, key in (("adagan", "block2/c1/b"), ("cyclegan score_network", "bn1.bias")):
        state, _ = state_for(place)
        del state[key]
        torch.save(state, file := named(f"{place}.pth"))
        message = user.refused(place.split()[0], PLACES[place](file))
        assert str(file) in message and re.search("is missing|lacks bn1.bias", message)
    state, _ = state_for("cyclegan")
    del state["model.4.bias"]
    torch.save(state, "G.pth")
    assert "lacks model.4.bias" in user.error(
        "predict", "G.pth", user.stock.folder / "boxes", "--to", "p"
    )


@pytest.mark.parametrize("name", ["adagan", "cyclegan", "raw_detector", "clip_classifier"])
def test_an_export_loads_whole_beside_a_macs_strays(user, name):
    Path("model").mkdir()
    Path("model/._mine.safetensors").touch()
    Path("model/mine.safetensors").write_bytes(
        (user.export(name) / "weights.safetensors").read_bytes()
    )
    said = user.check(name, {"weights": "~/model"}).out
    assert re.search(r"Weights.*: \d\d+ loaded, 0 missing, 0 unexpected", said)


@pytest.mark.parametrize("name", ["cyclegan", "raw_detector", "clip_classifier"])
def test_an_exports_bare_tensors_are_refused_and_never_ignored(user, name):
    safetensors.torch.save_file(raysearch.read_weights(user.export(name)), "w.safetensors")
    assert "w.safetensors has the tensors of an export" in user.refused(
        name, {"weights": "w.safetensors"}
    )


class Payload:
    def __reduce__(self):
        return Path.touch, (Path("ran").absolute(),)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    ("save", "cause"),
    [
        (lambda file: torch.save({"a": Payload()}, file), "pickled code"),
        (lambda file: file.write_bytes(pickle.dumps(Payload())), "pickled code"),
        (lambda file: torch.save({"other.weight": torch.ones(2)}, file), "other.weight"),
        (lambda file: file.write_text("<html>Sign in</html>"), "not a whole"),
    ],
    ids=["code", "bare pickle", "no key", "no weights"],
)
def test_bad_weights_are_an_error_and_their_code_never_runs(user, place, save, cause):
    save(file := named("bad.pth"))
    message = user.refused(place.split()[0], PLACES[place](file))
    assert str(file) in message and cause in message
    assert not Path("ran").exists()


def test_no_other_command_runs_a_pickles_code(user):
    torch.save({"a": Payload()}, "w.pth")
    for words in (["predict", "w.pth", "--to", "p"], ["evaluate", "w.pth"], ["inspect", "w.pth"]):
        assert "w.pth holds pickled code" in user.error(*words)
    assert not Path("ran").exists()


@pytest.fixture(scope="module")
def server():
    class Failing(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(404 if "gone" in self.path else 200)
            self.send_header("Content-Length", "1000")
            self.end_headers()
            self.wfile.write(bytes(400))

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Failing) as running:
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}"
        running.shutdown()


@pytest.mark.parametrize("name", ["adagan", "cyclegan", "raw_detector", "clip_classifier"])
@pytest.mark.parametrize(("file", "cause"), [("gone.pth", "404"), ("cut.pth", "600 more expected")])
def test_a_failed_download_is_an_error_and_is_not_kept(user, server, tmp_path, name, file, cause):
    message = user.refused(name, {"weights": f"{server}/{file}"})
    assert f"Could not download {server}/{file}" in message and cause in message
    assert not [
        path
        for path in (tmp_path / "torch").rglob("*")
        if path.is_file() and "downloads" in path.parts
    ]
