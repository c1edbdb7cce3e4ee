import subprocess
import sys

import pytest
from fake_gpus import A100, B200, DISPLAY, RTX, V100, install_gpus

from raysearch import InputError
from raysearch._base import gpus
from raysearch._driver.slots.resources import this_machine
from raysearch._space.settings import Settings


@pytest.mark.parametrize(
    ("listed", "indices"),
    [
        ("", []),
        ("-1", []),
        ("2, 0", ["2", "0"]),
        ("1,7,0", ["1"]),
        ("GPU-2ab,GPU-0abc-def", ["2", "0"]),
        ("MIG-1234", ["0"]),
    ],
)
def test_cuda_visible_devices_is_read_as_cuda_reads_it(monkeypatch, tmp_path, listed, indices):
    install_gpus(monkeypatch, tmp_path, [A100] * 3)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", listed)
    assert [gpu.index for gpu in gpus.visible()] == indices


def test_counting_for_a_program_imports_no_torch(monkeypatch, tmp_path):
    install_gpus(monkeypatch, tmp_path, [A100, V100])
    code = "import sys; from raysearch._base import gpus; print(gpus.visible_count(), 'torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "2 False\n"


def test_gpus_that_torch_can_use_are_counted(monkeypatch, tmp_path):
    install_gpus(monkeypatch, tmp_path, [A100, ("NVIDIA L4", "8.9"), V100])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    assert gpus.usable_count() == 2


def test_a_display_card_is_left_out_by_cudas_numbers(monkeypatch, tmp_path, caplog):
    install_gpus(monkeypatch, tmp_path, [DISPLAY, RTX])  # for CUDA, the RTX is GPU 0
    for listed, visible in ((None, "0"), ("1,0", "0"), ("0", None)):
        if listed:
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", listed)
        machine = this_machine(Settings())
        assert (machine.gpus, machine.visible) == (1, visible)
    assert caplog.text.count("GPU 1 (GeForce GT 1030) is left out") == 2
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    with pytest.raises(InputError, match=r"cannot use GPU 1 \(GeForce GT 1030\)"):
        this_machine(Settings())


def test_a_broken_driver_stops_a_programs_study_too(monkeypatch, tmp_path):
    install_gpus(monkeypatch, tmp_path, [A100], driver=None, starts=False)
    with pytest.raises(InputError, match=r"(?s)version mismatch.*resources.gpus=0"):
        this_machine(Settings(command="python train.py"))
    assert this_machine(Settings(command="python train.py", resources={"gpus": 0})).gpus == 0


@pytest.mark.parametrize(
    ("machine", "said"),
    [
        ({"gpus": [V100]}, r"GPU 0 \(Tesla V100\).*capability 7.0.*pip install.*whl/cu126"),
        ({"gpus": [A100], "driver": "550.54", "starts": False}, r"driver 550.54.*\+cu126"),
        ({"gpus": [A100], "cuda": None, "starts": False}, r"without CUDA.*whl/cu130"),
        ({"gpus": [B200], "driver": "570.1", "starts": False}, "driver to 580 or later"),
        ({"gpus": [V100], "driver": "470.2", "starts": False}, "driver to 525 or later"),
        ({"gpus": [A100], "starts": False}, "That build suits it"),
        ({"gpus": [A100], "driver": None, "starts": False}, "version mismatch"),
    ],
)
def test_a_gpu_that_torch_cannot_use_is_refused_with_the_fix(monkeypatch, tmp_path, machine, said):
    install_gpus(monkeypatch, tmp_path, **machine)
    with pytest.raises(InputError, match=f"(?s){said}.*resources.gpus=0"):
        gpus.usable_count()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    assert gpus.usable_count() == 0
