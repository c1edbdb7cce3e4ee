"""The patches through which the hook hears what libraries do in the user's process.

Start with `imports.py`, which applies each patch when its library is imported.
"""
