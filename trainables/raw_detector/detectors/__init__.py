"""Our YOLOv3, and the adapters of other libraries' detectors. Start with `yolo.py`."""
