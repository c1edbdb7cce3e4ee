"""The examples in docstrings run. One that cannot is written without `>>>`."""

import doctest
from importlib import import_module

import pytest

from support import ROOT

MODULES = [
    ".".join([package, *file.relative_to(ROOT / folder).with_suffix("").parts])
    for folder, package in (("raysearch", "raysearch"), ("trainables", "raysearch_trainables"))
    for file in sorted((ROOT / folder).rglob("*.py"))
    if "    >>> " in file.read_text("utf-8")
]


@pytest.mark.parametrize("name", MODULES)
def test_the_examples_run(name):
    module = import_module(name)
    examples = [each for test in doctest.DocTestFinder().find(module) for each in test.examples]
    assert doctest.testmod(module) == (0, len(examples))
