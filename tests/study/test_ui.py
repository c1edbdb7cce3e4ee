"""`raysearch ui` serves a study only to whoever holds its link."""

import re
import signal
import subprocess
from pathlib import Path

import psutil
import requests

from support import RAYSEARCH, drive


def test_only_the_printed_link_opens_the_ui_which_rebuilds_a_damaged_database(toy):
    study = drive("budget.trials=1", "steps=2")
    Path("out/mlflow.db").write_text("not a database" * 99)
    ui = psutil.Popen([*RAYSEARCH, "ui", "out"], stdout=subprocess.PIPE, text=True)
    try:
        link = next(line.split()[-1] for line in ui.stdout if line.startswith("MLflow UI:"))
        root, token = re.match(r"(.*)/\?token=(\w{32,})", link).groups()
        runs = f"{root}/api/2.0/mlflow/runs/search"

        def search(session=requests, **headers):
            return session.post(runs, json={"experiment_ids": ["1"]}, headers=headers)

        for path in ("", "?token=", "?token=%ff", "health", "graphql", "get-artifact", "v1/traces"):
            assert requests.get(f"{root}/{path}").status_code == 401
        assert search().status_code == search(Authorization="Bearer é").status_code == 401

        browser = requests.Session()
        assert "MLflow" in browser.get(link).text
        child, parent = sorted(search(browser).json()["runs"], key=lambda r: r["info"]["run_name"])[
            ::-1
        ]
        assert child["info"]["run_name"] == "trial-0000 (winner, defaults)"
        assert parent["info"]["end_time"] == int(study.records[0].reports[-1].time * 1000)
        assert browser.get(f"{root}/ajax-api/3.0/mlflow/assistant/config").status_code == 404
        assert search(Authorization=f"Bearer {token}").ok
        assert search(browser, Origin="http://127.0.0.1:1").status_code == 401

        listening = [c for c in ui.net_connections("all") if c.status == psutil.CONN_LISTEN]
        assert [f"http://{c.laddr.ip}:{c.laddr.port}" for c in listening] == [root]
        assert ui.children() == []
        assert token not in f"{ui.cmdline()}{ui.environ()}"
        ui.send_signal(signal.SIGINT)
        assert ui.wait(60) == 0
    finally:
        if ui.poll() is None:
            ui.kill()
        ui.stdout.close()
