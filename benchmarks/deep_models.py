"""Deep spiking CNNs for the benchmarks. All take (batch, time, channels, height, width)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from spikeport.train import LIF

_VGG11 = ((64,), (128,), (256, 256), (512, 512), (512, 512))
_RESNET18 = (64, 64, 128, 128, 256, 256, 512, 512)


class EachStep(nn.Sequential):
    def forward(self, frames: Tensor) -> Tensor:
        return super().forward(frames.flatten(0, 1)).unflatten(0, frames.shape[:2])


def _synapses(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> EachStep:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return EachStep(convolution, nn.BatchNorm2d(outputs))


def _neurons() -> LIF:
    return LIF(keep=0.5)


class Block(nn.Module):
    """The shortcut is added to the last neurons' input, or with `sew`, to their spikes."""

    def __init__(self, inputs: int, outputs: int, sew: bool) -> None:
        super().__init__()
        stride = 1 if inputs == outputs else 2
        self.body = nn.Sequential(
            _synapses(inputs, outputs, stride=stride), _neurons(), _synapses(outputs, outputs)
        )
        self.shortcut, self.neurons, self.sew = nn.Sequential(), _neurons(), sew
        if stride > 1:
            self.shortcut.append(_synapses(inputs, outputs, 1, stride))
            if sew:
                self.shortcut.append(_neurons())

    def forward(self, spikes: Tensor) -> Tensor:
        if self.sew:
            return self.neurons(self.body(spikes)) + self.shortcut(spikes)
        return self.neurons(self.body(spikes) + self.shortcut(spikes))


def _resnet(stem: Sequence[nn.Module], widths: Sequence[int], sew: bool) -> nn.Sequential:
    blocks = (Block(*pair, sew) for pair in zip((widths[0], *widths), widths, strict=False))
    head = EachStep(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], 10))
    return nn.Sequential(*stem, *blocks, head)


def resnet18() -> nn.Sequential:
    """With the stem that is usual for 32 x 32 images."""
    return _resnet([_synapses(3, 64), _neurons()], _RESNET18, sew=False)


def sew_resnet18() -> nn.Sequential:
    """With the stem that is usual for 224 x 224 images."""
    stem = [_synapses(3, 64, 7, 2), _neurons(), EachStep(nn.MaxPool2d(3, 2, 1))]
    return _resnet(stem, _RESNET18, sew=True)


def resnet8() -> nn.Sequential:
    """For 28 x 28 grey images."""
    return _resnet([_synapses(1, 16, stride=2), _neurons()], (16, 32, 64), sew=False)


def vgg11(pooling: type[nn.MaxPool2d | nn.AvgPool2d]) -> nn.Sequential:
    layers, channels = nn.Sequential(), 3
    for stage in _VGG11:
        for width in stage:
            layers.extend([_synapses(channels, width), _neurons()])
            channels = width
        layers.append(EachStep(pooling(2)))
    return layers.append(EachStep(nn.Flatten(), nn.Linear(channels, 10)))


def with_statistics_of(model: nn.Module, inputs: Tensor) -> nn.Module:
    """Untrained, but with batch norms that make every layer fire on such input."""
    for each in model.modules():
        if isinstance(each, nn.BatchNorm2d):
            each.momentum = None
    with torch.no_grad():
        model.train()(inputs)
    return model.eval()
