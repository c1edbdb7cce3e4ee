"""Reads a program's metrics from wherever it puts them."""

from .reader import MetricReader, describe_source

__all__ = ["MetricReader", "describe_source"]
