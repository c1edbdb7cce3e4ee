# A learned ISP in front of a pretrained detector that stays frozen, for a GPU.
#   raysearch tune raw_isp params.data=data.yaml
# It needs `pip install 'raysearch[transformers]'`, or a detector of torchvision in its place, such
# as params.weights=torchvision/fasterrcnn_resnet50_fpn. Classes are matched by name.
trainable: raw_detector
metric: map50
steps: 300
report_every: 50
budget: {trainings: 6}

# Trial 0 runs the defaults, whose loss weights give the detector's own loss.
params:
  data: data.yaml
  weights: facebook/detr-resnet-50
  train: isp
  isp: learned
  size: 640
  batch: 4
  schedule:
    base_lr: {loguniform: [0.0125, 0.2], default: 0.05}
    policy:
      default: cosine
      choice:
        cosine: {}
        linear: {hold: {uniform: [0.2, 0.8], default: 0.5}}
  loss:
    box: {loguniform: [0.0125, 0.2], default: 0.05}
    overlap: {loguniform: [0.25, 4], default: 1}
    classes: {loguniform: [0.125, 2], default: 0.5}
