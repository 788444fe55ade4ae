"""`LungNet`'s answer for a scan at a fraction of its cost: batch norm folded, in int8, and only near the lungs."""

import logging
from collections.abc import Callable, Iterator
from itertools import batched, chain, pairwise
from typing import Protocol

import torch
from torch.nn import functional

from covmonai.engines.devices import number_type
from covmonai.engines.folded import Calibration, Features, FoldedConvolution, Scale, has_int8
from covmonai.engines.inferer import SliceBatchInferer
from covmonai.networks.lung_net import LungNet, three_windows

logger = logging.getLogger(__name__)

SURVEY_STEP = 4  # slices
NOTHING = -20.0  # the logit of a slice that is skipped
_MAYBE = -1.0  # a logit of lung or effusion above this has the slices beside it looked at
_BATCH = 4  # a CPU is fastest while the activations stay in its cache
_FEWEST_FOR_INT8 = 12  # slices; calibration would cost more than it saves
_MOST_INT8_ERROR = 0.002  # in probability, on average; real scans stay under a third of this
_FEW_PIXELS = 100
_BLOCKS = [f"layer{stage}.{block}" for stage in (1, 2, 3) for block in (0, 1)]
_WINDOWS = Scale.up_to(2, signed=True)

type Network = Callable[[torch.Tensor], torch.Tensor]


class Convolve(Protocol):
    def __call__(self, name: str, x: Features, onto: Features | None = None, *, relu: bool = True) -> Features: ...


class FastLungNet:
    """A copy of a trained `LungNet` for inference on a CPU. It may be called from several threads.

    At precision "auto" it multiplies in int8 where the CPU can. The activations' ranges come from two slices of the
    scan itself, run in floating point, so a fine-tuned network needs no calibration data. They also show what rounding
    takes from the logits, which is given back. If int8 strays further, the whole scan is run in floating point.
    """

    def __init__(self, network: LungNet, precision: str = "auto") -> None:
        cpu = torch.device("cpu")
        self.dtype, self.int8 = number_type(cpu, precision), precision == "auto" and has_int8(cpu)
        modules = list(network.named_modules())
        self._layers = {
            name: FoldedConvolution(
                layer, following if isinstance(following, torch.nn.BatchNorm2d) else None, self.dtype, int8=self.int8
            )
            for (name, layer), (_, following) in zip(modules, [*modules[1:], ("", None)], strict=True)
            if isinstance(layer, torch.nn.Conv2d)
        }

    @classmethod
    def replacing(cls, network: torch.nn.Module, inferer: object, device: torch.device) -> "FastLungNet | None":
        """The stand-in for this network under this inferer; None if either is not the one that it knows."""
        if type(network) is LungNet and type(inferer) is SliceBatchInferer and device.type == "cpu":
            return cls(network, inferer.precision)
        return None

    @torch.no_grad()
    def __call__(self, slices: torch.Tensor) -> torch.Tensor:
        """From (1, D, H, W) to logits (C, D, H, W). Slices far from lung and effusion get `NOTHING`."""
        slices = slices.transpose(0, 1)
        network = self.calibrated(slices) if self.int8 and len(slices) >= _FEWEST_FOR_INT8 else None
        return near_lungs(network or self.in_floats, slices)

    def in_floats(self, slices: torch.Tensor, calibrations: dict[str, Calibration] | None = None) -> torch.Tensor:
        """What `LungNet` gives for (N, 1, H, W). ``calibrations`` is filled for each convolution."""

        def convolve(name: str, x: Features, onto: Features | None = None, *, relu: bool = True) -> Features:
            y = self._layers[name].in_floats(x, onto, relu=relu)
            if calibrations is not None:
                calibrations[name] = self._layers[name].calibrate(x, y, relu=relu)
            return y

        return self._forward(Features(three_windows(slices).to(self.dtype)), convolve)

    def calibrated(self, slices: torch.Tensor) -> Network | None:
        """The network in int8 for this scan's (D, 1, H, W) slices; None if it is not close to floating point."""
        calibrations: dict[str, Calibration] = {}

        def convolve(name: str, x: Features, onto: Features | None = None, *, relu: bool = True) -> Features:
            return self._layers[name].in_bytes(x, onto, calibrations[name], relu=relu)

        def in_bytes(batch: torch.Tensor) -> torch.Tensor:
            windows = three_windows(batch).div_(_WINDOWS.step).add_(_WINDOWS.zero + 0.5).clamp_(0, 255)
            return self._forward(Features(windows.byte(), _WINDOWS), convolve)

        samples = _samples(slices)
        exact = self.in_floats(samples, calibrations)
        calibrations["head"] = head = calibrations["head"]._replace(scale=None)
        rounded = torch.cat([in_bytes(sample) for sample in samples.split(1)])
        head.bias.add_(_lost_at_outlines(exact, rounded).repeat_interleave(4))  # a class has 2x2 outputs
        error = float((rounded.sigmoid() - exact.sigmoid()).abs().mean())
        logger.debug("int8 is off by %.5f in probability", error)
        return in_bytes if error <= _MOST_INT8_ERROR else None

    def _forward(self, windows: Features, convolve: Convolve) -> torch.Tensor:
        half = convolve("conv1", windows)
        x, outputs = half._replace(values=_max_pool(half.values)), {}
        for block in _BLOCKS:
            y, shortcut = convolve(f"{block}.conv1", x), f"{block}.downsample.0"
            x = convolve(shortcut, x, relu=False) if shortcut in self._layers else x
            x = outputs[block] = convolve(f"{block}.conv2", y, x)
        x = convolve("reduce.0", x, relu=False)
        for merge, fine in (("merge8", outputs["layer2.1"]), ("merge4", outputs["layer1.1"]), ("merge2", half)):
            coarse = x._replace(values=functional.interpolate(x.values, scale_factor=2.0))
            x = convolve(f"{merge}.mix.0", convolve(f"{merge}.lateral", fine, coarse))
        return functional.pixel_shuffle(convolve("head", x, relu=False).values.contiguous(), 2).float()


def near_lungs(network: Network, slices: torch.Tensor) -> torch.Tensor:
    """Run every fourth slice, then those between where a neighbour shows lung or effusion. Gives (C, D, H, W)."""
    depth = len(slices)
    survey = sorted({*range(0, depth, SURVEY_STEP), depth - 1})
    found = dict(_each(network, slices, survey))
    occupied = {k for k, logits in found.items() if logits[1:].amax() > _MAYBE} or set(survey)
    gaps = [range(low + 1, high) for low, high in pairwise(survey) if {low, high} & occupied]
    result = torch.empty(len(found[0]), depth, *slices.shape[2:])
    for k, logits in chain(found.items(), _each(network, slices, between := list(chain(*gaps)))):
        result[:, k] = logits
    result[:, sorted({*range(depth)} - {*survey, *between})] = NOTHING
    return result


def _each(network: Network, slices: torch.Tensor, chosen: list[int]) -> Iterator[tuple[int, torch.Tensor]]:
    """Each new size of batch has its kernels compiled, so what does not fill a batch goes singly."""
    for batch in batched(chosen, _BATCH):
        for part in [batch] if len(batch) == _BATCH else batched(batch, 1):
            yield from zip(part, network(slices[list(part)]), strict=True)


def _samples(slices: torch.Tensor) -> torch.Tensor:
    """The slice with the most that is as dense as lung, and the one a third of the scan away from it."""
    coarse = slices[..., ::4, ::4]
    fullest = int(((coarse > 0.06) & (coarse < 0.6)).flatten(1).sum(1).argmax())
    return slices[[fullest, fullest + len(slices) // 3 * (1 if 2 * fullest < len(slices) else -1)]]


def _lost_at_outlines(exact: torch.Tensor, rounded: torch.Tensor) -> torch.Tensor:
    """By how much rounding lowers each class's logits where they are near 0, and so decide a mask."""
    near = exact.abs() < 2
    return ((exact - rounded) * near).sum((0, 2, 3)) / (near.sum((0, 2, 3)) + _FEW_PIXELS)


def _max_pool(x: torch.Tensor) -> torch.Tensor:
    """3x3 at a stride of 2, for even sizes. PyTorch's own also finds indices, and refuses bytes."""
    for axis in (2, 3):
        even, odd = x.unflatten(axis, (-1, 2)).unbind(axis + 1)
        x, rest = torch.maximum(even, odd), even.shape[axis] - 1
        x.narrow(axis, 1, rest).clamp_(min=odd.narrow(axis, 0, rest))
    return x
