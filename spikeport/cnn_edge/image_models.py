"""IIF-Net, and the ResNets and VGGs that its paper compares it with.

The paper's figure of the GFBE module is missing from its text. This one is a fit to its
description and to the parameter and operation counts that it implies, not the authors' own.
"""

import torch
from torch import Tensor, nn

from spikeport.support.errors import check_choice

# Bottlenecks in each stage. In IIF-Net, a GFBE follows each of the first three stages.
_STAGES = {
    "iifnet56": (2, 3, 5, 3),
    "iifnet107": (2, 3, 22, 3),
    "iifnet158": (2, 7, 35, 3),
    "resnet50": (3, 4, 6, 3),
    "resnet101": (3, 4, 23, 3),
    "resnet152": (3, 8, 36, 3),
}
_VGG_STAGES = {"vgg16": (2, 2, 3, 3, 3), "vgg19": (2, 2, 4, 4, 4)}
IMAGE_MODELS = (*_STAGES, *_VGG_STAGES)


def _convolution(
    inputs: int, outputs: int, size: int, stride: int = 1, relu: bool = True
) -> nn.Sequential:
    layers = nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)
    )
    return layers.append(nn.ReLU(inplace=True)) if relu else layers


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        narrow = max(outputs // 4, 1)
        last = _convolution(narrow, outputs, 1, relu=False)
        nn.init.zeros_(last.get_parameter("1.weight"))  # it starts as its skip path
        self.body = nn.Sequential(
            _convolution(inputs, narrow, 1), _convolution(narrow, narrow, 3, stride), last
        )
        same = inputs == outputs and stride == 1
        self.skip = nn.Identity() if same else _convolution(inputs, outputs, 1, stride, relu=False)

    def forward(self, images: Tensor) -> Tensor:
        return torch.relu(self.body(images) + self.skip(images))


class GFBE(nn.Module):
    """Global feature balance extraction: a bottleneck, four views side by side, and their blend."""

    def __init__(self, channels: int, branch: int = 8) -> None:
        super().__init__()
        self.bottleneck = Bottleneck(channels, channels)
        self.views = nn.ModuleList(
            [*(_convolution(channels, branch, x) for x in (1, 3, 5)), nn.MaxPool2d(3, 1, 1)]
        )
        self.blend = _convolution(channels + 3 * branch, channels, 1)

    def forward(self, images: Tensor) -> Tensor:
        images = self.bottleneck(images)
        blended: Tensor = self.blend(torch.cat([view(images) for view in self.views], dim=1))
        return blended


def image_model(
    name: str = "iifnet56", classes: int = 8, width: float = 1.0, size: int = 224, branch: int = 8
) -> nn.Sequential:
    """It takes (images, 3, size, size), and gives logits.

    `branch` is the channels of a GFBE view.
    """
    check_choice("image model", name, IMAGE_MODELS)
    channels = max(round(64 * width), 1)
    if name in _VGG_STAGES:
        return _vgg(_VGG_STAGES[name], classes, channels, size)
    model = nn.Sequential(_convolution(3, channels, 7, 2), nn.MaxPool2d(3, 2, 1))
    outputs = 4 * channels
    for stage, blocks in enumerate(_STAGES[name]):
        for block in range(blocks):
            model.append(Bottleneck(channels, outputs, 2 if stage and not block else 1))
            channels = outputs
        if name.startswith("iif") and stage < 3:
            model.append(GFBE(channels, branch))
        outputs *= 2
    return model.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes)])


def _vgg(stages: tuple[int, ...], classes: int, first: int, size: int) -> nn.Sequential:
    model, channels = nn.Sequential(), 3
    for stage, layers in enumerate(stages):
        for _ in range(layers):
            model.append(_convolution(channels, channels := first * 2 ** min(stage, 3), 3))
        model.append(nn.MaxPool2d(2))
    model.append(nn.Flatten())
    features = channels * (size // 32) ** 2
    for _ in range(2):
        model.extend([nn.Linear(features, features := 64 * first), nn.ReLU(inplace=True)])
    return model.append(nn.Linear(features, classes))
