trainable: model.py:Digits
steps: 300                     # updates in a full trial
budget: {trainings: 24}
search: {confirm: 3}           # repeats the winner and the defaults on three fresh seeds
params:
  schedule:
    base_lr: {loguniform: [1e-3, 1]}
    policy:
      choice:
        fixed: {}
        cosine: {}
        step: {gamma: {uniform: [0.1, 0.5]}, step_size: {uniform: [0.2, 0.5]}}
  smoothing: {uniform: [0, 0.1]}
