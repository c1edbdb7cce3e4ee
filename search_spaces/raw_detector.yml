# A small detector behind a learned ISP, for dark and noisy RAW. A CPU tunes it in ten minutes.
# For your own images:  raysearch tune raw_detector params.data=data.yaml    (YOLO or COCO labels)
# 8-bit images are turned into RAW. To keep them clean, add params.kind=srgb params.isp=none.
# Small objects need a larger params.size, and a step's time grows with its square.
trainable: raw_detector
metric: map50
steps: 240
report_every: 48
budget: {trainings: 8, time: 10m}    # the first reached ends the study

# Trial 0 runs the defaults. YOLOv3's loss scales objectness by (size / 640)² and classes by
# their number / 80, so at this size, and with few classes, both weights start higher than its own.
params:
  size: 128
  batch: 4
  loader: {augment: true, mosaic: false, image_weights: true, cache: ram, workers: 0}
  detector: {backbone: timm/resnet18.a1_in1k, width: 128}
  isp: learned    # or none, fixed, policy
  filters: [white_balance, exposure, colour_matrix, gamma, contrast, tone]    # the rest are slow
  schedule:
    base_lr: {loguniform: [1e-3, 0.016], default: 4e-3}    # of the head
    warmup: 10
    policy:
      default: cosine
      choice:
        cosine: {}
        linear: {hold: {uniform: [0.2, 0.8], default: 0.5}}
        poly: {power: {uniform: [0.5, 2], default: 1}}
  lr:
    backbone: {loguniform: [2.5e-4, 4e-3], default: 1e-3}
    isp: {loguniform: [2.5e-3, 0.04], default: 0.01}
  loss:
    box: {loguniform: [0.0125, 0.2], default: 0.05}
    objectness: {loguniform: [1, 16], default: 4}
    classes: {loguniform: [0.5, 8], default: 2}
