"""The clean-up of the lung model's logits, on a drawn chest of 2 mm pixels and 5 mm slices."""

import numpy as np
import pytest
import torch

from covmonai.transforms import ChestMasksd
from covmonai.transforms.grid import SliceGrid

LESION, LUNG, EFFUSION = range(3)
AFFINE = np.diag([-2.0, -2.0, 5.0, 1.0])


def chest():
    """HU and logits as (slice, row, column), with air behind the body for a cushion."""
    hu, logits = np.full((10, 96, 96), -1000, np.int16), torch.full((3, 10, 96, 96), -8.0)
    hu[:, 4:70, 4:92] = 40
    for columns in (slice(12, 42), slice(54, 84)):
        hu[1:9, 12:58, columns], logits[LUNG, 1:9, 12:58, columns] = -850, 8
    return hu, logits


def cleaned(hu, logits):
    grid, resampled = SliceGrid.fit(hu.T, AFFINE, None)
    result = ChestMasksd("pred")({"pred": logits, "grid": grid, "resampled": resampled})
    return result | {key: result[key][0].T for key in ("lungs", "lesions", "effusion")}


@pytest.mark.parametrize(
    ("where", "logit", "counts"),
    [
        (np.s_[3:6, 30:37, 20:27], 8, True),  # 14 mm, and sure
        (np.s_[3:6, 30:33, 20:23], 8, False),  # a speck
        (np.s_[3:7, 55:58, 12:42], 8, False),  # haze, 6 mm thick
        (np.s_[3:6, 30:37, 20:27], 1.5, False),  # doubtful
        (np.s_[2:8, 20:50, 14:40], 1.5, True),  # doubtful, but much of it
    ],
)
def test_what_counts_as_pneumonia(where, logit, counts):
    hu, logits = chest()
    logits[LESION][where] = logit
    assert cleaned(hu, logits)["lesions"].any() == counts


def test_haze_that_is_not_counted_is_named():
    hu, logits = chest()
    logits[LESION, 3:7, 55:58, 12:42] = 8
    assert "1.6% of the lungs were not counted" in cleaned(hu, logits)["notes"][0]


def test_a_mass_is_lung_and_lesion_and_the_diaphragm_is_neither():
    hu, logits = chest()
    mass, dome = np.s_[3:6, 30:38, 20:28], np.s_[1:4, 30:38, 60:68]
    for where in (mass, dome):
        hu[where], logits[LUNG][where] = 40, -8
    result = cleaned(hu, logits)
    assert result["lungs"][mass].all() and result["lesions"][4, 31:37, 21:27].all()
    assert not result["lungs"][dome].any()


def test_a_cushion_is_not_lung():
    hu, logits = chest()
    hu[:, 74:94, 20:76], logits[:EFFUSION, :, 74:94, 20:76] = -700, 8
    result = cleaned(hu, logits)
    assert not result["lungs"][:, 70:].any() and not result["lesions"].any()
    assert np.count_nonzero(result["lungs"]) == 2 * 8 * 46 * 30


def test_effusion_is_neither_lung_nor_lesion_and_takes_nothing_from_the_lung():
    hu, logits = chest()
    logits[EFFUSION, 1:9, 54:64, 12:42] = logits[LESION, 1:9, 50:64, 12:42] = 9
    result = cleaned(hu, logits)
    assert np.count_nonzero(result["effusion"]) == np.count_nonzero(result["effusion"][:, 58:]) == 8 * 6 * 30
    assert result["lesions"][4, 50:58, 12:42].all() and not result["lesions"][:, 58:].any()


def test_uncertainty_is_half_the_percent_near_the_threshold():
    hu, logits = chest()
    logits[LESION, :, :, :21] = 0.3  # 15% of the lungs
    assert cleaned(hu, logits)["uncertainty"] == pytest.approx(7.5)


@pytest.mark.parametrize(("sure_columns", "haze_counts"), [(slice(12, 20), False), (slice(12, 42), True)])
def test_faint_haze_is_lesion_only_in_lungs_that_are_much_involved(sure_columns, haze_counts):
    hu, logits = chest()
    haze = np.s_[2:8, 20:50, 60:80]
    logits[LESION, :, :, sure_columns], logits[LESION, :, :, 54:] = 8, -0.5
    assert cleaned(hu, logits)["lesions"][haze].mean() == haze_counts
