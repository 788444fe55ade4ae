import numpy as np
import pytest
import torch

from covmonai.transforms import BlendSlicesd
from covmonai.transforms.grid import SliceGrid


@pytest.mark.parametrize(("apart_mm", "expected"), [(5, [0, 0.2, 0.4, 0.2, 0]), (10, [0, 0, 0.8, 0, 0])])
def test_only_near_slices_are_blended(apart_mm, expected):
    grid, _ = SliceGrid.fit(np.zeros((8, 8, 5), np.int16), np.diag([-1, -1, apart_mm, 1.0]), None)
    probabilities = torch.zeros(1, 5, 8, 8).index_fill(1, torch.tensor(2), 0.8)
    blended = BlendSlicesd("pred")({"pred": probabilities, "grid": grid})["pred"]
    assert blended[0, :, 3, 3].tolist() == pytest.approx(expected)
