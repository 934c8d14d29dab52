"""Inputs to check an import on. An example may be all zeros, and agreeing on it shows nothing."""

import torch
from torch import Tensor

from spikeport.graph import Input

_DENSITY = 0.3
_MOST_EXTRA_STEPS = 50
LOUDER, QUIETER = 8.0, 0.25


def longer(steps: int) -> int:
    return steps + min(steps + 3, _MOST_EXTRA_STEPS)


def probe(example: Tensor, port: Input, steps: int, strength: float = 1.0) -> Tensor:
    """Random input that the port can carry, `strength` times as strong as the example."""
    shape = (len(example), steps, *example.shape[2:])
    generator = torch.Generator().manual_seed(steps)
    chance, size, sign = torch.rand((3, *shape), generator=generator)
    if port.categories:
        return (chance * torch.tensor(port.categories).reshape(shape[2:])).long()
    peak = (float(example.abs().max()) or 1) * strength
    if port.graded:
        values = (chance < 2 * _DENSITY) * size * peak
    else:
        values = (chance < _DENSITY * min(strength, 1)) * (size * min(peak, 255)).floor().add(1)
    if port.signed or example.min() < 0:
        values = torch.where(sign < 0.5, -values, values)
    return values.to(example.dtype)
