"""The built-in trainables, installed as `raysearch_trainables`. Imports among them are relative."""
