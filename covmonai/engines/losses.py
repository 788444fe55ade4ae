"""The bundles' losses, by name or a user's own, with class weights from the data."""

from collections.abc import Callable

import numpy as np
import torch
from monai.losses import DiceLoss
from torch import nn

from covmonai.data.store import Slices, SliceStore
from covmonai.engines.inferer import lesion_logits
from covmonai.engines.partial_loss import PartialDiceLoss
from covmonai.errors import UsageError
from covmonai.io.masks import UNLABELLED

type Loss = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
LOSSES = ("dice", "squared_dice", "cross_entropy", "dice_cross_entropy", "mixed_dice")
_SURELY_NOT = -30.0  # as a logit
_TAUGHT_WEIGHT = 10.0  # effusion fills few pixels


def make_loss(
    name: str | Loss,
    dataset: SliceStore,
    device: torch.device | str,
    class_weight: bool = False,
    label_smoothing: float = 0.0,
) -> Loss:
    """A loss from logits and labels to a scalar.

    Args:
        name: one of `LOSSES`, or a loss from a config's own ``_target_``. Dice is taken over the whole batch, so that
            slices without lesion count too. Plain Dice alone can pull an untrained network into marking everything,
            where its gradient vanishes; with squares in the denominator it cannot. "mixed_dice" is `PartialDiceLoss`.
        dataset: the training slices.
        device: where the loss runs.
        class_weight: weigh the cross-entropy so that each class, or lesion and background, count alike.
        label_smoothing: for a classifier's cross-entropy, the part of each label that is spread over all classes.
    """
    slices = dataset.slices
    choices = LOSSES if slices.has_masks else ("cross_entropy",)
    if not callable(name) and name not in choices:
        raise UsageError(f"loss must be one of {', '.join(choices)} or a _target_, not '{name}'.")
    if class_weight and (callable(name) or "cross_entropy" not in name):
        remedy = "dice_cross_entropy" if slices.has_masks else "cross_entropy"
        raise UsageError(f"class_weight weighs a plain cross-entropy, which this loss is not. Add --loss {remedy}.")
    if isinstance(name, nn.Module):
        name.to(device)
    if not slices.has_masks:
        return _class_loss(name, slices, device, class_weight, label_smoothing)
    channels = slices.labels.shape[0]
    loss = name if callable(name) else _mask_loss(name, slices, device, class_weight)

    def on_masks(logits: torch.Tensor, masks: torch.Tensor) -> torch.Tensor:
        if channels == 1 and not callable(name):
            logits = lesion_logits(logits, dim=1)
        elif channels > 1:  # no mask has a label for effusion
            logits = logits[:, :channels]
        if isinstance(loss, PartialDiceLoss):
            return loss(logits, masks)
        if channels > 1:  # other losses know no unlabelled voxels, so there both sides agree on background
            unlabelled = masks == UNLABELLED
            logits, masks = logits.masked_fill(unlabelled, _SURELY_NOT), masks.masked_fill(unlabelled, 0)
        return loss(logits, masks.float())

    return on_masks


def taught_loss(loss: Loss, logits: torch.Tensor, masks: torch.Tensor, teacher: torch.Tensor) -> torch.Tensor:
    """The loss with a teacher's logits in place of what the masks leave unlabelled: voxels, or further outputs.

    The further outputs, such as effusion, are for what lies outside all that the masks mark.
    """
    channels = masks.shape[1]
    total = loss(logits, torch.where(masks == UNLABELLED, teacher[:, :channels] > 0, masks))
    if logits.shape[1] == channels:
        return total
    further = teacher[:, channels:].sigmoid() * (masks != 1).all(1, keepdim=True)
    return total + _TAUGHT_WEIGHT * nn.functional.binary_cross_entropy_with_logits(logits[:, channels:], further)


def _class_loss(
    name: str | Loss, slices: Slices, device: torch.device | str, class_weight: bool, smoothing: float
) -> Loss:
    if not callable(name):
        counts = np.bincount(slices.targets).clip(1)
        weights = torch.tensor(counts.mean() / counts, dtype=torch.float32, device=device)
        return nn.CrossEntropyLoss(weights if class_weight else None, label_smoothing=smoothing)
    if type(name).__module__.startswith("monai."):  # whose labels have a channel
        return lambda logits, classes: name(logits, classes[:, None])
    return name


def _mask_loss(name: str, slices: Slices, device: torch.device | str, class_weight: bool) -> Loss:
    if name == "mixed_dice":
        return PartialDiceLoss([1.0] * slices.labels.shape[0])
    odds = (
        torch.tensor(float(1 / slices.targets[slices.targets > 0].mean() - 1), device=device) if class_weight else None
    )
    terms: list[Loss] = []
    if "dice" in name:
        terms.append(DiceLoss(sigmoid=True, squared_pred=name == "squared_dice", batch=True, smooth_nr=1, smooth_dr=1))
    if "cross_entropy" in name:
        terms.append(nn.BCEWithLogitsLoss(pos_weight=odds))
    return lambda logits, masks: torch.stack([term(logits, masks) for term in terms]).sum()
