"""Train 3x3 convolutions with a quarter of the multiplications (Lavin and Gray 2016, arXiv 1509.09308).

A tile of 6x6 inputs gives 4x4 outputs through 36 matrix products. PyTorch's float32 kernels for a CPU do not do this.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from covmonai.engines.devices import number_type

FEWEST_CHANNELS = 64  # with fewer, the transforms cost more than the products save
FEWEST_TILES = 32  # in a batch; with fewer, transforming the weights does
_VALUES_AT_ONCE = 2**19  # of the input, so that its tiles stay in the cache


def _on_both_axes(rows: list[list[float]]) -> torch.Tensor:
    return torch.kron(torch.tensor(rows).double(), torch.tensor(rows).double()).float()


# The paper's B', G and A', for the points 0, 1, -1, 2, -2 and infinity.
_INPUT = _on_both_axes([
    [4, 0, -5, 0, 1, 0], [0, -4, -4, 1, 1, 0], [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0], [0, 2, -1, -2, 1, 0], [0, 4, 0, -5, 0, 1],
])  # fmt: skip
_KERNEL = _on_both_axes([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24**2
_OUTPUT = _on_both_axes([[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]])


def fewer_multiplications(device: torch.device, precision: str) -> AbstractContextManager:
    """`WinogradConvolutions` on a CPU without bfloat16. Elsewhere the libraries' own kernels are faster."""
    pays = device.type == "cpu" and number_type(device) is number_type(device, precision) is torch.float32
    return WinogradConvolutions() if pays else nullcontext()


class WinogradConvolutions(TorchFunctionMode):
    """Within the block, the convolutions that gain by it take this way. Results differ by a few millionths."""

    def __torch_function__(self, func: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is functional.conv2d and len(args) == 7 and _gains(*args):  # as `torch.nn.Conv2d` calls it
            return _Convolution.apply(*args[:3])
        return func(*args, **kwargs or {})


def _gains(
    x: torch.Tensor, weight: torch.Tensor, _: Any, stride: Any, padding: Any, dilation: Any, groups: int
) -> bool:
    is_plain = stride == dilation == (1, 1) and padding in ((1, 1), "same") and groups == 1
    if not is_plain or weight.shape[2:] != (3, 3) or x.ndim != 4 or x.dtype is not torch.float32:
        return False
    count, _, rows, columns = x.shape
    fits = rows % 4 == columns % 4 == 0 and count * rows * columns >= 16 * FEWEST_TILES
    return fits and min(weight.shape[:2]) >= FEWEST_CHANNELS and weight.requires_grad


class _Convolution(torch.autograd.Function):
    """Inside, images are (N, H, W, C), and transformed tiles and kernels are 36 matrices."""

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        ctx.save_for_backward(x, weight)
        y = torch.empty(len(x), len(weight), *x.shape[2:], dtype=x.dtype, memory_format=torch.channels_last)
        kernels = _kernels(weight)
        for source, target in _in_parts(x, y):
            _write(_input_tiles(source) @ kernels.mT, target)
        return y if bias is None else y.add_(bias[:, None, None])

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        """Both gradients are those of convolving ``gradient`` with the flipped kernels, so they share its tiles."""
        x, weight = ctx.saved_tensors
        kernels = _kernels(weight.flip(2, 3))
        of_x, of_kernels = torch.empty_like(x), kernels.new_zeros(kernels.shape)
        for source, target, inputs in _in_parts(gradient, of_x, x):
            tiles = _input_tiles(source)
            _write(tiles @ kernels, target)
            of_kernels.baddbmm_(tiles.mT, _transform(_OUTPUT.T, _as_tiles(inputs).reshape(-1, 16, x.shape[1])))
        of_weight = _transform(_KERNEL.T.flip(0), of_kernels.transpose(0, 1)).permute(1, 2, 0).unflatten(2, (3, 3))
        return of_x, of_weight, gradient.sum((0, 2, 3)) if ctx.needs_input_grad[2] else None


def _in_parts(*batches: torch.Tensor) -> "zip[tuple[torch.Tensor, ...]]":
    at_once = max(1, _VALUES_AT_ONCE // batches[0][0].numel())
    return zip(*(batch.movedim(1, -1).split(at_once) for batch in batches), strict=True)


def _transform(matrix: torch.Tensor, tiles: torch.Tensor) -> torch.Tensor:
    """From (T, places, C) to (other places, T, C). One long product would be several times slower."""
    return torch.bmm(matrix.expand(len(tiles), -1, -1), tiles).transpose(0, 1)


def _kernels(weight: torch.Tensor) -> torch.Tensor:
    return _transform(_KERNEL, weight.movedim(1, -1).flatten(1, 2))


def _input_tiles(images: torch.Tensor) -> torch.Tensor:
    tiles = functional.pad(images, (0, 0, 1, 1, 1, 1)).unfold(1, 6, 4).unfold(2, 6, 4).movedim(3, -1)
    return _transform(_INPUT, tiles.reshape(-1, 36, images.shape[3]))


def _write(products: torch.Tensor, images: torch.Tensor) -> None:
    tiles = _as_tiles(images)
    tiles.copy_(_transform(_OUTPUT, products.transpose(0, 1)).transpose(0, 1).view_as(tiles))


def _as_tiles(images: torch.Tensor) -> torch.Tensor:
    """A view (N, H / 4, W / 4, 4, 4, C)."""
    return images.unflatten(2, (-1, 4)).unflatten(1, (-1, 4)).transpose(2, 3)
