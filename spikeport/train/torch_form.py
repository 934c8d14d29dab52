"""A neuron's operations in torch, with a surrogate slope for each comparison."""

import operator

import torch
from torch import Tensor

from spikeport.neurons.arithmetic import Rules
from spikeport.train.surrogates import Surrogate, spike


def torch_rules(like: Tensor, surrogate: Surrogate, detach_reset: bool) -> Rules:
    """With `detach_reset`, the condition of a `where` gets no gradient.

    One that chooses between two plain numbers always does, since that is a way to write a spike.
    """

    def where(condition: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
        result = torch.where(condition != 0, chosen, otherwise)
        if chosen.ndim == otherwise.ndim == 0:
            result = result.to(condition.dtype)
        elif detach_reset:
            return result
        return result + (condition - condition.detach()) * (chosen - otherwise).detach()

    return {
        "constant": lambda value: as_operand(value, like),
        "add": operator.add,
        "subtract": operator.sub,
        "multiply": operator.mul,
        "decay": operator.mul,
        "absolute": torch.abs,
        "quotient": lambda value, divisor: with_value(value / divisor, (value / divisor).floor()),
        # At a tie the left operand gets the whole gradient, where torch.minimum would halve it.
        "minimum": lambda left, right: torch.where(left > right, right, left),
        "maximum": lambda left, right: torch.where(left < right, right, left),
        "greater": lambda left, right: spike(left - right, surrogate),
        "at_least": lambda left, right: spike(left - right, surrogate, inclusive=True),
        "where": where,
    }


def as_operand(value: object, like: Tensor) -> Tensor:
    """A number keeps at least single precision, also beside activity in half precision."""
    if isinstance(value, Tensor):
        return value
    dtype = torch.promote_types(like.dtype, torch.float32)
    return torch.tensor(value, dtype=dtype, device=like.device)


def with_value(computed: Tensor, value: Tensor) -> Tensor:
    """Exactly `value`, with the gradient of `computed`."""
    return value.detach() + (computed - computed.detach())
