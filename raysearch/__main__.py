"""Lets `python -m raysearch` stand for the command."""

from ._commands.cli import main

main()
