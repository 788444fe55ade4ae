"""From the lung network's logits to clean masks on the scan's own grid."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.transforms import MapTransform
from scipy import ndimage

from covmonai.causes import Cause
from covmonai.data.steps import without_metadata
from covmonai.errors import NotChestCTError
from covmonai.io.hounsfield import CONSOLIDATION_HU
from covmonai.transforms.blending import blend
from covmonai.transforms.grid import SliceGrid
from covmonai.transforms.lesions import threshold_logit
from covmonai.transforms.lung_crop import TISSUE_HU, within_body
from covmonai.transforms.lung_input import to_density
from covmonai.transforms.lung_sides import left_of_mediastinum

SMALLEST_PIECE = 0.05  # of the largest piece of lung; bowel gas is smaller, a collapsed lung larger
SMALLEST_SECTION = 0.03  # of the chest's bounding box, in the slice with the most lung
IN_BODY = 0.2  # of a piece of lung; a narrow field of view can cut away the wall behind the rest
SURELY_NOT = -4.0  # a logit


class LungMasksd(MapTransform):
    """Replace (lesion, lung) logits by "lungs" and "lesions": uint8 on the scan's own grid, channel first.

    Lungs are 1 for the patient's right and 2 for the left. Lesions are 1 for ground glass and 2 for consolidation
    (denser than -300 HU), and lie inside the lungs. All clean-up happens on the network's small grid, with
    the HU that `AxialSlicesd` left there. The runs of release 0.1.0 name this step; `ChestMasksd` is today's.

    Args:
        keys: the logits.
        lesion_threshold: the probability, blended with that of the two neighbouring slices, above which lung is lesion.

    Raises:
        NotChestCTError: The scan shows no lung.
    """

    def __init__(self, keys: KeysCollection, lesion_threshold: float = 0.5) -> None:
        super().__init__(keys)
        self.lesion_logit = threshold_logit(lesion_threshold)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        result = dict(data)
        lesion, lung = without_metadata(result.pop(self.keys[0])).detach().float().cpu()
        density, grid = to_density(data["resampled"]).clamp_(0, 1).numpy(), data["grid"]
        found = (lung > 0).numpy()
        kept = large_pieces(found)
        require_lungs(kept, density)
        lung = lung.masked_fill(torch.from_numpy(found & ~kept), SURELY_NOT)
        lesion = lesion.masked_fill(grazes_diaphragm(lesion > 0, lung > 0), SURELY_NOT)
        lesion = torch.minimum(blend(lesion.sigmoid(), 0).logit(1e-4) - self.lesion_logit, lung)
        return result | restore_masks(grid, lung, lesion, density)


def restore_masks(
    grid: SliceGrid, lung: torch.Tensor, lesion: torch.Tensor, density: np.ndarray
) -> dict[Hashable, Any]:
    """From clean logits to "lungs" by side and "lesions" by type, channel first on the scan's grid."""
    left = torch.from_numpy(left_of_mediastinum(lung.sigmoid().numpy(), density))
    dense = blend(blend(torch.from_numpy(density), 1), 2) - to_density(CONSOLIDATION_HU)
    return {"lungs": grid.restore_labels(lung, left)[None], "lesions": grid.restore_labels(lesion, dense)[None]}


def large_pieces(mask: np.ndarray, hu: np.ndarray | None = None) -> np.ndarray:
    """Keep the connected pieces of a (D, H, W) mask that are large enough to be a lung.

    Given the ``hu``, only pieces in the body count, since a cushion is as dense as ground glass.
    """
    pieces, count = ndimage.label(mask)
    members = pieces[mask]
    sizes = np.bincount(members, minlength=count + 1)
    if hu is not None:
        coarse = pieces[:, ::4, ::4].ravel()
        inside = np.bincount(coarse, within_body(hu[:, ::4, ::4]).ravel(), count + 1)
        sizes *= inside > IN_BODY * np.bincount(coarse, minlength=count + 1)
    kept = np.zeros_like(mask)
    kept[mask] = (sizes >= max(SMALLEST_PIECE * sizes.max(), 1))[members]
    return kept


def require_lungs(lungs: np.ndarray, density: np.ndarray) -> None:
    """Refuse a (D, H, W) mask unless its largest section is wide, holds air and is walled in by tissue."""
    level = lungs.sum(axis=(1, 2)).argmax()
    section, is_tissue = lungs[level], density[level] > to_density(TISSUE_HU)
    wall = ndimage.binary_dilation(section, iterations=4) & ~section
    if section.mean() < SMALLEST_SECTION or is_tissue[section].mean() > 0.95 or 2 * is_tissue[wall].sum() <= wall.sum():
        raise NotChestCTError(
            "No lung was found, so there is no percent to give. Is this a CT of the chest?", Cause.NO_LUNG
        )


def grazes_diaphragm(lesion: torch.Tensor, lung: torch.Tensor) -> torch.Tensor:
    """Mark voxels between clear lung above and no lung below. They mix air and liver, and so look like ground glass."""
    grazes = torch.zeros_like(lung)
    grazes[1:-1] = ~lung[:-2] & lung[2:] & ~lesion[2:]
    return grazes
