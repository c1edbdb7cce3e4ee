"""The HTML report of a study. Start with `page.py`, which puts the parts together."""
