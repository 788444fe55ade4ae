"""Make a batch of CT slices look as if other scanners had taken them, of other patients.

Images are (N, 1, H, W) with air at 0 and 250 HU at 1. Labels are (lesion, lung), unless a step says otherwise.
"""

from dataclasses import dataclass

import torch
from torch.nn import functional

from covmonai.transforms.augmentation import Batch
from covmonai.transforms.lung_input import to_density

_HU = to_density(1.0) - to_density(0.0)
_SOFT_TISSUE, _CLEAR_LUNG = to_density(40.0), to_density(-830.0)


@dataclass
class RandScannerBatch:
    """Varies the kernel, the dose, the contrast agent and the calibration of each slice.

    Args:
        noise_hu: the most noise to add, as a standard deviation. Most slices get far less.
        calibration: scales the changes of gamma, slope and offset, which at 1 reach 15%, 8% and 40 HU.
        prob: the fraction of the slices to change. Those on another scale than 0..1 are never changed.
    """

    noise_hu: float = 70.0
    calibration: float = 1.0
    prob: float = 1.0

    def __call__(self, images: torch.Tensor, labels: torch.Tensor) -> Batch:
        if not self.prob:
            return images, labels
        chosen = _is_density(images) & _chance(images, self.prob)
        return torch.where(chosen, self._vary(images), images), labels

    def _vary(self, images: torch.Tensor) -> torch.Tensor:
        enhanced = _uniform(images, 0, 3) * _chance(images, 0.2)
        images = images + enhanced * (images - _SOFT_TISSUE).clamp(min=0)
        sharpness = _uniform(images, -1, 1.2) * _chance(images, 0.6)
        images = images + sharpness * (images - _blur(images))
        noise = torch.randn_like(images)
        noise = torch.lerp(noise, 2 * _blur(noise), _uniform(images, 0, 1))
        images = images + noise * _uniform(images, 0, 1) ** 3 * self.noise_hu * _HU
        gamma, slope, offset = (_uniform(images, -most, most) * self.calibration for most in (0.15, 0.08, 40 * _HU))
        return (images.clamp(0, 1) ** gamma.exp() * (1 + slope) + offset).clamp(0, 1)


@dataclass
class RandLesionDensityBatch:
    """Makes the lesions airless, or fainter, in a fraction ``prob`` of the slices. Labels are the lesions alone.

    A few patients show few stages of the disease. Without this, a network takes dense consolidation for chest wall.
    """

    prob: float = 0.45

    def __call__(self, images: torch.Tensor, labels: torch.Tensor) -> Batch:
        if not self.prob:
            return images, labels
        cover = _blur((labels == 1).float()) * (_is_density(images) & _chance(images, self.prob))
        airless = (_uniform(images, 0.6, 1.6) + 0.4 * _smooth_noise(images, 8)).clamp(0, 1)
        denser = airless * (_as_soft_tissue(images) - images) * (images < _SOFT_TISSUE)
        fainter = -_uniform(images, 0.15, 0.55) * (images - _CLEAR_LUNG).clamp(0, 400 * _HU)
        return images + cover * torch.where(_chance(images, 0.55), denser, fainter), labels


@dataclass
class RandFieldOfViewBatch:
    """Blanks what lies outside a circle in a fraction ``prob`` of the slices, as a narrow reconstruction does."""

    prob: float = 0.06

    def __call__(self, images: torch.Tensor, labels: torch.Tensor) -> Batch:
        rows, columns = (torch.linspace(-1, 1, size, device=images.device) for size in images.shape[2:])
        distance = torch.hypot(rows[:, None] - _uniform(images, -0.7, 0.7), columns - _uniform(images, -0.7, 0.7))
        outside = (distance > _uniform(images, 1.3, 1.8)) & _chance(images, self.prob)
        return images.masked_fill(outside, 0), labels.masked_fill(outside, 0)


@dataclass
class RandConsolidationBatch:
    """Fills a random part of the lungs with soft tissue in a fraction ``prob`` of the slices, and labels it a lesion.

    The training data has few airless lobes, so this teaches that the lung goes on where its air ends. Only
    slices with much lung qualify: at the bases, the result would look like a full stomach.
    """

    prob: float = 0.1

    def __call__(self, images: torch.Tensor, labels: torch.Tensor) -> Batch:
        lung = labels.chunk(2, 1)[1] == 1
        cover = _patches(images) * (_is_mid_chest(lung) & _chance(images, self.prob))
        airless = (_uniform(images, 0.6, 1.4) + 0.1 * _smooth_noise(images, 24)).clamp(max=1)
        tissue = _as_soft_tissue(images)
        up_to_pleura = (4 * _blur(lung.float())).clamp(max=1)
        filled = torch.lerp(images, tissue, cover * airless * up_to_pleura * (images < _SOFT_TISSUE))
        return filled, labels.masked_fill(((cover > 0.5) & lung).repeat(1, 2, 1, 1), 1)


@dataclass
class RandBowelGasBatch:
    """Scatters bubbles through the tissue outside the lungs, in a fraction ``prob`` of the slices with little lung.

    A full stomach looks like consolidation with air in its bronchi, and the training data has few of them.
    """

    prob: float = 0.3

    def __call__(self, images: torch.Tensor, labels: torch.Tensor) -> Batch:
        lung = labels.chunk(2, 1)[1]
        tissue = _blur(_blur(((lung != 0) | (images < to_density(-200.0))).float())) == 0
        grain = torch.lerp(_smooth_noise(images, 20), _smooth_noise(images, 64), _uniform(images, 0.3, 1))
        bubbles = ((grain - _uniform(images, 0.3, 1.3)) * _uniform(images, 0.5, 2)).clamp(0, 1) * _patches(images)
        return images * (1 - bubbles * (tissue & ~_is_mid_chest(lung == 1) & _chance(images, self.prob))), labels


def _is_density(images: torch.Tensor) -> torch.Tensor:
    """Whether each image is about on the scale of 0..1."""
    return (images - 0.5).abs().amax((1, 2, 3), keepdim=True) < 0.75


def _as_soft_tissue(images: torch.Tensor) -> torch.Tensor:
    return _SOFT_TISSUE + _HU * (_uniform(images, -30, 20) + _uniform(images, 3, 25) * torch.randn_like(images))


def _is_mid_chest(lung: torch.Tensor) -> torch.Tensor:
    return lung.float().mean((2, 3), keepdim=True) > 0.3


def _patches(images: torch.Tensor) -> torch.Tensor:
    """Ragged patches that cover about a fifth of each image, 0..1 with soft edges."""
    shape = _smooth_noise(images, 4) + 0.3 * _smooth_noise(images, 12) + 0.1 * _smooth_noise(images, 40)
    return ((shape - _uniform(images, 0.2, 1.2)) * _uniform(images, 3, 12) + 0.5).clamp(0, 1)


def _uniform(images: torch.Tensor, low: float, high: float) -> torch.Tensor:
    return torch.rand(len(images), 1, 1, 1, device=images.device) * (high - low) + low


def _chance(images: torch.Tensor, prob: float) -> torch.Tensor:
    return _uniform(images, 0, 1) < prob


def _smooth_noise(images: torch.Tensor, cells: int) -> torch.Tensor:
    coarse = torch.randn(len(images), 1, cells, cells, device=images.device)
    # Bicubic interpolation as two matrix products, which a CPU does several times faster.
    identity = torch.eye(cells, device=images.device)[None, None]
    down, across = (functional.interpolate(identity, (size, cells), mode="bicubic")[0, 0] for size in images.shape[2:])
    return down @ coarse @ across.T


def _blur(images: torch.Tensor) -> torch.Tensor:
    """A 3x3 binomial filter. On one channel, adding shifted views beats a convolution."""
    x = functional.pad(images, (1, 1, 1, 1), mode="replicate")
    x = x[..., :-2] + 2 * x[..., 1:-1] + x[..., 2:]
    return (x[..., :-2, :] + 2 * x[..., 1:-1, :] + x[..., 2:, :]) / 16
