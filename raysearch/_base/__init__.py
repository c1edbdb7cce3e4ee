"""Errors, files, signals and the console, which every other package uses."""
