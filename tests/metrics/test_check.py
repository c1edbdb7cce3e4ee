"""`raysearch check`."""

import json
from pathlib import Path

import pytest

from raysearch import InputError, StudyError
from raysearch._commands.check import run_check
from raysearch._space.loading import load_space
from support import cli

pytestmark = pytest.mark.usefixtures("toy")

PARAMS = "steps: 50\nparams: {x: {uniform: [0, 9], default: 3}}"


def program(script, keys="metric: acc\nmode: max"):
    Path("train.py").write_text(script)
    Path("run.yml").write_text(f"command: [python, train.py, '${{params.x}}']\n{keys}\n{PARAMS}")
    return "run.yml"


def function(body):
    Path("train.py").write_text(f"import raysearch\ndef train(config):\n    {body}\n")
    Path("run.yml").write_text(f"trainable: train.py:train\n{PARAMS}")
    return "run.yml"


def checked(capfd, source, log=None):
    assert run_check(load_space(source), log and Path(log), as_json=True) == 0
    return json.loads(capfd.readouterr().out)


def test_a_program_runs_to_its_second_report_and_leaves_nothing(capfd):
    script = """import sys, time
open("model.pt", "w").close()
for epoch in (1, 2):
    print(f"epoch {epoch} acc: {float(sys.argv[1]) + epoch} lr: 0.1")
time.sleep(600)
"""
    source = program(script)
    before = sorted(Path().rglob("*"))
    found = checked(capfd, source)
    assert (found["reports"], found["source"], found["params"]) == ([4, 5], "stdout", {"x": 3})
    assert (found["sample"], found["others"]) == ("epoch 1 acc: 4.0 lr: 0.1", {"lr": 0.1})
    assert " train.py 3" in found["command"]
    assert sorted(Path().rglob("*")) == before


def test_a_breakpoint_works_in_a_program_and_nothing_heavy_is_imported():
    source = program("secret = 41\nbreakpoint()\nprint('acc: 1')")
    script = (
        "import sys; from raysearch._commands.cli import main\n"
        "try: main()\n"
        "finally: print({'torch', 'ray', 'mlflow', 'optuna'} & set(sys.modules))"
    )
    done = cli("-c", script, "check", source, python=True, input="p secret + 1\nc\n")
    assert "(Pdb) 42" in done.stdout
    assert "acc (max): 1\n" in done.stdout and "It saved no model" in done.stdout
    assert done.stdout.endswith("set()\n")


@pytest.mark.parametrize(
    ("each", "steps", "verdict"),
    [(1, 5, "That fits `steps`"), (4, 5, "is too small. Write `steps: 20`"), (1, 9, "too large")],
)
def test_it_says_whether_steps_fits_the_programs_epochs(capfd, each, steps, verdict):
    script = f"""for epoch in range(1, 6):
    for part in range({each}):
        open("m", "w").write(str(epoch))
        print(f"Epoch {{epoch}}/5 step {{{each} * epoch + part}} acc: {{epoch + part / 10}}")
"""
    assert run_check(load_space(program(script), [f"steps={steps}"]), None, as_json=True) == 0
    found = json.loads(capfd.readouterr().out)
    assert (verdict in found["length"], found["model"], len(found["reports"])) == (True, "m", 2)


@pytest.mark.parametrize("total", [4, 5])
def test_epochs_that_count_from_zero_may_announce_their_last_or_their_number(capfd, total):
    script = f"""for epoch in range(5):
    open("m", "w").write(str(epoch))
    print(f"Epoch {{epoch}}/{total} acc: {{epoch / 9}}")
"""
    assert run_check(load_space(program(script), ["steps=5"]), None, as_json=True) == 0
    assert "for 5 epochs. That fits" in json.loads(capfd.readouterr().out)["length"]


def test_a_program_has_a_terminal_with_no_input_and_stays_on_its_own_gpus(capfd, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    script = """import os, subprocess, sys
os.environ["CUDA_VISIBLE_DEVICES"] = "0"
columns = subprocess.check_output(["stty", "size"]).split()[1]
gpus = os.environ["CUDA_VISIBLE_DEVICES"] or -1
print("acc:", int(columns) + len(sys.stdin.read()), "gpu:", gpus)
"""
    found = checked(capfd, program(script))
    assert (found["reports"], found["others"]) == ([80], {"gpu": 3})
    assert checked(capfd, program(script, "metric: gpu\nmode: max\nresources: {gpus: 0}"))[
        "reports"
    ] == [-1]


def test_a_function_and_a_class(capfd):
    body = "for i in range(50): print('noise'); raysearch.report({'loss': config['x'] + i})"
    assert checked(capfd, function(body))["reports"] == [3, 4]
    first, second = checked(capfd, "line.yml")["reports"]
    assert second < first


def test_a_mistake_shows_its_traceback():
    with pytest.raises(StudyError, match=r'(?s)train.py", line 3.*KeyError'):
        run_check(load_space(function("config['y']")), None, as_json=False)


@pytest.mark.parametrize(
    ("line", "message"),
    [("Train Acc: 0.9 Test Acc: 0.5", "metric: Test Acc"), ("val_acc: 0.5", "'val_acc'")],
)
@pytest.mark.parametrize("log", [None, Path("saved.txt")])
def test_an_ambiguous_or_missing_metric_is_an_input_error(capfd, line, message, log):
    Path("saved.txt").write_text(line)
    with pytest.raises(InputError, match=message):
        run_check(load_space(program(f"print({line!r})")), log, as_json=True)
    assert json.loads(capfd.readouterr().out)["reports"] == []


def test_a_log_is_read_and_nothing_runs(capfd):
    source = program("raise SystemExit(1)")
    Path("saved.txt").write_bytes(b"\xef\xbb\xbfacc: 1\r\n\xff acc: 2\r\nacc: nan")
    found = checked(capfd, source, "saved.txt")
    assert found["reports"] == [1, 2, None]
    assert "3 reports, and `steps` is 50" in found["notes"][-1]
    assert run_check(load_space(source, ["steps=2"]), Path("saved.txt"), as_json=False) == 0
    assert "acc (max): 1, 2, nan\n" in capfd.readouterr().out
    Path("saved.txt").write_text("acc: 3\nacc: 2\nacc: 3\n")
    run_check(load_space(source, ["steps=2"]), Path("saved.txt"), as_json=False)
    assert "acc (max): 3, 2\n" in capfd.readouterr().out
    run_check(load_space(source, ["constraints.ms.max=1"]), Path("saved.txt"), as_json=False)
    assert "the search needs it: ms." in capfd.readouterr().out
    Path("saved.csv").write_text("acc\n5\n6\n")
    assert checked(capfd, source, "saved.csv")["reports"] == [5, 6]
    with pytest.raises(InputError, match="Cannot read absent"):
        checked(capfd, source, "absent")
