"""What the trials say about the parameters: which ones matter, and what to search next.

Start with `findings.py`.
"""
