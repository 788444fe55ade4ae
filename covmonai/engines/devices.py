"""Choose the device and the precision."""

import torch

from covmonai.engines.ranks import rank, world_size
from covmonai.errors import UsageError

PRECISIONS = ("auto", "bfloat16", "float32")


def pick_device(name: torch.device | str | None = None) -> torch.device:
    """The named device, checked; by default the GPU where there is one, and under `torchrun` this process's own."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    except RuntimeError as error:
        raise UsageError(f"There is no device '{name}'. Use cpu, cuda or cuda:N.") from error
    if device.type == "cuda" and device.index is None and world_size() > 1:
        name = device = torch.device("cuda", rank(local=True))
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UsageError(f"There is no GPU '{name}' here. Use --device cpu.")
    return device


def has_native_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies bfloat16 itself; emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and (torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())


def number_type(device: torch.device, precision: str) -> torch.dtype:
    """What a network multiplies in at ``precision``. "auto" is bfloat16 where that is native."""
    if precision not in PRECISIONS:
        raise UsageError(f"precision must be one of {', '.join(PRECISIONS)}, not '{precision}'.")
    halved = precision == "bfloat16" or (precision == "auto" and has_native_bfloat16(device))
    return torch.bfloat16 if halved else torch.float32


def autocast(device: torch.device, precision: str) -> torch.autocast:
    """The context in which a network runs at ``precision``."""
    enabled = number_type(device, precision) is torch.bfloat16
    # A CUDA graph would keep replaying cached casts of old weights.
    return torch.autocast(device.type, torch.bfloat16, enabled, cache_enabled=not torch.is_grad_enabled())
