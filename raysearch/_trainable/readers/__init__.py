"""Reads the files that a trainable needs: images, pretrained weights and its own checkpoints.

Start with `weights.py` for a model, `images.py` for data, and `state_file.py` for a checkpoint.
"""
