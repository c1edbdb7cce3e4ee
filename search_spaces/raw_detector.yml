trainable: raw_detector
metric: map50
steps: 250
report_every: 50
budget: {trainings: 4, time: 10m}
params:
  size: 192
  loader: {augment: true, cache: ram, workers: 0}
  detector: {width: 128}
  isp: learned
  schedule:
    base_lr: 2e-3
    warmup: 10
    policy: cosine
  lr: {backbone: 5e-4, isp: 0.01}
