"""Reads a program's metrics from wherever it puts them."""

from .reader import MetricReader

__all__ = ["MetricReader"]
