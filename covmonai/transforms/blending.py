"""Blend values with their neighbours. A 2D network's chance findings are in one slice, and lesions in several."""

from collections.abc import Hashable
from typing import Any

import torch
from monai.transforms import MapTransform

from covmonai.data.steps import without_metadata
from covmonai.transforms.base import Data, with_metadata_of
from covmonai.transforms.grid import SliceGrid

NEIGHBOURS_MM = 7.0  # slices that lie farther apart say little about each other


class BlendSlicesd(MapTransform):
    """Blend (C, D, H, W) probabilities with those of the neighbouring slices, if these are within 7 mm."""

    def __call__(self, data: Data) -> dict[Hashable, Any]:
        result = dict(data)
        for key in self.key_iterator(result):
            result[key] = with_metadata_of(data[key], blend_slices(without_metadata(data[key]), data["grid"]))
        return result


def blend_slices(values: torch.Tensor, grid: SliceGrid) -> torch.Tensor:
    """`blend` (..., D, H, W) values across slices that are near enough."""
    return blend(values, -3) if grid.spacing and grid.spacing[0] <= NEIGHBOURS_MM else values


def blend(values: torch.Tensor, axis: int) -> torch.Tensor:
    """Blend each value, 2 parts to 1 and 1, with its neighbours along an axis."""
    blended = 2 * values
    source, target = values.movedim(axis, 0), blended.movedim(axis, 0)
    target[1:] += source[:-1]
    target[:-1] += source[1:]
    target[0] += source[0]
    target[-1] += source[-1]
    return blended.div_(4)
