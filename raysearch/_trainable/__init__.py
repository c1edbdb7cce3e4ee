"""The classes and helpers that trainables are written with."""
