command: [python, huggingface_digits.py, --output_dir=out, --eval_strategy=epoch, --save_strategy=epoch]
metric: eval_loss
mode: min
steps: 6
params:
  learning_rate: {loguniform: [1e-5, 1e-2], default: 5e-5}
  num_train_epochs: ${steps}
