"""Reads a program's metrics from wherever it puts them. Start with `reader.py`."""

from .reader import MetricReader, describe_source

__all__ = ["MetricReader", "describe_source"]
