"""Finds the model that belongs to each report, and keeps it before the code overwrites it.

`saved_files.py` follows what the code writes, `kinds.py` and `weights.py` tell what a file is,
`pairing.py` has the rules, and `held_models.py` hands the results to the driver.
"""
