"""What a study keeps: its folder, its record and its checkpoints.

Start with `trial.py`, the record of one trial, and `storage.py`, which writes it. `results/` reads
the record for users.
"""
