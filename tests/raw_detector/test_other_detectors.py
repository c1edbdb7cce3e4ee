"""Detectors of Hugging Face, torchvision and the user, with tiny or random weights."""

import sys

import numpy as np
import pytest
import torch
import torchvision
import transformers

from detection_data import scene
from raysearch import InputError
from raysearch._trainable.readers.state_file import save_state
from raysearch_trainables.raw_detector.pretrained import make_detector, read_start
from raysearch_trainables.raw_detector.spec import Params
from raysearch_trainables.raw_detector.trainable import RawDetector
from support import through_a_file

CLASSES = ["N/A", "Green", "blue", "red"]
IMAGES = torch.rand(2, 3, 64, 64, generator=torch.Generator().manual_seed(0))
# In the data's numbering: a red and an unknown thing, and an image with nothing in it.
LABELS = torch.tensor([[[0, 0.5, 0.4, 0.5, 0.25], [2, 0.2, 0.2, 0.2, 0.2]], [[-1, 0, 0, 0, 0]] * 2])
NAMES = ["red", "green", "unicorn"]

OWN = """
import torch

class Brightness(torch.nn.Module):
    names = ["green", "red"]

    def __init__(self):
        super().__init__()
        self.level = torch.nn.Parameter(torch.tensor(0.9))

    def losses(self, images, labels):
        return {TERM: (images.mean((1, 2, 3)) - self.level).square()}

    def detect(self, images):
        return [torch.stack([red(image)]) for image in images]

def red(image):
    rows, columns = (image[0] > 0.5).nonzero().T
    return torch.tensor([1, columns.min(), rows.min(), columns.max() + 1, rows.max() + 1, 0.9])

TERM = "classes"
def make(): return Brightness()
def bare(): return torch.nn.Linear(1, 1)
"""


def tiny_config(family):
    labels = {"id2label": dict(enumerate(CLASSES))}
    if family == "yolos":
        sizes = {"hidden_size": 16, "num_hidden_layers": 2, "intermediate_size": 16}
        return transformers.YolosConfig(
            **labels, **sizes, num_attention_heads=2, image_size=[64, 64], num_detection_tokens=6
        )
    stages = {"embedding_size": 8, "hidden_sizes": [8] * 4, "depths": [1] * 4}
    sizes = {"d_model": 32, "num_queries": 6, "encoder_layers": 1, "decoder_layers": 2}
    sizes |= {"encoder_ffn_dim": 16, "decoder_ffn_dim": 16, "auxiliary_loss": True}
    if family == "detr":
        backbone = transformers.ResNetConfig(**stages, out_indices=[4])
        sizes |= {"backbone": None, "use_timm_backbone": False, "use_pretrained_backbone": False}
        return transformers.DetrConfig(**labels, **sizes, backbone_config=backbone)
    backbone = transformers.RTDetrResNetConfig(**stages, out_indices=[2, 3, 4])
    sizes |= {"encoder_in_channels": [8] * 3, "encoder_hidden_dim": 32}
    return transformers.RTDetrConfig(
        **labels, **sizes, decoder_in_channels=[32] * 3, backbone_config=backbone
    )


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """For each family: the folder of a random model, the model, and its image processor."""
    keeping_shape = {"shortest_edge": 96, "longest_edge": 128}
    processors = {
        "detr": transformers.DetrImageProcessor(size=keeping_shape),
        "yolos": transformers.YolosImageProcessor(size=keeping_shape),
        "rt_detr": transformers.RTDetrImageProcessor(size={"height": 96, "width": 96}),
    }
    found = {}
    for family, processor in processors.items():
        torch.manual_seed(0)
        model = transformers.AutoModelForObjectDetection.from_config(tiny_config(family)).eval()
        for key, weight in model.named_parameters():  # or it would all but ignore its input
            if weight.ndim > 1:
                torch.nn.init.kaiming_normal_(weight)
            if "class_embed" in key:  # and RT-DETR would favour one class
                weight.data *= 0.01
        model.save_pretrained(folder := tmp_path_factory.mktemp(family))
        processor.save_pretrained(folder)
        found[family] = str(folder), model, processor
    return found


def frozen(source, names=NAMES, **network):
    params = Params(weights=source, detector=network)
    return make_detector(params, read_start(source), names, True)[0]


def started(data, weights, **changes):
    small = {"size": 64, "batch": 2, "loader": {"workers": 0}, "filters": ["exposure", "gamma"]}
    model, params = RawDetector(), Params(data=str(data), weights=weights, **small | changes)
    model.device, model.steps = torch.device("cpu"), 10
    torch.manual_seed(0)
    model.setup(params)
    model.reset(params, 0)
    return model


def exported(model):
    state = through_a_file(RawDetector.export(model.params, model.state_dict()))
    loaded = RawDetector()
    loaded.device = model.device
    return loaded, state


def weights_of(model):
    return [
        torch.cat([p.detach().flatten() for p in m.parameters()])
        for m in (model.detector, model.isp)
    ]


@pytest.mark.parametrize("family", ["detr", "yolos", "rt_detr"])
def test_a_hugging_face_detector_has_its_librarys_loss_and_boxes(saved, family):
    folder, model, processor = saved[family]
    detector, images = frozen(folder), IMAGES.clone().requires_grad_()
    terms = detector.losses(images, LABELS)
    pixels = processor(images=IMAGES[0], do_rescale=False, return_tensors="pt")["pixel_values"]
    theirs = model(pixels, labels=[{"class_labels": torch.tensor([3]), "boxes": LABELS[0, :1, 1:]}])
    assert sum(terms.values())[0].item() == pytest.approx(theirs.loss.item(), rel=1e-5)
    l1 = sum(loss for key, loss in theirs.loss_dict.items() if "bbox" in key).item()
    assert terms["box"].tolist() == pytest.approx([l1 if family == "rt_detr" else 5 * l1, 0])
    sum(terms.values()).sum().backward()
    assert images.grad.flatten(1).any(1).all()

    (found,) = processor.post_process_object_detection(theirs, 0.001, [(64, 64)])
    expected = [
        [3 - label, *box, score]
        for score, label, box in zip(
            *(found[k].tolist() for k in ("scores", "labels", "boxes")), strict=True
        )
    ]
    rows = frozen(folder, CLASSES[::-1]).detect(IMAGES)[0]
    assert expected
    assert rows.numpy() == pytest.approx(np.array(sorted(expected, key=lambda r: -r[5])), abs=1e-3)


def test_without_resizing_the_detector_gets_the_images_size(saved):
    detector, shapes = frozen(saved["detr"][0], resize=False), []
    detector.network.model.register_forward_pre_hook(
        lambda _, __, given: shapes.append(given["pixel_values"].shape), with_kwargs=True
    )
    detector.detect(IMAGES[:1, :, :40])
    assert shapes == [(1, 3, 40, 64)]


@pytest.mark.parametrize(
    ("isp", "train"), [("learned", "isp"), ("policy", "isp"), ("learned", "both")]
)
def test_it_trains_and_its_export_stands_alone(saved, data, isp, train, monkeypatch):
    model = started(data, saved["detr"][0], isp=isp, train=train, policy={"pool": 2, "length": 1})
    before = weights_of(model)
    losses = model.step(0)
    moved = [not torch.equal(*pair) for pair in zip(before, weights_of(model), strict=True)]
    assert moved == [train == "both", True]
    assert isp != "policy" or losses["reward"] != 0
    model.params = model.params.model_copy(
        update={"predict": Params(predict={"confidence": 0}).predict}
    )
    loaded, state = exported(model)
    loaded.load_export(model.params.model_copy(update={"weights": "gone"}), state, 0)
    assert loaded.infer(scene(0)[0]) == model.infer(scene(0)[0]) != []
    assert loaded.evaluate_split("validation") == model.evaluate()


def test_the_default_weights_give_its_own_loss_and_each_scales_its_term(saved, data):
    def first_step(**loss):
        return started(data, saved["detr"][0], train="isp", loss=loss).step(0)

    usual, other = first_step(), first_step(box=0.1, overlap=0, classes=1.5)
    torch.testing.assert_close(usual["loss"], usual["box"] + usual["overlap"] + usual["classes"])
    torch.testing.assert_close(other["loss"], 2 * usual["box"] + 3 * usual["classes"])


def test_new_classes_get_new_class_layers_unless_it_is_frozen(saved, data):
    data.write_text("train: images/train\nval: images/val\nnames: [red, unicorn]")
    given = {"data": str(data), "weights": saved["detr"][0], "size": 64}
    lines = RawDetector.check(Params(**given, train="isp", loss={"objectness": 2}), "map50")
    assert "The frozen detector will never find: unicorn" in lines
    assert "So params.loss.objectness changes nothing." in lines
    assert ", 2 missing," in "".join(RawDetector.check(Params(**given), "map50"))
    model = started(data, given["weights"])
    assert model.step(0)["loss"].isfinite()
    loaded, state = exported(model)
    loaded.load_export(model.params, state, 0)
    assert loaded.detector.network.names == ["red", "unicorn"]


def test_what_is_no_detector_or_needs_the_library_is_refused(saved, tmp_path, monkeypatch):
    transformers.ResNetConfig().save_pretrained(tmp_path)
    with pytest.raises(InputError, match="as an object detector"):
        read_start(str(tmp_path))
    with pytest.raises(InputError, match=r"no detector called 'resnet18'.*retinanet"):
        read_start("torchvision/resnet18")
    with pytest.raises(InputError, match=r"no weights called 'v9'.*COCO_V1"):
        read_start("torchvision/fcos_resnet50_fpn.v9")
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match=r"pip install 'raysearch\[transformers\]'"):
        read_start(saved["detr"][0])


@pytest.mark.parametrize(
    "name", ["fasterrcnn_mobilenet_v3_large_320_fpn", "ssdlite320_mobilenet_v3_large"]
)
def test_a_torchvision_detector_has_its_librarys_loss_and_boxes(name, monkeypatch):
    torch.manual_seed(0)
    random = torchvision.models.get_model(name, weights=None, weights_backbone=None)
    for module in random.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
    random.eval().backbone.train()
    with torch.no_grad():  # so that the batch norms have statistics, and the input matters
        random.backbone(random.transform(IMAGES)[0].tensors)
    monkeypatch.setattr(
        "torchvision.models._api.load_state_dict_from_url", lambda *_, **__: random.state_dict()
    )
    model = torchvision.models.get_model(name, weights="DEFAULT").eval()
    names = torchvision.models.get_model_weights(name).DEFAULT.meta["categories"]
    detector = frozen(f"torchvision/{name}", data_names := sorted({*names[1:]} - {"N/A"}))
    for network in (model, detector.network.model):  # random weights score low
        getattr(network, "roi_heads", network).score_thresh = 0
        if hasattr(network, "rpn"):
            network.rpn.score_thresh, network.roi_heads.fg_bg_sampler.batch_size_per_image = 0, 8
            network.rpn._post_nms_top_n["testing"] = 8

    with torch.no_grad():
        (theirs,), (rows,) = model(IMAGES[:1]), detector.detect(IMAGES[:1])
    named = [names[label] for label in theirs["labels"]]
    assert (
        [data_names[int(label)] for label in rows[:, 0]] == [n for n in named if n != "N/A"] != []
    )
    torch.testing.assert_close(
        rows[:, 1:5], theirs["boxes"][np.array(named) != "N/A"], atol=1e-3, rtol=0
    )

    for module in model.modules():
        module.training = not isinstance(module, torch.nn.BatchNorm2d)
    target = {
        "labels": torch.tensor([names.index("airplane")]),
        "boxes": torch.tensor([[16, 17.6, 48, 33.6]]),
    }
    torch.manual_seed(0)
    with torch.no_grad():
        expected = sum(model(IMAGES[:1], [target]).values())
    torch.manual_seed(0)
    images = IMAGES[:1].clone().requires_grad_()
    loss = sum(detector.losses(images, LABELS[:1, :1]).values())
    assert loss.item() == pytest.approx(expected.item(), rel=1e-4)
    assert torch.autograd.grad(loss, images)[0].any()


def test_a_detector_of_ones_own(data, tmp_path):
    (file := tmp_path / "mine.py").write_text(OWN)
    clean = started(data, f"{file}:make", train="isp", kind="srgb", isp="none")
    assert clean.evaluate() == pytest.approx(
        {"map50": 0.5, "map": 0.5, "ap50/red": 1, "ap50/green": 0}, abs=0.1
    )
    model = started(data, f"{file}:make", schedule={"base_lr": 0.1})
    assert model.step(0)["classes"] > [model.step(step) for step in (1, 2, 3)][-1]["classes"]
    loaded, state = exported(model)
    loaded.load_export(model.params, state, 0)
    assert loaded.detector.network.level == model.detector.network.level != 0.9

    save_state(state, tmp_path / "w.safetensors")
    with pytest.raises(InputError, match="but not its code"):
        started(data, str(tmp_path / "w.safetensors"))
    with pytest.raises(InputError, match=r"must return a torch\.nn\.Module with `names`"):
        read_start(f"{file}:bare")
    (file := tmp_path / "other.py").write_text(OWN.replace('"classes"', '"focal"'))
    with pytest.raises(InputError, match=r"gave 'focal'.*box, objectness, classes, overlap"):
        RawDetector.check(Params(data=str(data), weights=f"{file}:make"), "map50")
