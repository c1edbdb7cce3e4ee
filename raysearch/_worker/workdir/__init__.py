"""The copies of the user's code that trials run from, so that no edit reaches a running study.

A class is read into memory by `pinned_code.py`. The project of a function or a program is copied
by `project.py`, and laid out for each trial by `working_folder.py`, where to start.
`shipped_project.py` packs either for a node that does not share this machine's disk.
"""
