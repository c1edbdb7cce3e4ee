trainable: train.py:train_loop
metric: accuracy
mode: max
steps: 8                       # calls of ray.train.report in a full trial
budget: {trials: 12}
params:                        # what was train_loop_config
  lr: {loguniform: [1e-3, 3], default: 0.01}
  batch: {choice: [32, 128], default: 128}
  epochs: ${steps}
