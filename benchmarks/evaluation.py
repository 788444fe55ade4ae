"""Intervals and surface distances, against calling scikit-learn and MONAI in the usual way."""

from collections.abc import Iterator

import numpy as np
import torch
from monai.metrics import compute_average_surface_distance, compute_hausdorff_distance
from nibabel.affines import voxel_sizes
from sklearn import metrics

from benchmarks.costs import cost_of, cost_row
from covmonai.data.phantoms import make_phantom
from covmonai.measures.classification import class_statistics
from covmonai.measures.intervals import RESAMPLES, estimate
from covmonai.measures.overlap import score_surfaces


def rows(quick: bool) -> Iterator[dict]:
    """Seconds for the same figures, both ways."""
    for scale in [1] if quick else [1, 10]:
        yield _intervals(500 * scale)
        yield _surfaces((256, 256, 60 * scale))


def _intervals(images: int) -> dict:
    """The baseline runs a twentieth of the resamples, and its time is scaled up."""
    random = np.random.default_rng(0)
    patients, truth = np.arange(images) // 2, random.integers(2, size=images)
    scores = 0.7 * random.random(images) + 0.3 * truth

    def ours() -> None:
        estimate(class_statistics(truth, np.column_stack([1 - scores, scores]), 1), patients)

    def baseline() -> None:
        for _ in range(RESAMPLES // 20):
            drawn = np.arange(images).reshape(-1, 2)[random.integers(images // 2, size=images // 2)].ravel()
            metrics.precision_recall_fscore_support(truth[drawn], scores[drawn] > 0.5)
            metrics.roc_auc_score(truth[drawn], scores[drawn])
            metrics.average_precision_score(truth[drawn], scores[drawn])

    name = f"95% intervals of six figures, {images:,} images"
    ours_cost, twentieth = cost_of(ours), cost_of(baseline)
    return cost_row(name, ours_cost, twentieth._replace(seconds=20 * twentieth.seconds), "generated")


def _surfaces(shape: tuple[int, int, int]) -> dict:
    phantom = make_phantom(0, shape, involvement=0.2)
    truth, spacing = phantom.lesions > 0, voxel_sizes(phantom.affine)
    found = np.roll(truth, 3, axis=0)

    def baseline() -> None:
        pair = [torch.from_numpy(mask)[None, None] for mask in (found, truth)]
        compute_hausdorff_distance(*pair, include_background=True, percentile=95, spacing=spacing.tolist())
        compute_average_surface_distance(*pair, include_background=True, symmetric=True, spacing=spacing.tolist())

    name = f"surface distances, {'x'.join(map(str, shape))}"
    return cost_row(name, cost_of(lambda: score_surfaces(truth, found, spacing)), cost_of(baseline), "generated")
