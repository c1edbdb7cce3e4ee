"""What a study keeps: its folder, its record, its checkpoints and its MLflow runs."""
