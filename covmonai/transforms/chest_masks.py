"""From the lung model's logits to lungs, lesions and effusion, and how sure it is of them."""

import math
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.transforms import MapTransform
from scipy import ndimage

from covmonai.data.steps import without_metadata
from covmonai.transforms.blending import blend_slices
from covmonai.transforms.grid import SliceGrid
from covmonai.transforms.lesions import threshold_logit
from covmonai.transforms.lung_crop import TISSUE_HU
from covmonai.transforms.lung_input import to_density
from covmonai.transforms.lung_masks import (
    SURELY_NOT,
    grazes_diaphragm,
    large_pieces,
    require_lungs,
    restore_masks,
)

SURE, PATCH_MM = 2.1, 10.0  # a logit above the threshold; the side of a square
SMALLEST_EFFUSION_ML, SMALLEST_HOLE_ML = 10.0, 1.0
MOST_HAZE_PERCENT, NOTED_PERCENT = 5.0, 0.5
WIDESPREAD_PERCENT, LOGIT_A_POINT = 20.0, 0.04


class ChestMasksd(MapTransform):
    """Replace (lesion, lung, effusion) logits by "lungs", "lesions" and "effusion", and add the "uncertainty".

    The masks are uint8 on the scan's own grid, channel first. Lungs are 1 for the patient's right and 2 for the left.
    Lesions are 1 for ground glass and 2 for consolidation (denser than -300 HU), and lie inside the lungs. Effusion is
    1, and lies outside them; without a third logit there is no such key. All clean-up happens on the network's small
    grid, with the HU that `AxialSlicesd` left there.

    Faint haze is more often disease in a lung that is already much involved. So the threshold's logit falls by 0.04
    for each point of involvement over 20%.

    A scan has no lesions unless they fill 5% of the lungs, or one of them is sure over a square of 10 mm. The
    uncertainty is half the percent of the lungs whose logit lies within 1 of the threshold.

    Args:
        keys: the logits.
        lesion_threshold: the probability above which lung is lesion, in a scan that is under 20% involved.

    Raises:
        NotChestCTError: The scan shows no lung.
    """

    def __init__(self, keys: KeysCollection, lesion_threshold: float = 0.5) -> None:
        super().__init__(keys)
        self.lesion_logit = threshold_logit(lesion_threshold)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        result = dict(data)
        lesion, lung, *fluid = without_metadata(result.pop(self.keys[0])).detach().float().cpu()
        density, grid = to_density(data["resampled"]).clamp_(0, 1).numpy(), data["grid"]
        found, voxel_ml = (lung > 0).numpy(), math.prod(grid.spacing) / 1000
        kept = large_pieces(found, data["resampled"].numpy())
        require_lungs(kept, density)
        lung = lung.masked_fill(torch.from_numpy(found & ~kept), SURELY_NOT)
        holes = torch.from_numpy(_holes(kept, SMALLEST_HOLE_ML / voxel_ml))
        lung[holes], lesion = -SURELY_NOT, lesion.masked_fill(holes & (data["resampled"] > TISSUE_HU), -SURELY_NOT)
        if fluid:
            effusion = torch.minimum(fluid[0], -lung)  # airless lung looks like fluid, and must stay in the percent
            if np.count_nonzero(effusion > 0) * voxel_ml < SMALLEST_EFFUSION_ML:
                effusion = torch.full_like(effusion, SURELY_NOT)
            result["effusion"] = grid.restore(effusion).view(np.uint8)[None]
        lesion = lesion.masked_fill(grazes_diaphragm(lesion > 0, lung > 0), SURELY_NOT)
        lesion = blend_slices(lesion.sigmoid(), grid).logit(1e-4) - self.lesion_logit
        of_lung = lesion[lung > 0]
        lowered_by = LOGIT_A_POINT * max(_percent(of_lung > 0) - WIDESPREAD_PERCENT, 0)
        lesion, of_lung = lesion + lowered_by, of_lung + lowered_by
        result["uncertainty"] = _percent(of_lung.abs() < 1) / 2
        lesion, percent = torch.minimum(lesion, lung), _percent(of_lung > 0)
        if percent < MOST_HAZE_PERCENT and not _has_sure_patch(lesion, grid):
            lesion = torch.full_like(lesion, SURELY_NOT)
            if percent >= NOTED_PERCENT:
                note = f"Thin or doubtful opacities in {percent:.1f}% of the lungs were not counted as pneumonia."
                result["notes"] = [*data.get("notes", []), note]
        return result | restore_masks(grid, lung, lesion, density)


def _percent(marked: torch.Tensor) -> float:
    return 100 * float(marked.float().mean())


def _has_sure_patch(lesion: torch.Tensor, grid: SliceGrid) -> bool:
    """Whether a slice holds a square of sure lesion. Specks, vessels and thin dependent haze hold none."""
    sure = (lesion > SURE).numpy()
    assert grid.spacing
    square = [1, *(max(1, round(PATCH_MM / pixel_mm)) for pixel_mm in grid.spacing[1:])]
    return bool(ndimage.minimum_filter(sure[sure.any(axis=(1, 2))], square, mode="constant").any())


def _holes(lungs: np.ndarray, fewest_voxels: float) -> np.ndarray:
    """Mark what the lungs enclose on every side: the core of a tumour or of a consolidation, and not the diaphragm."""
    (box,), holes = ndimage.find_objects(lungs.view(np.uint8)), np.zeros_like(lungs)
    rest, _ = ndimage.label(np.pad(~lungs[box], 1, constant_values=True))
    rest = rest[1:-1, 1:-1, 1:-1]
    enclosed = rest > 1  # the padding comes first
    holes[box][enclosed] = (np.bincount(rest[enclosed], minlength=1) >= fewest_voxels)[rest[enclosed]]
    return holes
