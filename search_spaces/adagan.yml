# A few-shot GAN that a CPU can tune in five minutes, from the small starter generator.
# For your own photographs:  raysearch tune adagan params.data=FOLDER
trainable: adagan
metric: kid
steps: 400
report_every: 50
budget: {trainings: 10, time: 5m}    # the first reached ends the study

# Trial 0 runs the defaults, and each range lies evenly around its default. They suit so small a
# generator and so short a trial; adagan_sngan.yml has the paper's.
params:
  weights: starter
  batch: 8
  schedule:
    base_lr: {loguniform: [6e-3, 0.15], default: 0.03}   # of scale and shift
    policy:
      default: step
      choice:
        step:                                            # lengths below 1 are shares of `steps`
          gamma: {loguniform: [0.08, 0.5], default: 0.2}
          step_size: {uniform: [0.2, 0.6], default: 0.4}
        poly: {power: {loguniform: [0.5, 2], default: 1}}
        exp: {final: {loguniform: [0.02, 0.5], default: 0.1}}
        linear: {hold: {uniform: [0.2, 0.8], default: 0.5}}
        cosine: {}
  lr:
    latents: {loguniform: [6e-3, 0.15], default: 0.03}
    kernels: {loguniform: [6e-4, 0.015], default: 3e-3}  # 0 is the paper's method
    stem: {loguniform: [1e-4, 1e-2], default: 1e-3}
  loss:
    perceptual: {loguniform: [1, 100], default: 10}
    latent: {loguniform: [1e-3, 0.1], default: 0.01}
    regulariser: {loguniform: [2e-3, 0.2], default: 0.02}
    # These two more than double the time of a step on a CPU:
    # patch: {loguniform: [1e-3, 0.3], or: 0}
    # smoothness: {loguniform: [1, 1e4], or: 0}
