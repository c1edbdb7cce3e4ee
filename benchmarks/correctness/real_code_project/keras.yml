command: [python, keras_digits.py]
metric: val_loss
mode: min
steps: 6
params:
  lr: {loguniform: [1e-5, 0.1], default: 1e-3}
  epochs: ${steps}
