"""Show where a classifier looked."""

import numpy as np
import torch
from monai.inferers import Inferer
from torch import nn


def grad_cam(
    network: nn.Module, inferer: Inferer, images: torch.Tensor, class_index: int | None = None
) -> tuple[torch.Tensor, np.ndarray]:
    """A `Classifier`'s (N, K) logits for (N, C, H, W) images, and each one's Grad-CAM, from one pass.

    A map is for ``class_index`` or else the image's own most probable class. It has the size of the last feature maps
    and runs from 0 to 1; with no evidence for the class it is all 0. MONAI's `GradCAM` gives the same, but runs the
    whole network backwards, and takes one class for a batch.
    """
    with torch.no_grad():
        maps = inferer(images, network.get_submodule("features"))
    with torch.enable_grad():
        logits = inferer(maps.requires_grad_(), network.get_submodule("head"))
        classes = logits.argmax(1) if class_index is None else class_index
        (gradient,) = torch.autograd.grad(logits[torch.arange(len(logits)), classes].sum(), maps)
    heat = (gradient.mean((2, 3), keepdim=True) * maps.detach()).sum(1).relu_()
    return logits.detach(), (heat / heat.amax((1, 2), keepdim=True).clamp_min(torch.finfo().tiny)).cpu().numpy()
