"""A trained convolution with its batch norm folded in, to run in floating point or in 8-bit integers."""

from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_weights

_MOST_BALANCED = 50_000  # weights; the larger layers are deep ones, which gain nothing and are slow to sort
_HEADROOM = 1.25  # over the largest activation that calibration met


class Scale(NamedTuple):
    """How a byte stands for a number: ``(byte - zero) * step``."""

    step: float = 1.0
    zero: int = 0

    @classmethod
    def up_to(cls, limit: float, *, signed: bool) -> "Scale":
        return cls(max(limit, 1e-6) / (127 if signed else 255), 128 if signed else 0)


class Features(NamedTuple):
    """(N, C, H, W) activations, channels-last. Only bytes have a scale."""

    values: torch.Tensor
    scale: Scale = Scale()


class Calibration(NamedTuple):
    """What a convolution needs to run in bytes: its output's scale (None for float32), and a bias to go with it."""

    scale: Scale | None
    bias: torch.Tensor


def has_int8(device: torch.device) -> bool:
    """Whether this is a CPU that multiplies bytes faster than floats."""
    on_cpu = device.type == "cpu" and torch.backends.mkldnn.is_available()
    return on_cpu and bool(torch.cpu.get_capabilities().get("avx2"))


def _largest_weight() -> int:
    """Without these instructions, a CPU adds two products of bytes in 16 bits, so the weights give up a bit."""
    return 127 if any(map(torch.cpu.get_capabilities().get, ("avx512_vnni", "avx_vnni", "amx_int8"))) else 63


class FoldedConvolution:
    """One step for a convolution, its batch norm, an optional addition and an optional ReLU.

    The features that are added, ``onto``, may be overwritten.
    """

    def __init__(self, convolution: nn.Conv2d, norm: nn.BatchNorm2d | None, dtype: torch.dtype, *, int8: bool) -> None:
        weight, bias = convolution.weight.detach(), convolution.bias
        if norm:
            statistics = norm.get_buffer("running_mean"), norm.get_buffer("running_var")
            weight, bias = fuse_conv_bn_weights(weight, bias, *statistics, norm.eps, norm.weight, norm.bias)
        self._bias = weight.new_zeros(len(weight)) if bias is None else bias.detach()
        self._floats = weight.to(dtype, memory_format=torch.channels_last), self._bias.to(dtype)
        self._geometry = list(convolution.stride), list(convolution.padding), [1, 1], 1
        if int8:
            steps = weight.abs().amax((1, 2, 3)).clamp(min=1e-12) / _largest_weight()
            whole = _rounded(weight / steps[:, None, None, None])
            packed = torch.ops.onednn.qconv_prepack(whole, steps, 1.0, 0, *self._geometry, None)
            self._rounded_off = (weight - whole * steps[:, None, None, None]).sum((2, 3))
            self._bytes = packed, steps, torch.zeros(len(steps), dtype=torch.long)

    def in_floats(self, x: Features, onto: Features | None, *, relu: bool) -> Features:
        y = functional.conv2d(x.values, *self._floats, *self._geometry)  # type: ignore[call-overload]
        y = y.add_(onto.values) if onto else y
        return Features(y.relu_() if relu else y)

    def calibrate(self, x: Features, y: Features, *, relu: bool) -> Calibration:
        """Learn from one call of `in_floats`. The bias gives back what rounding the weights takes on average."""
        inputs, outputs = (each.values.permute(0, 2, 3, 1) for each in (x, y))  # memory order is faster to reduce
        limit = _HEADROOM * float((outputs if relu else outputs.abs()).amax())
        means = inputs.flatten(0, 2).mean(0, dtype=torch.float32)
        return Calibration(Scale.up_to(limit, signed=not relu), self._bias + self._rounded_off @ means)

    def in_bytes(self, x: Features, onto: Features | None, calibration: Calibration, *, relu: bool) -> Features:
        scale, bias = calibration
        inputs = x.values, *x.scale, *self._bytes
        output = *self._geometry, *(scale or Scale()), None if scale else torch.float32
        activation: tuple = "relu" if relu else "none", [], ""
        if onto:
            add = *onto.scale, "sum", None
            y = torch.ops.onednn.qconv2d_pointwise.binary(*inputs, onto.values, bias, *output, *add, *activation)
        else:
            y = torch.ops.onednn.qconv_pointwise.default(*inputs, bias, *output, *activation)
        return Features(y, scale or Scale())


def _rounded(weight: torch.Tensor) -> torch.Tensor:
    """Round to int8 so that each kernel keeps its sum, and so its response to an even grey, such as that of lung."""
    if weight.numel() > _MOST_BALANCED:
        return weight.round().to(torch.int8)
    exact = weight.flatten(2)
    errors = exact - (whole := exact.round())
    lost = errors.sum(2, keepdim=True).round()
    rank = (errors * lost.sign()).argsort(dim=2, descending=True).argsort(dim=2)
    balanced = whole + lost.sign() * (rank < lost.abs())
    return balanced.clamp(-_largest_weight(), _largest_weight()).view_as(weight).to(torch.int8)
