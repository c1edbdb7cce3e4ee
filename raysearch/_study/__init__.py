"""What a study keeps: its folder, its record and its checkpoints.

Start with `trial.py`, the record of one trial. `study.py` is what users read.
"""
