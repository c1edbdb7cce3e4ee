"""Mixed precision, where the hardware makes it faster."""

from collections.abc import Mapping

import torch


def autocast(device: torch.device, wanted: bool) -> torch.autocast:
    """To bfloat16, on GPUs and CPUs that compute in it. Elsewhere it is emulated, and slower."""
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device) >= (8, 0)
    else:
        features: Mapping[str, object] = getattr(torch.cpu, "get_capabilities", dict)()
        native = bool(features.get("avx512_bf16") or features.get("amx_bf16"))
    return torch.autocast(device.type, torch.bfloat16, enabled=wanted and native)
