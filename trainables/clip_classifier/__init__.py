"""A classifier of short videos."""
