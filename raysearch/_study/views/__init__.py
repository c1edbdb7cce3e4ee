"""The databases that show a study in other tools, MLflow and Optuna. The record rebuilds both.

Start with `tracker.py`, which keeps them in step with the record.
"""
