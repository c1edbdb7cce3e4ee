# A small detector behind a learned ISP, for dark and noisy RAW. A CPU tunes it in ten minutes.
# For your own images:  raysearch tune raw_detector params.data=data.yaml    (YOLO or COCO labels)
# 8-bit images are turned into RAW. To keep them clean, add params.kind=srgb params.isp=none.
trainable: raw_detector
metric: map50
steps: 320
report_every: 80
budget: {trainings: 6, time: 10m}    # the first reached ends the study

# Trial 0 runs the defaults, which have YOLOv3's loss weights.
params:
  size: 256
  batch: 4
  loader: {augment: true, mosaic: false, image_weights: true, cache: ram, workers: 0}
  detector: {backbone: timm/resnet18.a1_in1k, width: 192}
  isp: learned    # or none, fixed, policy
  filters: [white_balance, exposure, colour_matrix, gamma, contrast, tone]    # the rest are slow
  schedule:
    base_lr: {loguniform: [1.5e-3, 8e-3], default: 2e-3}    # of the head
    warmup: 10
    policy:
      default: cosine
      choice:
        cosine: {}
        linear: {hold: {uniform: [0.2, 0.7], default: 0.5}}
        poly: {power: {uniform: [0.5, 2], default: 1}}
  lr:
    backbone: {loguniform: [3e-4, 2e-3], default: 5e-4}
    isp: {loguniform: [1e-3, 0.03], default: 0.01}
  loss:
    box: {loguniform: [0.04, 0.3], default: 0.05}
    objectness: {loguniform: [0.5, 3], default: 1}
    classes: {loguniform: [0.5, 5], default: 0.5}
