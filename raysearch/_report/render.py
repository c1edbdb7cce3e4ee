"""Fills the templates of the HTML report and of the comparison."""

import base64
from collections.abc import Mapping
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import jinja2

from .._base.console import duration, number


def render(template: str, content: Mapping[str, Any]) -> bytes:
    """Return a page that holds all that it needs, plotly.js included."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"number": number, "duration": duration, "data_url": _data_url}
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    # Plotly's Python side is slow to import, and only this file of it is needed.
    script = distribution("plotly").locate_file("plotly/package_data/plotly.min.js")
    plotly = Path(str(script)).read_text("utf-8")
    page = templates.get_template(template).render(content, plotly=plotly)
    return page.encode(errors="replace")


def _data_url(content: str | bytes, kind: str) -> str:
    data = content.encode(errors="replace") if isinstance(content, str) else content
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"
