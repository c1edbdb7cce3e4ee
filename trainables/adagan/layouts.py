"""Turns the public generators' weights into ours: renamed, reordered, spectral norm folded in."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..weights import Weights, inside

ACCEPTED = (
    "huggingface's BigGAN-deep (generator.gen_z...), ajbrock's BigGAN (shared.weight, ...), "
    "Chainer's SNGAN (l1/W, ...) or BigGAN (G_linear/W, ...), or a raysearch export"
)

_ATTENTION = {"theta": "query", "phi": "key", "g": "value", "o": "out", "o_conv": "out"}
_LEAVES = {"W": "weight", "b": "bias", "avg_mean": "mean", "avg_var": "var"}


def is_biggan_deep(weights: Weights) -> bool:
    return "generator.gen_z.bias" in weights


def to_ours(weights: Weights, config: Mapping[str, Any], truncation: float) -> Weights | None:
    """None if the keys are of no known layout. `config` is the config.json beside the file."""
    if is_biggan_deep(weights):
        return _biggan_deep(weights, config, truncation)
    if "shared.weight" in weights and "linear.weight" in weights:
        return _ajbrock(weights)
    if "G_linear/W" in weights:
        return _chainer_biggan(weights)
    if "l1/W" in weights and "block2/c1/W" in weights:
        return _chainer_sngan(weights)
    if "generator.stem.weight" in weights:
        return inside(weights, "generator")
    return weights if "stem.weight" in weights and "head.weight" in weights else None


def _renamed(
    weights: Weights, rules: Mapping[str, str | Callable[[re.Match[str]], str]]
) -> Weights:
    """Each key by the first rule that matches it whole. Others are set aside, to be counted."""
    renamed = {}
    for key, value in weights.items():
        for pattern, to in rules.items():
            if match := re.fullmatch(pattern, key):
                renamed[match.expand(to) if isinstance(to, str) else to(match)] = value
                break
        else:
            renamed[f"unused/{key}"] = value
    return renamed


def _folded(weights: Weights, weight: str, u: str, v: str | None = None) -> Weights:
    """Divide each weight by its spectral norm, as its stored vectors give it. Names are endings."""
    folded = dict(weights)
    for layer in (key.removesuffix(u) for key in weights if key.endswith(u)):
        w, left = weights[layer + weight].float(), folded.pop(layer + u).float().flatten()
        right = folded.pop(layer + v).float() if v else F.normalize(left @ w.flatten(1), dim=0)
        image = w.flatten(1) @ right
        folded[layer + weight] = w / (left @ image if v else image.norm())
    return folded


def _channels_first(ours: Weights) -> Weights:
    """Reorder a stem whose outputs are 4 x 4 x C."""
    for key in ("stem.weight", "stem.bias"):
        ours[key] = ours[key].unflatten(0, (16, -1)).transpose(0, 1).flatten(0, 1)
    return ours


def _chainer_names(weights: Weights) -> Weights:
    def name(key: str) -> str:
        *layer, leaf = key.strip("/").split("/")
        return ".".join([*layer, _LEAVES.get(leaf, leaf)])

    return {name(key): value for key, value in weights.items()}


def _chainer_sngan(weights: Weights) -> Weights:
    def in_block(name: str) -> Callable[[re.Match[str]], str]:
        return lambda m: f"blocks.{int(m[1]) - 2}.{m.expand(name)}"

    ours = _renamed(
        _chainer_names(weights),
        {
            r"l1\.(weight|bias)": r"stem.\1",
            r"block(\d+)\.c([12])\.(weight|bias)": in_block(r"conv\2.\3"),
            r"block(\d+)\.c_sc\.(weight|bias)": in_block(r"skip.\2"),
            r"block(\d+)\.b([12])\.(mean|var)": in_block(r"norm\2.\3"),
            r"block(\d+)\.b([12])\.gamma(?:s\.weight)?": in_block(r"norm\2.class_scale"),
            r"block(\d+)\.b([12])\.beta(?:s\.weight)?": in_block(r"norm\2.class_shift"),
            r"b\d+\.(mean|var)": r"head_norm.\1",
            r"b\d+\.gamma": "head_norm.weight",
            r"b\d+\.beta": "head_norm.bias",
            r"l\d+\.(weight|bias)": r"head.\1",
        },
    )
    # An unconditional generator's affine is a table of one class.
    return {
        key: torch.atleast_2d(value) if ".class_" in key else value for key, value in ours.items()
    }


def _chainer_biggan(weights: Weights) -> Weights:
    weights = _folded(_chainer_names(weights), ".weight", ".u")
    # The file does not say where attention goes; it comes before the last block.
    place = f"attention.{sum(key.endswith('conv_sc.weight') for key in weights) - 2}"

    def in_block(name: Callable[[re.Match[str]], str]) -> Callable[[re.Match[str]], str]:
        return lambda m: f"blocks.{m[1] or 0}.{name(m)}"

    block, norm = r"GBlock(?:_(\d+))?\.", r"HyperBN(_1)?\."
    convs = {"conv0": "conv1", "conv1": "conv2", "conv_sc": "skip"}
    parts = {
        "linear_gamma.weight": "adapt.scale.weight",
        "linear_beta.weight": "adapt.shift.weight",
    }
    ours = _renamed(
        weights,
        {
            r"linear\.weight": "embedding",
            r"G_linear\.(weight|bias)": r"stem.\1",
            block + r"(conv0|conv1|conv_sc)\.(weight|bias)": in_block(
                lambda m: f"{convs[m[2]]}.{m[3]}"
            ),
            block + norm + r"(mean|var|linear_\w+\.weight)": in_block(
                lambda m: f"norm{2 if m[2] else 1}.{parts.get(m[3], m[3])}"
            ),
            r"ScaledCrossReplicaBN\.(mean|var)": r"head_norm.\1",
            r"ScaledCrossReplicaBN\.gamma": "head_norm.weight",
            r"ScaledCrossReplicaBN\.beta": "head_norm.bias",
            r"conv_2d\.(weight|bias)": r"head.\1",
            r"attention\.gamma\.weight": f"{place}.gain",
            r"attention\.(\w+)\.weight": lambda m: f"{place}.{_ATTENTION[m[1]]}.weight",
        },
    )
    return _channels_first(ours) | {"embedding": ours["embedding"].T}


def _ajbrock(weights: Weights) -> Weights:
    ours = _renamed(
        _folded(weights, ".weight", ".u0"),
        {
            r"shared\.weight": "embedding",
            r"linear\.(weight|bias)": r"stem.\1",
            r"blocks\.(\d+)\.0\.(conv[12])\.(weight|bias)": r"blocks.\1.\2.\3",
            r"blocks\.(\d+)\.0\.conv_sc\.(weight|bias)": r"blocks.\1.skip.\2",
            r"blocks\.(\d+)\.0\.bn([12])\.stored_(mean|var)": r"blocks.\1.norm\2.\3",
            r"blocks\.(\d+)\.0\.bn([12])\.gain\.weight": r"blocks.\1.norm\2.adapt.scale.weight",
            r"blocks\.(\d+)\.0\.bn([12])\.bias\.weight": r"blocks.\1.norm\2.adapt.shift.weight",
            r"blocks\.(\d+)\.1\.gamma": r"attention.\1.gain",
            r"blocks\.(\d+)\.1\.(\w+)\.weight": lambda m: (
                f"attention.{m[1]}.{_ATTENTION[m[2]]}.weight"
            ),
            r"output_layer\.0\.stored_(mean|var)": r"head_norm.\1",
            r"output_layer\.0\.gain": "head_norm.weight",
            r"output_layer\.0\.bias": "head_norm.bias",
            r"output_layer\.2\.(weight|bias)": r"head.\1",
        },
    )
    # Its norms take [class, chunk], and ours [chunk, class].
    width = ours["embedding"].shape[1]
    ours = {key: w.roll(-width, 1) if ".adapt." in key else w for key, w in ours.items()}
    return ours | {"eps": torch.tensor(1e-5, dtype=torch.float64)}


def _biggan_deep(weights: Weights, config: Mapping[str, Any], truncation: float) -> Weights:
    weights = _folded(weights, ".weight_orig", ".weight_u", ".weight_v")
    weights = {re.sub(r"^generator\.|_orig$", "", key): value for key, value in weights.items()}
    # Attention takes a place in their list of layers; in ours it follows a block.
    blocks = sorted(
        int(m[1]) for key in weights if (m := re.fullmatch(r"layers\.(\d+)\.conv_0\.bias", key))
    )

    def at(kind: str, name: Callable[[re.Match[str]], str]) -> Callable[[re.Match[str]], str]:
        return lambda m: f"{kind}.{sum(i <= int(m[1]) for i in blocks) - 1}.{name(m)}"

    parts = {"scale.weight": "adapt.scale.weight", "offset.weight": "adapt.shift.weight"}
    parts |= {"running_means": "mean", "running_vars": "var", "weight": "weight", "bias": "bias"}
    norm_part = f"({'|'.join(parts)})"
    ours = _renamed(
        weights,
        {
            r"embeddings\.weight": "embedding",
            r"gen_z\.(weight|bias)": r"stem.\1",
            r"layers\.(\d+)\.conv_(\d)\.(weight|bias)": at(
                "blocks", lambda m: f"convs.{m[2]}.{m[3]}"
            ),
            r"layers\.(\d+)\.bn_(\d)\." + norm_part: at(
                "blocks", lambda m: f"norms.{m[2]}.{parts[m[3]]}"
            ),
            r"layers\.(\d+)\.snconv1x1_(\w+)\.weight": at(
                "attention", lambda m: f"{_ATTENTION[m[2]]}.weight"
            ),
            r"layers\.(\d+)\.gamma": at("attention", lambda m: "gain"),
            r"bn\." + norm_part: lambda m: f"head_norm.{parts[m[1]]}",
            r"conv_to_rgb\.(weight|bias)": r"head.\1",
        },
    )
    for key, value in ours.items():
        if key.endswith((".mean", ".var")):
            ours[key] = _row(value, truncation)
        elif key.startswith("head."):  # only the first three outputs are the image
            ours[key] = value[:3]
        elif key.endswith(".gain"):
            ours[key] = value.reshape(())
    layers = config.get("layers", ())
    doubles = [bool(layer[0]) for layer in layers] if len(layers) == len(blocks) else None
    return _channels_first(ours) | {
        "embedding": ours["embedding"].T,
        "doubles": torch.tensor(doubles or [index % 2 == 1 for index in range(len(blocks))]),
        "eps": torch.tensor(config.get("eps", 1e-4), dtype=torch.float64),
    }


def _row(table: Tensor, truncation: float) -> Tensor:
    """The statistics for a truncation in 0..1. Between two rows, the nearer weighs more."""
    place = round(truncation * (len(table) - 1), 9)
    return torch.lerp(table[int(place)], table[min(int(place) + 1, len(table) - 1)], place % 1)
