"""A loss for masks that are labelled only in part."""

from collections.abc import Sequence

import torch
from torch.nn import functional

from covmonai.io.masks import UNLABELLED

_SMOOTHING = 30.0  # pixels
_FEW_PIXELS = 1000.0  # a channel with fewer labelled pixels than this counts for less


class PartialDiceLoss(torch.nn.Module):
    """Cross-entropy plus Dice for each sigmoid channel, over the pixels whose label is not 255.

    Half of the Dice is the whole batch's, which is steady. Half is each image's own, in which a small lesion counts
    as much as a large one.

    Args:
        weights: how much each channel counts.
    """

    def __init__(self, weights: Sequence[float]) -> None:
        super().__init__()
        self.weights = list(weights)

    def forward(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """Score (N, K, H, W) logits against uint8 labels of that shape."""
        logits, labels = logits.contiguous().flatten(2), labels.contiguous().flatten(2)
        known, truth = (labels != UNLABELLED).float(), (labels == 1).float()
        entropy = functional.binary_cross_entropy_with_logits(logits, truth, known, reduction="none").sum((0, 2))
        found = logits.sigmoid() * known
        shared, total = (found * truth).sum(2), (found + truth).sum(2)
        dice = (_dice(shared.sum(0), total.sum(0)) + _dice(shared, total).mean(0)) / 2
        losses = entropy / (known.sum((0, 2)) + _FEW_PIXELS) + 1 - dice
        return torch.stack([weight * loss for weight, loss in zip(self.weights, losses, strict=True)]).sum()


def _dice(shared: torch.Tensor, total: torch.Tensor) -> torch.Tensor:
    return (2 * shared + _SMOOTHING) / (total + _SMOOTHING)
