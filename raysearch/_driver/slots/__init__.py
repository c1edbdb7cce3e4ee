"""Decides how many trials run at once, and where. A slot is a worker that runs one trial at a time.

Start with `resources.py`, which plans the slots. `pool.py` opens and closes them as a study runs.
"""
