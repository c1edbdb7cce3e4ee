# The paper's few-shot GAN on a BigGAN at 256 px, for a GPU:
#   raysearch tune adagan_biggan params.data=FOLDER
# params.weights also takes biggan-deep-128 and -512, ajbrock's G_ema.pth or a Chainer .npz.
trainable: adagan
metric: kid
steps: 10000
report_every: 500
budget: {trainings: 10}

# Trial 0 runs the defaults, which are the paper's. Each range lies evenly around its default.
params:
  weights: biggan-deep-256
  architecture: biggan-deep                              # used only with `weights: random`
  perceptual_network: vgg16
  batch: 20                                              # the paper's 5 on each of 4 GPUs
  micro_batch: 5                                         # sized for 16 GB; use 2 at 512 px
  sampler: truncated
  truncation: {loguniform: [0.25, 1], default: 0.5}
  schedule:
    base_lr: {loguniform: [5e-5, 5e-3], default: 5e-4}   # of the layers that give scale and shift
    policy:
      default: step
      choice:
        step:
          gamma: {loguniform: [0.08, 0.5], default: 0.2}
          step_size: {uniform: [0.15, 0.45], default: 0.3}
        poly: {power: {loguniform: [0.5, 2], default: 1}}
        cosine: {}
  lr:
    latents: {loguniform: [0.01, 0.25], default: 0.05}
    class_vector: {loguniform: [1e-4, 1e-2], default: 1e-3}
    stem: {loguniform: [1e-8, 1e-6], default: 1e-7}
  loss:
    perceptual: {loguniform: [0.1, 10], default: 1}
    latent: {loguniform: [0.01, 1], default: 0.1}
    regulariser: {loguniform: [2e-3, 0.2], default: 0.02}
    patch: {loguniform: [1e-3, 0.1], or: 0, default: 0}
