"""Python runs this as a trial's program starts. It then runs the `sitecustomize` that it hides."""

import importlib.machinery
import importlib.util
import os
import sys


def _run_hidden() -> None:
    here = os.path.dirname(__file__)  # noqa: PTH120
    later = sys.path[sys.path.index(here) + 1 :] if here in sys.path else []
    spec = importlib.machinery.PathFinder.find_spec(
        "sitecustomize", [p for p in later if p != here]
    )
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if "RAYSEARCH_HOOKS" in os.environ and sys.version_info >= (3, 8):
    import raysearch_hooks

    raysearch_hooks.install()
_run_hidden()
