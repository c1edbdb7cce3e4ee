# A small detector behind a learned ISP, for dark and noisy RAW. A CPU tunes it in 20 minutes.
# For your own images:  raysearch tune raw_detector params.data=data.yaml    (YOLO or COCO labels)
# 8-bit images are turned into RAW. To keep them clean, add params.kind=srgb params.isp=none.
# A step's time grows with the square of the size. For large objects, params.size=128 may do.
trainable: raw_detector
metric: map50
steps: 240
report_every: 48
budget: {trainings: 8, time: 20m}    # the first reached ends the study

# Trial 0 runs the defaults. YOLOv3's loss weights suit a long training on 80 classes, so for a short
# one on a few, they start higher.
params:
  size: [256, 384]    # the least in this range at which the labelled objects are large enough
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
    box: {loguniform: [0.025, 0.4], default: 0.1}
    objectness: {loguniform: [1, 16], default: 4}
    classes: {loguniform: [1, 16], default: 4}
