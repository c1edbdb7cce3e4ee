from pathlib import Path

import pytest

from support import cli

pytestmark = pytest.mark.usefixtures("toy")


def test_a_dry_run_prints_the_plan_and_writes_nothing(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    result = cli(
        "tune",
        "line.yml",
        "resources.max_concurrent=1",
        "search.confirm=3",
        "budget.trainings=12",
        "--dry-run",
    )
    assert (result.returncode, result.stderr) == (0, "")
    for line in (
        "Slots: 1, each with",
        "no GPU",
        "loguniform: [0.001, 0.2]",
        "Confirmation is skipped",
        "Plan: 9 trials. The best are promoted at steps 4 and 8",
        "Proposals: the defaults, then the raysearch sampler.",
    ):
        assert line in result.stdout
    assert not Path("studies").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tune", "lin.yml"], "Did you mean 'line.yml'"),
        (["tune", "adagan", "params.data=[red]x"], "[red]x does not exist"),
        (["train", "line.yml", "params.schedule.policy.default=poly"], "no default"),
        (["show"], "There is no study here"),
        (["ui", "."], "is not a study"),
        (["init", "adagna"], "Did you mean 'adagan'"),
    ],
)
def test_bad_input_is_one_message_and_status_2(arguments, message):
    result = cli(*arguments)
    assert result.returncode == 2
    (line,) = result.stderr.splitlines()
    assert message in line
    assert not Path("studies").exists()


def test_init_copies_and_never_overwrites():
    assert cli("init", "adagan").returncode == 0
    assert "trainable: adagan" in Path("adagan.yml").read_text()
    Path("adagan.yml").write_text("mine")
    assert cli("init", "adagan").returncode == 2
    assert Path("adagan.yml").read_text() == "mine"
