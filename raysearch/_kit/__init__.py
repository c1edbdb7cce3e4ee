"""What a trainable is written with. Nothing here imports Ray, Optuna or MLflow."""
