"""The keys of a space that runs a user's program, and how parameters reach that program.

Start with `command.py`, which builds a trial's command line.
"""
