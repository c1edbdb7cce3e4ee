"""Hugging Face's object-detection models, such as DETR, YOLOS and RT-DETR."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download, try_to_load_from_cache
from torch import Tensor, nn

import raysearch

from ...files import exists, is_file, read_json
from ..detector import as_rows, each_image, freeze_batch_norms, stacked_terms

_LEAST_SCORE = 0.001


def is_transformers_model(source: str) -> bool:
    """Tell whether a folder or a name on the hub has the config.json of a transformers model."""
    file = Path(source, "config.json")
    if not exists(source) and source.count("/") == 1 and not Path(source).is_absolute():
        try:
            cached = try_to_load_from_cache(source, file.name)
            file = Path(cached if isinstance(cached, str) else hf_hub_download(source, file.name))
        except Exception:  # it is then read as plain weights, and that names the fault
            return False
    config = read_json(file) if is_file(file) else {}
    return isinstance(config, dict) and "model_type" in config


def read_transformers(source: str) -> dict[str, Any]:
    """Read a model by its name or from its folder, in the form of our own checkpoints."""
    with _library() as library:
        try:
            model, report = _pretrained(
                library.AutoModelForObjectDetection, source, output_loading_info=True
            )
            processor = _pretrained(library.AutoImageProcessor, source)
        except Exception as error:
            cause = str(error).strip().partition("\n")[0]
            raise raysearch.InputError(
                f"Could not load {source} as an object detector: {cause} Name one such as "
                "facebook/detr-resnet-50, or a folder with a model and its image processor."
            ) from error
    if missing := sorted(report["missing_keys"]):
        raise raysearch.InputError(f"{source} lacks {missing[0]}. Name a whole, trained detector.")
    classes = [model.config.id2label[label] for label in range(model.config.num_labels)]
    design = {
        "library": "transformers",
        "classes": classes,
        "config": json.loads(model.config.to_json_string(use_diff=False)),
        "processor": json.loads(processor.to_json_string()),
    }
    state = {f"network.model.{key}": value for key, value in model.state_dict().items()}
    return {"design": design, "names": classes, "detector": state}


class TransformersDetector(nn.Module):
    """A Hugging Face detection model as a `Detector`."""

    def __init__(self, design: Mapping[str, Any], resize: bool) -> None:
        super().__init__()
        self.names = design["classes"]
        labels = {"id2label": dict(enumerate(self.names)), "label2id": None}
        with _library() as library:
            config = library.AutoConfig.for_model(**design["config"] | labels)
            self.model = library.AutoModelForObjectDetection.from_config(config).float()
            processor = getattr(library, design["processor"]["image_processor_type"])
            self._processor = processor.from_dict(dict(design["processor"]))
        self._resize = resize and self._processor.do_resize

    def losses(self, images: Tensor, labels: Tensor) -> dict[str, Tensor]:
        freeze_batch_norms(self.model)
        losses = []
        for image, classes, boxes in each_image(images, labels):
            outputs = self._run(image, [{"class_labels": classes, "boxes": boxes}])
            box, overlap = (self._weighted(outputs.loss_dict, name) for name in ("bbox", "giou"))
            losses.append({"box": box, "overlap": overlap, "classes": outputs.loss - box - overlap})
        return stacked_terms(losses)

    def detect(self, images: Tensor) -> Sequence[Tensor]:
        finish, sizes = self._processor.post_process_object_detection, [images.shape[2:]]
        outputs = (self._run(image, None) for image in images)
        return [as_rows(finish(o, threshold=_LEAST_SCORE, target_sizes=sizes)[0]) for o in outputs]

    def _run(self, image: Tensor, labels: Any) -> Any:
        """Run the library's own preprocessing, which is made of torch operations, and its model."""
        options = {"do_rescale": False, "do_pad": False, "do_resize": self._resize}
        pixels = self._processor(
            images=[image], return_tensors="pt", input_data_format="channels_first", **options
        )["pixel_values"]
        return self.model(pixel_values=pixels, labels=labels)

    def _weighted(self, losses: Mapping[str, Tensor], name: str) -> Any:
        """Sum one term over the decoder's layers. RT-DETR's family has weighted it already."""
        weight = getattr(self.model.config, f"{name}_loss_coefficient", 1)
        return weight * sum(loss for key, loss in losses.items() if key.startswith(f"loss_{name}"))


def _pretrained(kind: Any, source: str, **options: Any) -> Any:
    """Load from the cache if it is there, so that a node with no internet does not wait."""
    try:
        return kind.from_pretrained(
            source, local_files_only=True, trust_remote_code=False, **options
        )
    except OSError:
        return kind.from_pretrained(source, trust_remote_code=False, **options)


@contextmanager
def _library() -> Iterator[Any]:
    """Import transformers, and silence its reports on loading: we give our own."""
    try:
        import transformers
    except ImportError:
        raise raysearch.InputError(
            "A Hugging Face detector needs a library: pip install 'raysearch[transformers]'"
        ) from None
    logging: Any = transformers.logging
    level, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield transformers
    finally:
        logging.set_verbosity(level)
        if had_bars:
            logging.enable_progress_bar()
