# A small CycleGAN that a CPU can tune in ten minutes. It learns changes of colour and texture;
# a convincing zebra takes cyclegan_256.yml and a GPU.
# For your own images:  raysearch tune cyclegan params.data=FOLDER    (holding trainA/ and trainB/)
trainable: cyclegan
metric: gap
steps: 900
report_every: 100
budget: {trainings: 8, time: 10m}    # the first reached ends the study
search: {early_stopping: false}      # early on, the settings that change the image least score best

# Trial 0 runs the defaults: the paper's rates and weights, on networks shaped for a short run.
params:
  size: 64
  crop: 32
  batch: 4
  pool: 0
  generator: {width: 12, blocks: 2, skip: true}
  discriminator: {width: 24, halvings: 2, normalise: false}
  schedule:
    base_lr: {loguniform: [6e-4, 3e-3], default: 2e-4}    # of the generators
    policy:
      default: linear
      choice:
        linear: {hold: {uniform: [0.2, 0.8], default: 0.5}}
        poly: {power: {uniform: [0.5, 2], default: 1}}
        cosine: {}
  lr:
    discriminator: {loguniform: [4e-4, 2e-3], default: 2e-4}
  loss:
    adversarial: {loguniform: [0.5, 2], default: 1}
    cycle: {loguniform: [0.2, 3], default: 10}
    identity: {loguniform: [0.05, 0.5], or: 0, default: 0.5}    # a share of the cycle weight
