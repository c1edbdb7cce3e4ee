"""Runs a study: the main loop, its trials and its slots. It does not import Ray."""
