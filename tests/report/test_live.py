import json
from pathlib import Path

import psutil

from raysearch._report.live import LiveReport
from raysearch._study.folder import StudyFolder
from support import cli, drive, wait_for


def test_a_short_study_starts_no_process(toy):
    before = psutil.Process().children()
    LiveReport(StudyFolder(toy)).tick()
    assert psutil.Process().children() == before


def test_the_report_is_written_by_a_process_that_ends_with_the_driver(toy):
    drive(source="painter.yml", reports=6)
    live = LiveReport(StudyFolder(Path("out")), after_s=0)
    live.tick()
    wait_for(Path("out/.report.js").exists)
    assert "The page renews itself" in Path("out/report.html").read_text()
    assert "libtorch" not in str(psutil.Process(live._process.pid).memory_maps())
    live._process.stdin.close()  # as the driver's death does
    assert live._process.wait(60) == 0
    live.close()


def test_the_report_of_a_program_imports_nothing_heavy(toy):
    space = {
        "command": ["echo", "loss: ${params.x}"],
        "metric": "loss",
        "mode": "min",
        "budget": {"trials": 12},
        "params": {"x": {"uniform": [1, 2]}},
    }
    Path("s.yml").write_text(json.dumps(space))
    drive(source="s.yml")
    script = """
import pathlib, sys
from raysearch._report.page import write_report
write_report(pathlib.Path("out"))
print({"torch", "sklearn", "plotly", "pandas", "scipy", "mlflow"} & {*sys.modules})
"""
    assert cli("-c", script, python=True).stdout == "set()\n"
    assert Path("out/narrowed.yml").exists()
