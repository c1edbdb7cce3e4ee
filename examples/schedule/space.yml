command: [python, train.py]
metric: loss
steps: 12
budget: {trials: 12}
params:
  epochs: ${steps}
  schedule:                    # reaches a script as one flag, and a function as a Schedule
    base_lr: {loguniform: [1e-2, 1], default: 0.03}
    policy:
      default: fixed
      choice:
        fixed: {}
        cosine: {}
        poly: {power: {uniform: [0.5, 2]}}
        step: {gamma: {uniform: [0.1, 0.5]}, step_size: {uniform: [0.2, 0.5]}}
