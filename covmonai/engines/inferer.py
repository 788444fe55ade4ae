"""Run a network over slices or volumes, the fast way."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from monai.inferers import Inferer, sliding_window_inference
from monai.utils import ensure_tuple_rep

from covmonai.data.steps import without_metadata
from covmonai.engines.devices import autocast, is_3d, number_type
from covmonai.engines.winograd import fewer_multiplications
from covmonai.errors import CovmonaiError

PATCH_DEPTH = 16
_PIXELS_AT_ONCE = {"cpu": 2**18, "cuda": 2**22}  # a CPU is fastest while the activations stay in its cache


class SliceBatchInferer(Inferer):
    """Runs a network at the best precision for the device, and returns float32.

    A batch (N, C, H, W) goes through at once. Volumes (N, C, D, H, W) go through a 2D network a few slices at a time,
    and give (N, K, D, H, W) from a segmenter or (N, K, D) from a classifier. A 3D network sees them by MONAI's sliding
    window. Outside training, what does not fit on a GPU is halved until it does.

    Args:
        precision: "auto", "bfloat16", "float16" or "float32". It lives here because MONAI Label and Deploy skip the
            evaluator.
        patch: the rows and columns of a 3D network's window; None is whole slices.
        patch_depth: its slices.
    """

    def __init__(
        self, precision: str = "auto", patch: int | Sequence[int] | None = None, patch_depth: int = PATCH_DEPTH
    ) -> None:
        number_type(torch.device("cpu"), precision)
        self.precision, self.patch, self.patch_depth = precision, patch, patch_depth

    def round_weights(self, network: torch.nn.Module, device: torch.device) -> None:
        """Round a trained network's weights for good, as each call would do anew. Its answers stay the same."""
        for layer in network.modules():
            if isinstance(layer, torch.nn.Conv2d | torch.nn.ConvTranspose2d | torch.nn.Linear):
                layer.weight.data = layer.weight.data.to(number_type(device, self.precision))

    def window(self, slice_size: Sequence[int]) -> tuple[int, ...]:
        """The shape of what a 3D network sees at once, in slices of this size."""
        return self.patch_depth, *map(min, ensure_tuple_rep(self.patch or slice_size, 2), slice_size)

    def __call__(self, inputs: torch.Tensor, network: Callable, *args: Any, **kwargs: Any) -> torch.Tensor:
        inputs = without_metadata(inputs)

        def forward(batch: torch.Tensor) -> torch.Tensor:
            # `to`, unlike `contiguous`, also marks a one-channel batch as channels-last.
            batch = batch.to(memory_format=torch.channels_last) if batch.ndim == 4 else batch
            return network(batch, *args, **kwargs).float()

        def in_chunks(batch: torch.Tensor, at_once: int) -> torch.Tensor:
            return torch.cat([forward(chunk) for chunk in batch.split(at_once)])

        with autocast(inputs.device, self.precision):
            if getattr(network, "training", False) and (inputs.ndim < 5 or is_3d(network)):
                with fewer_multiplications(inputs.device, self.precision):
                    return forward(inputs)
            if inputs.ndim < 5:
                return _halving(partial(in_chunks, inputs), len(inputs))
            count, _, depth, rows, columns = inputs.shape
            at_once = max(1, _PIXELS_AT_ONCE.get(inputs.device.type, 2**20) // (rows * columns))
            if is_3d(network):
                options: Any = {"predictor": forward, "overlap": 0.5, "mode": "gaussian", "padding_mode": "replicate"}
                slide: Any = partial(sliding_window_inference, inputs, self.window((rows, columns)), **options)
                return _halving(slide, max(1, at_once // self.patch_depth))
            outputs = _halving(partial(in_chunks, inputs.transpose(1, 2).flatten(0, 1)), at_once)
        return outputs.unflatten(0, (count, depth)).transpose(1, 2)


def lesion_logits(logits: torch.Tensor, dim: int) -> torch.Tensor:
    """One channel from a lesion-only segmenter, also where it has MONAI's usual two: background and lesion."""
    return logits.diff(dim=dim) if logits.shape[dim] == 2 else logits


def _halving(run: Callable[[int], torch.Tensor], at_once: int) -> torch.Tensor:
    while at_once:
        try:
            return run(at_once)
        except torch.OutOfMemoryError:
            at_once //= 2
    raise CovmonaiError("Even one slice does not fit in the GPU's free memory. Free it, or use --device cpu.")
