# CycleGAN at the paper's size, for a GPU:  raysearch tune cyclegan_256 params.data=FOLDER
trainable: cyclegan
metric: gap
epochs: 200
budget: {trainings: 6}
checkpoints: {keep_trials: 3}        # a checkpoint is large; --dry-run estimates the disk needed

# Trial 0 runs the defaults, which are the paper's.
params:
  data: horse2zebra                  # a public set, downloaded by name
  size: 256
  schedule:
    base_lr: {loguniform: [5e-5, 1e-3], default: 2e-4}    # of the generators
    policy:
      default: linear
      choice:
        linear: {hold: {uniform: [0.2, 0.8], default: 0.5}}
        step:
          gamma: {uniform: [0.1, 0.5], default: 0.1}
          step_size: {uniform: [0.25, 0.6], default: 0.25}
        cosine: {}
  lr:
    discriminator: {loguniform: [5e-5, 1e-3], default: 2e-4}
  loss:
    adversarial: {loguniform: [0.5, 2], default: 1}
    cycle: {loguniform: [2, 20], default: 10}
    identity: {loguniform: [0.05, 1], or: 0, default: 0.5}    # a share of the cycle weight
