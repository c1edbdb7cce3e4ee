import functools
import http.server
import threading
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

from raysearch import InputError, load_weights, read_weights

STATE = {"a.weight": torch.arange(6.0).view(2, 3)}


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("w.safetensors", lambda path: safetensors.torch.save_file(STATE, path)),
        ("w.pth", lambda path: torch.save(STATE, path)),
        ("old.pt", lambda path: torch.save(STATE, path, _use_new_zipfile_serialization=False)),
        ("w.ckpt", lambda path: torch.save({"state_dict": STATE, "epoch": 3}, path)),
        (
            "w.bin",
            lambda path: torch.save(
                {"model_state_dict": {"module.a.weight": STATE["a.weight"]}}, path
            ),
        ),
        ("w.npz", lambda path: np.savez(path, **STATE)),
    ],
)
def test_reads_each_form_as_file_or_folder(tmp_path, name, write):
    write(tmp_path / name)
    torch.testing.assert_close(read_weights(tmp_path / name), STATE)
    torch.testing.assert_close(read_weights(tmp_path), STATE)


def test_pickled_code_never_runs(tmp_path):
    class Payload:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save({"a": Payload()}, tmp_path / "w.pth")
    with pytest.raises(InputError, match="pickled code"):
        read_weights(tmp_path / "w.pth")
    assert not (tmp_path / "ran").exists()


def test_missing_and_damaged_files(tmp_path):
    with pytest.raises(InputError, match="no weights at"):
        read_weights(tmp_path / "w.pth")
    (tmp_path / "w.pth").write_text("<html>404</html>")
    with pytest.raises(InputError, match="not a whole"):
        read_weights(tmp_path / "w.pth")


def test_a_download_is_cached_and_a_failed_one_named(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    torch.save(STATE, tmp_path / "w.pth")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        read_weights(f"{url}/w.pth")
        assert "B/s" in capsys.readouterr().err
        with pytest.raises(InputError, match=r"Could not download .*404"):
            read_weights(f"{url}/gone.pth")
        server.shutdown()
    torch.testing.assert_close(read_weights(f"{url}/w.pth"), STATE)


def test_a_hub_name():
    assert read_weights("timm/resnet18.a1_in1k")["conv1.weight"].shape == (64, 3, 7, 7)


def model(**layers):
    return nn.ModuleDict(layers)


def linear():
    return nn.Linear(3, 2, bias=False)


def test_net_segments_match_either_way_and_an_exact_match_wins():
    ones, twos = torch.ones(2, 3), torch.full((2, 3), 2.0)
    wrapped, bare = model(a=model(net=linear())), model(a=linear())
    load_weights(wrapped, {"a.weight": ones})
    assert torch.equal(wrapped["a"]["net"].weight, ones)
    load_weights(bare, {"a.net.weight": ones})
    assert torch.equal(bare["a"].weight, ones)
    report = load_weights(bare, {"a.weight": twos, "a.net.weight": ones})
    assert torch.equal(bare["a"].weight, twos)
    assert report.unexpected == ("a.net.weight",)


def test_only_whole_segments_match():
    net = model(a=linear(), subnet=linear(), fc=linear(), fc2=linear(), submodule=linear())
    head = net["fc"].weight.clone()
    source = {f"{name}.weight": torch.ones(2, 3) for name in ("a", "sub", "fc2", "submodule")}
    report = load_weights(net, source | {"fc.weight": torch.ones(9, 3)}, drop_head=True)
    assert report.loaded == ("a.weight", "fc2.weight", "submodule.weight")
    assert report.missing == ("subnet.weight", "fc.weight")
    assert str(report) == "3 loaded, 2 missing, 2 unexpected, 0 reshaped"
    assert torch.equal(net["fc"].weight, head)
    assert net["fc2"].weight.sum() == 6


def test_a_parallel_wrapper_on_the_model():
    inner = model(a=linear())
    load_weights(model(module=inner), STATE)
    assert torch.equal(inner["a"].weight, STATE["a.weight"])


def test_filling_appends_the_mean_up_to_size():
    net = model(a=nn.Linear(5, 2, bias=False))
    with pytest.raises(InputError, match=r"\(2, 3\) in the weights but \(2, 5\)"):
        load_weights(net, STATE)
    report = load_weights(net, {"module.a.weight": STATE["a.weight"]}, fill=True)
    assert net["a"].weight.tolist() == [[0, 1, 2, 1, 1], [3, 4, 5, 4, 4]]
    assert report.reshaped == ("a.weight",)


def test_no_matching_key_is_an_error():
    with pytest.raises(InputError, match=r"They have a\.weight.*the model has b\.weight"):
        load_weights(model(b=linear()), STATE)
