"""A YOLOv3 detector with a differentiable image pipeline in front of it.

Start with `trainable.py`. The data is read in `labelled`, the pipeline is in `isp`, and the
networks that find objects are in `detectors`.
"""
