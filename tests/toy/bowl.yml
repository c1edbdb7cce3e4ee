trainable: bowl.py:Bowl
steps: 3
report_every: 1
budget: {trials: 16}
params:
  lr: {loguniform: [1e-4, 1]}
  decay: {uniform: [1, 3]}
  depth: {uniform: [1, 4]}
