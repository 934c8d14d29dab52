"""A small network on IQ samples, built so that the carrier's phase cannot matter.

Fixed codes are found best by matched filters, and random ones by their statistics. So it has
learnt templates, searched over carrier offsets; spectral lines of the squared signal, which mark
binary phase; and a CNN on products of filter outputs. Complex values are pairs of channels.
"""

import numpy as np
import torch
from torch import Tensor, nn

from spikeport.cnn_edge.waveforms import CLASSES, PRESETS, code_phases, orders_of

_SEARCH = 0.105  # of the band, on either side of the carrier
_OFFSETS = 112
_LINES = 3
_TAPS = 17
_NOT_ZERO = 1e-4  # keeps the slope of a root finite


def _fourier(samples: int, reach: float) -> Tensor:
    """Maps real then imaginary parts to those of the spectrum, at offsets within `reach`."""
    angles = (
        2
        * torch.pi
        * torch.outer(torch.arange(samples) - samples / 2, torch.linspace(-reach, reach, _OFFSETS))
    )
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([torch.cat([cos, -sin], 1), torch.cat([sin, cos], 1)]) / samples**0.5


def _peak(real: Tensor, imag: Tensor, fourier: Tensor) -> Tensor:
    """The largest size in each row's spectrum."""
    first, second = (torch.cat([real, imag], 2) @ fourier).split(_OFFSETS, 2)
    return ((first * first + second * second).amax(2) + _NOT_ZERO).sqrt()


class ComplexFilters(nn.Module):
    """Gives all real parts, then all imaginary ones.

    They start as low-passes at spread carriers.
    """

    def __init__(self, count: int, stride: int, spread: float) -> None:
        super().__init__()
        taps = torch.arange(_TAPS) - _TAPS // 2
        widths, centres = 0.7 + 2 * torch.rand(count, 1), 2 * spread * torch.randn(count, 1)
        angles = 2 * torch.pi * spread * torch.randn(count, 1) / 8 * taps
        bells = nn.functional.normalize(
            (-0.5 * ((taps - centres) / widths) ** 2).exp() + 1e-3 * torch.randn(count, _TAPS)
        )
        self.taps, self.stride = (
            nn.Parameter(torch.stack([bells * angles.cos(), bells * angles.sin()], 1)),
            stride,
        )

    def forward(self, iq: Tensor) -> Tensor:
        real, imag = self.taps[:, :1], self.taps[:, 1:]
        weights = torch.cat([torch.cat([real, -imag], 1), torch.cat([imag, real], 1)])
        return nn.functional.conv1d(iq, weights, None, self.stride, _TAPS // 2)


def _block(inputs: int, outputs: int, stride: int) -> list[nn.Module]:
    return [
        nn.Conv1d(inputs, outputs, 5, stride, 2, bias=False),
        nn.BatchNorm1d(outputs),
        nn.ReLU(),
    ]


class IqNet(nn.Module):
    """It takes (records, 2, samples), and gives logits."""

    near: Tensor
    doubled: Tensor

    def __init__(self, classes: int, samples: int = 192, width: float = 1.0) -> None:
        super().__init__()
        templates, self.pairs, channels = (max(round(width * each), 2) for each in (28, 24, 48))
        self.templates = nn.Parameter(torch.randn(2, templates, samples) * 0.5**0.5)
        self.register_buffer("near", _fourier(samples, _SEARCH), persistent=False)
        self.register_buffer("doubled", _fourier(samples, 2 * _SEARCH), persistent=False)
        self.smoothers, self.filters = (
            ComplexFilters(_LINES, 1, 0.1),
            ComplexFilters(2 * self.pairs, 2, 1),
        )
        self.local = nn.Sequential(
            nn.BatchNorm1d(2 * self.pairs),
            *_block(2 * self.pairs, channels, 2),
            *_block(channels, 3 * channels // 2, 2),
            *_block(3 * channels // 2, 2 * channels, 2),
            *_block(2 * channels, 2 * channels, 1),
        )
        found = templates + _LINES + 4 * channels
        self.head = nn.Sequential(
            nn.BatchNorm1d(found),
            nn.Linear(found, 2 * channels),
            nn.ReLU(),
            nn.Linear(2 * channels, classes),
        )
        self.direct = nn.Linear(templates, classes, bias=False)

    @torch.no_grad()
    def start_from_codes(self) -> None:
        """Make the first templates the known codes. Training is free to change them."""
        samples = self.templates.shape[2]
        known = [
            (label, order)
            for label, kind in enumerate(CLASSES[:6])
            for order in orders_of(kind, PRESETS["aligned"])
        ]
        for index, (label, order) in enumerate(known[: self.templates.shape[1]]):
            chips = np.exp(1j * code_phases(CLASSES[label], order))
            spectrum = np.fft.fft(chips[np.arange(16 * samples) * chips.size // (16 * samples)])
            template = (
                np.fft.ifft(
                    np.roll(np.roll(spectrum, samples // 2)[:samples], -(samples // 2))
                ).conj()
                / 16
            )
            self.templates[:, index] = torch.from_numpy(np.array([template.real, template.imag]))
            self.direct.weight[:, index] = (torch.arange(len(self.direct.weight)) == label) * 1.0

    def forward(self, iq: Tensor) -> Tensor:
        real, imag = iq[:, :1], iq[:, 1:]
        cos, sin = self.templates[0], self.templates[1]
        matches = _peak(real * cos - imag * sin, real * sin + imag * cos, self.near)
        real, imag = self.smoothers(iq).split(_LINES, 1)
        lines = _peak(real * real - imag * imag, 2 * real * imag, self.doubled)
        first, second, first_imag, second_imag = self.filters(iq).split(self.pairs, 1)
        products = [
            first * second + first_imag * second_imag,
            first_imag * second - first * second_imag,
        ]
        local = self.local(torch.cat(products, 1))
        logits: Tensor = self.head(torch.cat([matches, lines, local.mean(2), local.amax(2)], 1))
        return logits + self.direct(torch.relu(matches - 4))
