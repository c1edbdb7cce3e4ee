trainable: train.py:train
metric: loss
mode: min
steps: 12                      # reports in a full trial: here, epochs
budget: {trials: 24}
params:                        # the function's `config`
  lr: {loguniform: [1e-3, 1], default: 0.01}
  width: {choice: [16, 64, 256], default: 64}
  epochs: ${steps}
  seed: ${seed}                # lets search.confirm repeat the best trials on fresh seeds
