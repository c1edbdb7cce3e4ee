# AdaptiveISP at the paper's size, for a GPU: a policy picks five filters for each image, so that
# COCO's YOLOv3, which stays frozen, finds more. The weights are a download of 248 MB.
#   raysearch tune raw_isp_policy params.data=lod/data.yaml params.kind=real
# Classes are matched by name. For others than COCO's, give an export as params.weights.
trainable: raw_detector
metric: map50
steps: 100_000
report_every: 5000
budget: {trainings: 6}

# Trial 0 runs the defaults, which are the paper's.
params:
  data: data.yaml
  weights: https://data.pjreddie.com/files/yolov3.weights#sha256=523e4e69e1d015393a1b0a441cef1d9c7659e3eb2d7e15f793f060a21b32f297
  train: isp
  isp: policy
  size: 512
  batch: 8
  schedule:
    base_lr: {loguniform: [1e-5, 1e-3], default: 3e-5}
    policy:
      default: exp
      choice:
        exp: {final: {loguniform: [1e-3, 0.1], default: 1e-3}}
        poly: {power: {uniform: [0.5, 2], default: 1}}
        cosine: {}
  lr:
    critic: {loguniform: [1e-5, 1e-3], default: 3e-5}
  loss:
    box: {loguniform: [0.02, 0.15], default: 0.05}
    objectness: {loguniform: [0.3, 3], default: 1}
    classes: {loguniform: [0.15, 1.5], default: 0.5}
  penalty:
    reuse: {loguniform: [0.1, 3], default: 1}
    entropy: {loguniform: [0.01, 0.3], default: 0.05}
    cost: {loguniform: [1e-3, 0.02], or: 0, default: 0}
    overflow: {loguniform: [0.1, 10], or: 0, default: 1}
