# A detector in Ultralytics' notation, small enough to learn squares in seconds on a CPU.
nc: 1
backbone:
  - [-1, 1, Conv, [16, 3, 2]]
  - [-1, 1, Conv, [16, 3, 2]]
  - [-1, 1, Conv, [32, 3, 2]]
  - [-1, 1, Conv, [32, 5, 2]]
head:
  - [[3], 1, Detect, [nc]]
