"""Move labels between two ways of storing one voxel grid. Nothing is ever interpolated."""

import itertools

import numpy as np

from covmonai.errors import CovmonaiError
from covmonai.io.limits import format_shape

_TOLERANCE_VOXELS = 0.3


def locate(
    labels: np.ndarray, affine: np.ndarray, shape: tuple[int, ...], target: np.ndarray, *, cropped: bool = False
) -> tuple[np.ndarray, tuple[slice, ...]]:
    """Return ``labels`` reordered and flipped to the axes of a grid, and the box that they fill in it.

    Raises unless their voxels coincide with the grid's and, except with ``cropped``, cover it.
    """
    import nibabel as nib

    order = nib.io_orientation(np.linalg.solve(target, affine))
    moved = nib.apply_orientation(labels, order)
    to_target = np.linalg.solve(target, affine @ nib.orientations.inv_ornt_aff(order, labels.shape))
    start = np.rint(to_target[:3, 3]).astype(int)
    end = start + moved.shape
    corners = np.array(list(itertools.product(*((0, size - 1) for size in moved.shape))))
    drift = np.abs(nib.affines.apply_affine(to_target, corners) - corners - start).max()
    if drift <= _TOLERANCE_VOXELS and (start >= 0).all() and (end <= shape).all() and (cropped or moved.shape == shape):
        return moved, tuple(map(slice, start, end))
    raise CovmonaiError(
        f"the mask's grid ({_describe(labels.shape, affine)}) is not the scan's ({_describe(shape, target)}); "
        "check that they belong together, and save the mask with the scan's geometry"
    )


def _describe(shape: tuple[int, ...], affine: np.ndarray) -> str:
    import nibabel as nib

    sizes = format_shape(nib.affines.voxel_sizes(affine).tolist())
    origin = ", ".join(f"{value:.1f}" for value in affine[:3, 3])
    return f"{format_shape(shape)} voxels of {sizes} mm, {''.join(nib.aff2axcodes(affine))} from {origin}"
