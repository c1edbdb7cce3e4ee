program: train.py
method: bayes
metric: {name: accuracy, goal: maximize}
run_cap: 12
early_terminate: {type: hyperband, min_iter: 2}
parameters:
  lr: {distribution: log_uniform_values, min: 1.0e-4, max: 1.0e-1}
  width: {values: [16, 64, 256]}
  epochs: {value: 9}
