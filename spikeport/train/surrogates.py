"""A spike is a step, whose gradient is useless. Training uses one of these slopes in its place."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

Surrogate = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class FastSigmoid:
    """1 / (1 + steepness * |x|)^2. It is nowhere zero, so a silent neuron can recover."""

    steepness: float = 5.0

    def __call__(self, excess: Tensor) -> Tensor:
        return excess.abs().mul_(self.steepness).add_(1).square_().reciprocal_()


@dataclass(frozen=True)
class Rectangle:
    """1 / width within width / 2 of the threshold: the pulse paper's Eq. 18."""

    width: float = 0.25

    def __call__(self, excess: Tensor) -> Tensor:
        return (excess.abs() < self.width / 2).to(excess.dtype) / self.width


class _Spike(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, excess: Tensor, surrogate: Surrogate, inclusive: bool) -> Tensor:
        context.save_for_backward(excess)
        context.surrogate = surrogate
        return (excess >= 0 if inclusive else excess > 0).to(excess.dtype)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient * context.surrogate(*context.saved_tensors), None, None


def spike(excess: Tensor, surrogate: Surrogate, inclusive: bool = False) -> Tensor:
    """One where the voltage's excess over the threshold is positive, or zero if `inclusive`."""
    spikes: Tensor = _Spike.apply(excess, surrogate, inclusive)
    return spikes
