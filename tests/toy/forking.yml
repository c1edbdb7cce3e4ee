trainable: forking.py:Fit
steps: 20
report_every: 4
budget: {trainings: 6}
params:
  schedule:
    base_lr: {loguniform: [1e-3, 0.05]}
    warmup: 2
    policy:
      choice:
        step: {gamma: {uniform: [0.1, 0.5]}, step_size: 0.3}
        poly: {power: {uniform: [0.5, 2]}}
        cosine: {}
  weight_decay: {loguniform: [0.01, 1]}
  penalty: {loguniform: [0.01, 1]}
  start: {uniform: [0, 0.1]}
