# The paper's few-shot GAN on SNGAN-128, for a GPU:
#   raysearch tune adagan_sngan params.data=FOLDER params.weights=ResNetGenerator_850000.npz
# That file is the ImageNet generator of github.com/pfnet-research/sngan_projection.
trainable: adagan
metric: kid
steps: 10000
report_every: 500
budget: {trainings: 10}

# Trial 0 runs the defaults, which are the paper's. Each range lies evenly around its default.
params:
  weights: ResNetGenerator_850000.npz
  architecture: sngan                                    # used only with `weights: random`
  perceptual_network: vgg16
  batch: 25
  sampler: truncated
  truncation: {loguniform: [0.25, 1], default: 0.5}
  schedule:
    base_lr: {loguniform: [6e-3, 0.15], default: 0.03}   # of scale and shift
    policy:
      default: step
      choice:
        step:
          gamma: {loguniform: [0.08, 0.5], default: 0.2}
          step_size: {uniform: [0.15, 0.45], default: 0.3}
        poly: {power: {loguniform: [0.5, 2], default: 1}}
        cosine: {}
  lr:
    latents: {loguniform: [6e-3, 0.15], default: 0.03}
    kernels: {loguniform: [1e-6, 1e-4], or: 0, default: 0}
    stem: {loguniform: [1e-8, 1e-6], default: 1e-7}
  loss:
    perceptual: {loguniform: [0.1, 10], default: 1}
    latent: {loguniform: [0.01, 1], default: 0.1}
    regulariser: {loguniform: [2e-3, 0.2], default: 0.02}
    patch: {loguniform: [1e-3, 0.1], or: 0, default: 0}
