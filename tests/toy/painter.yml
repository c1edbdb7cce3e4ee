trainable: painter.py:Painter
metric: error
mode: min
steps: 4
report_every: 1
budget: {trials: 20}
search: {confirm: 0}
params:
  size: {choice: [1, 2, 4], default: 2}
  loss:
    fit: {loguniform: [0.1, 10], default: 1}
    idle: {loguniform: [0.1, 10], default: 1}
