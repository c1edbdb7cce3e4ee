command: [python, lightning_digits.py]
metric: val_loss
mode: min
steps: 6
params:
  lr: {loguniform: [1e-4, 0.1], default: 1e-3}
  epochs: ${steps}
