command: [python, train.py]    # the parameters follow as flags: --lr=0.001 --decay=...
metric: accuracy               # read from lines such as "accuracy: 0.9"
mode: max
steps: 10                      # such lines in a full trial
budget: {trials: 12}
params:
  lr: {loguniform: [1e-4, 0.1], default: 1e-3}
  decay: {loguniform: [1e-6, 1], default: 1e-4}
  epochs: ${steps}
  seed: ${seed}
  out: ${trial_dir}            # what it saves there reaches MLflow
