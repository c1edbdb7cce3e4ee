"""Python runs this as a trial's program starts, since its folder is on `PYTHONPATH`.

It loads the hook under a name of its own, and then runs the `sitecustomize` that it hides. A Python
that ignores `PYTHONPATH`, as with `-I`, is given this file as its script, before the real one.
"""

# Any Python must be able to read this file, so it has no annotations.
# ruff: noqa: ANN001, ANN202
# mypy: allow-untyped-defs

import os
import sys

HERE = os.path.dirname(os.path.abspath(__file__))


def _load(spec):
    import importlib.util

    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


def _start_hook():
    import importlib.util

    folder = os.environ.get("RAYSEARCH_HOOK", "")
    if os.path.isdir(folder) and "_raysearch_hook" not in sys.modules:
        package = os.path.join(os.path.dirname(HERE), "__init__.py")
        _load(importlib.util.spec_from_file_location("_raysearch_hook", package))
        try:
            importlib.import_module("_raysearch_hook.program").start(folder)
        except OSError:  # the trial is over
            return


def _run_hidden():
    from importlib.machinery import PathFinder

    spec = PathFinder.find_spec("sitecustomize", [p for p in sys.path if p != HERE])
    if spec:
        _load(spec)


def _run_program():
    import runpy

    sys.argv.pop(0)
    first = sys.argv[0]
    if sys.path[0] == HERE:
        sys.path[0] = "" if first in ("-m", "-c") else os.path.dirname(os.path.realpath(first))
    if first == "-m":
        sys.argv.pop(0)
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    elif first == "-c":
        exec(sys.argv.pop(1), {"__name__": "__main__"})
    else:
        runpy.run_path(first, run_name="__main__")


if sys.version_info >= (3, 7):  # noqa: UP036
    _start_hook()
    if __name__ != "__main__":
        _run_hidden()
if __name__ == "__main__":
    _run_program()
