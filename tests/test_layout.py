"""The package's shape, where the import rules in pyproject.toml cannot state it."""

import ast
from graphlib import TopologicalSorter

import grimp

from support import ROOT


def test_no_files_import_each_other_in_a_circle():
    graph = grimp.build_graph("raysearch", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    order = list(TopologicalSorter(imports).static_order())  # a circle raises, with its files
    assert order.index("raysearch._base.errors") < order.index("raysearch._commands.cli")


def test_each_folder_and_file_says_what_it_holds():
    files = sorted((ROOT / "raysearch").rglob("*.py"))
    assert [file for file in files if not ast.get_docstring(ast.parse(file.read_bytes()))] == []
