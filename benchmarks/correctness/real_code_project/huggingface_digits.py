"""A Hugging Face Trainer script that trains a small ViT. It knows nothing of raysearch."""

from typing import Any

import torch
from sklearn.datasets import load_digits
from transformers import (
    HfArgumentParser,
    Trainer,
    TrainingArguments,
    ViTConfig,
    ViTForImageClassification,
    set_seed,
)


def datasets() -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    x, y = load_digits(return_X_y=True)
    images = torch.tensor(x / 16, dtype=torch.float32).view(-1, 1, 8, 8)
    rows = [{"pixel_values": image, "labels": int(y[i])} for i, image in enumerate(images)]
    return rows[:1400], rows[1400:]


if __name__ == "__main__":
    (args,) = HfArgumentParser([TrainingArguments]).parse_args_into_dataclasses()  # type: ignore[list-item]
    set_seed(args.seed)
    sizes: dict[str, Any] = {"image_size": 8, "patch_size": 4, "num_channels": 1, "num_labels": 10}
    sizes |= {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1}
    model = ViTForImageClassification(ViTConfig(num_attention_heads=2, **sizes))
    train, held_out = datasets()
    trainer = Trainer(model, args, train_dataset=train, eval_dataset=held_out)
    trainer.train(resume_from_checkpoint=args.resume_from_checkpoint)
    trainer.save_model()
    trainer.save_state()
