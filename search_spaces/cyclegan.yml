# A small CycleGAN that a CPU can tune in ten minutes. It learns changes of colour and texture;
# a convincing zebra takes cyclegan_256.yml and a GPU.
# For your own images:  raysearch tune cyclegan params.data=FOLDER    (holding trainA/ and trainB/)
trainable: cyclegan
metric: gap
steps: 600
report_every: 120
budget: {trainings: 10, time: 10m}   # the first reached ends the study

# Trial 0 runs the defaults. A short run needs higher rates than the paper's, and a generator that
# starts at the identity never leaves it under the paper's cycle weight of 10.
params:
  size: 64
  crop: 32
  batch: 4
  pool: 0
  generator: {width: 12, blocks: 2, skip: true, upsampling: bilinear}
  discriminator: {width: 24, halvings: 2, normalise: false}
  schedule:
    base_lr: {loguniform: [3e-4, 3e-3], default: 1e-3}    # of the generators
    policy:
      default: linear
      choice:
        linear: {hold: {uniform: [0.2, 0.8], default: 0.5}}
        poly: {power: {uniform: [0.5, 2], default: 1}}
        cosine: {}
  lr:
    discriminator: {loguniform: [3e-4, 3e-3], default: 1e-3}
  loss:
    cycle: {loguniform: [0.2, 5], default: 1}    # against an adversarial weight of 1
    identity: {loguniform: [0.02, 0.5], or: 0, default: 0.1}    # a share of the cycle weight
