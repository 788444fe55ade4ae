"""The compact network behind `lung_ct_quantification`."""

import torch
from torch import nn
from torch.nn import functional

ENCODER_WEIGHTS = "resnet18.a1_in1k"
OUTPUTS = ("lesion", "lung", "effusion")


def _convolution(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs))


def three_windows(x: torch.Tensor) -> torch.Tensor:
    """From (N, 1, H, W) in 0..1 to ImageNet's three colours in -2..2. Two of them spread out faint ground glass."""
    windows = torch.cat([x, (2.5 * x).clamp(max=1), x.clamp(min=0).sqrt()], dim=1) * 4 - 2
    return windows.contiguous(memory_format=torch.channels_last)


class _Residual(nn.Module):
    """ResNet's basic block, under the names that its published weights use."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        self.conv1, self.bn1 = _convolution(inputs, outputs, stride=stride)
        self.conv2, self.bn2 = _convolution(outputs, outputs)
        self.downsample = _convolution(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        return (y + self.downsample(x)).relu_()


class _Merge(nn.Module):
    """Doubles the size of coarse features, adds the encoder's finer ones and mixes the two."""

    def __init__(self, coarse: int, fine: int, outputs: int) -> None:
        super().__init__()
        self.lateral = nn.Conv2d(fine, coarse, 1, bias=False)
        self.mix = _convolution(coarse, outputs)

    def forward(self, coarse: torch.Tensor, fine: torch.Tensor) -> torch.Tensor:
        return self.mix((self.lateral(fine) + functional.interpolate(coarse, scale_factor=2.0)).relu_()).relu_()


class LungNet(nn.Module):
    """The first three stages of ResNet-18 under a thin additive decoder: 2.9 M parameters.

    Takes (N, 1, H, W) in 0..1, with H and W multiples of 16, and returns sigmoid logits (N, C, H, W) for lesion,
    lung and, if asked, pleural ``effusion``. No layer runs at full size, where a CPU waits for memory: the head
    predicts 2x2 pixels at once. It sees one slice, since neighbouring slices as channels found lesions no better.
    """

    def __init__(self, effusion: bool = False) -> None:
        super().__init__()
        self.conv1, self.bn1 = _convolution(3, 64, 7, 2)
        self.layer1 = nn.Sequential(_Residual(64, 64), _Residual(64, 64))
        self.layer2 = nn.Sequential(_Residual(64, 128, 2), _Residual(128, 128))
        self.layer3 = nn.Sequential(_Residual(128, 256, 2), _Residual(256, 256))
        self.reduce = _convolution(256, 64, 1)
        self.merge8 = _Merge(64, 128, 64)
        self.merge4 = _Merge(64, 64, 32)
        self.merge2 = _Merge(32, 64, 32)
        self.head = nn.Conv2d(32, (3 if effusion else 2) * 4, 1)
        self.head.bias = nn.Parameter(torch.full((self.head.out_channels,), -2.0))  # most pixels are background

    def load_pretrained(self, source: bool | str) -> None:
        """Start the encoder from ImageNet weights: those that timm downloads, or the same from a file."""
        import timm

        overlay = {"file": source} if isinstance(source, str) else None
        resnet = timm.create_model(ENCODER_WEIGHTS, pretrained=True, pretrained_cfg_overlay=overlay)
        self.load_state_dict(resnet.state_dict(), strict=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        half = self.bn1(self.conv1(three_windows(x))).relu_()
        quarter = self.layer1(functional.max_pool2d(half, 3, 2, 1))
        eighth = self.layer2(quarter)
        y = self.merge8(self.reduce(self.layer3(eighth)), eighth)
        return functional.pixel_shuffle(self.head(self.merge2(self.merge4(y, quarter), half)), 2)
