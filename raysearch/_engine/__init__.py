"""Runs trials: the driver, Ray Tune, Ray Train and the training loop."""
