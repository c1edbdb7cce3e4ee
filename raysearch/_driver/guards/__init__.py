"""The checks that stop a trial or a study which would hang, or give a wrong result.

Each module is one check, and the driver calls them all. Start with `failures.py`.
"""
