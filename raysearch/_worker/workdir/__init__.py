"""Gives each trial its own copy of the project. Start with `working_folder.py`."""
