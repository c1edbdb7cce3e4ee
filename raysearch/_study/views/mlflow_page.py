"""Arranges MLflow's page for a study: its trials by score, and no assistant.

MLflow takes the order and the filter from its link, but its columns and the assistant's panel only
from the browser's storage.
"""

import json
from pathlib import Path
from urllib.parse import quote, urlencode

import mlflow

from ..._base.nested import dotted
from ..folder import Manifest
from .mlflow_names import as_params

_HEAD = """<head>
<style>[data-assistant-ui], [data-component-id^="mlflow.ai-"] { display: none !important; }</style>
<script>{
  const [study, key, selectedColumns] = SETTINGS;
  localStorage.setItem("mlflow.assistant.fab.autoOpenedOnFirstLoad_v1", "true");
  localStorage.setItem("mlflow.assistant.panelOpen_v1", "false");
  localStorage.setItem("mlflow.workflowType_v1", '"machine_learning"');
  // Studies share a port, and so this storage. A user's own columns stay until the study changes.
  if (localStorage.getItem("raysearch.study") !== study) {
    localStorage.setItem("raysearch.study", study);
    localStorage.setItem(key, JSON.stringify({ selectedColumns }));
  }
}</script>"""


def leaderboard_link(manifest: Manifest, experiment: str) -> str:
    """Return the part of a link that opens the trials, the best score first."""
    query = {
        "workflowType": "machine_learning",
        "searchFilter": "attributes.run_name LIKE 'trial-%'",
        "orderByKey": "metrics.`score`",
        "orderByAsc": json.dumps(manifest.objective.mode == "min"),
    }
    return f"#/experiments/{experiment}/runs?{urlencode(query, quote_via=quote)}"


def front_page(manifest: Manifest, experiment: str) -> str | None:
    """Return MLflow's own page with our settings, or None if it was installed with no page."""
    page = Path(mlflow.__file__).parent / "server/js/build/index.html"
    searched = as_params({dotted(tuple(path)): "" for path in manifest.searched})
    columns = ["metrics.`score`", *(f"params.`{name}`" for name in searched)]
    key = f'MLflowLocalStorage-1.1-ExperimentPage-["{experiment}"]-ReactComponentState'
    settings = json.dumps([manifest.id, key, columns]).replace("<", r"\u003c")
    head = _HEAD.replace("SETTINGS", settings)
    return page.read_text("utf-8").replace("<head>", head, 1) if page.exists() else None
