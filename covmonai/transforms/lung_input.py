"""A CT and its masks, as the lung network takes them."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeVar

import torch
from monai.transforms import Compose, MapTransform

from covmonai.io import require_hounsfield
from covmonai.io.masks import UNLABELLED
from covmonai.io.monai_reader import LoadScand
from covmonai.transforms.lesions import LesionMaskd
from covmonai.transforms.lung_crop import chest_bounds
from covmonai.transforms.slices import AxialSlicesd

WINDOW = (-1000, 250)
Values = TypeVar("Values", float, torch.Tensor)


def to_density(hu: Values) -> Values:
    """Scale HU so that air is 0 and 250 HU is 1."""
    return (hu - WINDOW[0]) / (WINDOW[1] - WINDOW[0])


def lung_preprocessing(
    size: Sequence[int], slab_mm: float | None, lesion_values: Sequence[int] | None = None
) -> Compose:
    """Read a CT, crop it to the chest and resample it to (1, D, *size) in 0..1, with any masks as one "label"."""
    return Compose(
        [
            LoadScand(),
            RequireHounsfieldd("scan"),
            LesionMaskd("label", lesion_values),
            AxialSlicesd(("image", "label", "lungs"), size, crop=chest_bounds, slab_mm=slab_mm),
            Densityd("image"),
            LungTargetsd(("label", "lungs")),
        ]
    )


class RequireHounsfieldd(MapTransform):
    """Refuse a loaded `Scan` that is not a CT volume in Hounsfield units."""

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        require_hounsfield(data[self.keys[0]])
        return dict(data)


class Densityd(MapTransform):
    """Window HU to 0..1. It follows resampling, so that a sharp kernel's noise averages out before it is clipped."""

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        return {**data, **{key: to_density(data[key]).clamp_(0, 1) for key in self.keys}}


class LungTargetsd(MapTransform):
    """Join a binary lesion mask and a lung mask into (lesion, lung), each 0, 1 or 255 for unlabelled.

    Without a lung mask only the lesions are known to be lung.

    Args:
        keys: the lesion mask, which receives the result, and the lung mask. Either may be absent.
    """

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        lesions, lungs = (data.get(key) for key in self.keys)
        if not isinstance(lesions, torch.Tensor):
            return dict(data)
        lung = torch.full_like(lesions, UNLABELLED)
        if isinstance(lungs, torch.Tensor):
            lung = torch.where(lungs == UNLABELLED, lungs, lungs > 0)
        return {**data, self.keys[0]: torch.cat([lesions, lung.masked_fill(lesions > 0, 1)])}
