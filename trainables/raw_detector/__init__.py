"""A YOLOv3 detector with a differentiable image pipeline in front of it."""
