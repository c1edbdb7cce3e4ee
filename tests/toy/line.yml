trainable: line.py:Line
steps: 18
report_every: 2
budget: {trials: 9}
params:
  schedule:
    base_lr: {loguniform: [1e-3, 0.2]}
    policy:
      choice:
        fixed: {}
        poly: {power: {uniform: [0.5, 2]}}
        step: {gamma: {uniform: [0.1, 0.5]}, step_size: {uniform: [0.2, 0.5]}}
