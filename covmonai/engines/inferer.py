"""Run a 2D network over slices, the fast way."""

from collections.abc import Callable
from typing import Any

import torch
from monai.inferers import Inferer

from covmonai.engines.devices import autocast, number_type

_PIXELS_AT_ONCE = {"cpu": 2**18, "cuda": 2**22}  # a CPU is fastest while the activations stay in its cache


class SliceBatchInferer(Inferer):
    """Runs a network channels-last, at the best precision for the device, and returns float32.

    A batch of slices (N, C, H, W) goes through at once. Volumes (N, C, D, H, W) go through a few slices at a time,
    and give (N, K, D, H, W) from a segmenter or (N, K, D) from a classifier.

    Args:
        precision: "auto", "bfloat16" or "float32". It lives here because MONAI Label and Deploy skip the evaluator.
    """

    def __init__(self, precision: str = "auto") -> None:
        number_type(torch.device("cpu"), precision)
        self.precision = precision

    def round_weights(self, network: torch.nn.Module, device: torch.device) -> None:
        """Round a trained network's weights for good, as each call would do anew. Its answers stay the same."""
        for layer in network.modules():
            if isinstance(layer, torch.nn.Conv2d | torch.nn.ConvTranspose2d | torch.nn.Linear):
                layer.weight.data = layer.weight.data.to(number_type(device, self.precision))

    def __call__(self, inputs: torch.Tensor, network: Callable, *args: Any, **kwargs: Any) -> torch.Tensor:
        inputs = inputs.as_subclass(torch.Tensor)

        def forward(batch: torch.Tensor) -> torch.Tensor:
            # `to`, unlike `contiguous`, also marks a one-channel batch as channels-last.
            batch = batch.to(memory_format=torch.channels_last) if batch.ndim == 4 else batch
            return network(batch, *args, **kwargs).float()

        with autocast(inputs.device, self.precision):
            if inputs.ndim < 5:
                return forward(inputs)
            count, _, depth, rows, columns = inputs.shape
            at_once = max(1, _PIXELS_AT_ONCE.get(inputs.device.type, 2**20) // (rows * columns))
            outputs = torch.cat([forward(batch) for batch in inputs.transpose(1, 2).flatten(0, 1).split(at_once)])
        return outputs.unflatten(0, (count, depth)).transpose(1, 2)
