# A light classifier of short videos that a CPU can tune in five minutes.
# For your own clips:  raysearch tune clip_classifier params.data=FOLDER    (a folder for each class)
# With a labels.csv there, params.group=COLUMN keeps each camera or performer in one split.
trainable: clip_classifier
metric: f_ranked    # the macro F-score, with ties broken by the probabilities
steps: 180
report_every: 20
budget: {trainings: 14, time: 5m}    # the first reached ends the study

# Trial 0 runs the defaults, which are Project RISE's. Each range lies evenly around its default.
params:
  mode: rgb    # or flow, or rgbd
  network: timm/resnet18.a1_in1k
  size: 64
  frames: 8
  stride: 4    # so a window spans 32 frames of the video
  batch: 4
  schedule:
    multipliers: [0, 1]    # of the backbone, which 0 freezes, and of the new layers
    base_lr: {loguniform: [0.02, 0.5], default: 0.1}
    policy:
      default: multistep
      choice:
        multistep: {gamma: {loguniform: [0.02, 0.5], default: 0.1}, milestones: [0.25, 0.75]}
        poly: {power: {loguniform: [0.5, 2], default: 1}}
        cosine: {}
  weight_decay: {loguniform: [1e-6, 1e-2], default: 1e-4}    # the usual one; RISE has 1e-6
  loss:
    frame: {uniform: [0.1, 0.9], default: 0.5}
    maximum: {uniform: [0.1, 0.9], default: 0.5}
  augment:
    jitter: {uniform: [0, 0.6], default: 0.3}
    crop: {uniform: [0, 0.2], default: 0.1}
