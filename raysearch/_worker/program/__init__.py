"""Runs an unchanged program as a child process. Start with `program.py`."""
