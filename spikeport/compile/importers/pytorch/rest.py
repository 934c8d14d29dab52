"""Bring a copy of a module to rest, as its author does between one batch and the next."""

import inspect
import re
from contextlib import suppress
from types import FunctionType

from torch import nn

from spikeport.compile.importers.pytorch import cells

_STATE = "(states?|mem|membranes?|neurons?|voltages?|potentials?|hidden|net|v)"
_RESETS = re.compile(f"reset|(reset|init|clear|zero)_{_STATE}|{_STATE}_reset")


def bring_to_rest(module: nn.Module) -> None:
    for each in module.modules():
        if not cells.clear_state(each) and not is_torchs_own(each):
            _call_resets(each)


def _call_resets(module: nn.Module) -> None:
    """One that the forward pass calls is part of the equations, as a neuron's own reset is."""
    for name in filter(_RESETS.fullmatch, dir(type(module))):
        if name in _names_in_forward(module):
            continue
        weights = [(each, each.detach().clone()) for each in module.parameters()]
        with suppress(Exception):  # it may need arguments
            getattr(module, name)()
        for parameter, values in weights:  # some draw new weights too
            parameter.data = values


def is_torchs_own(module: nn.Module) -> bool:
    return type(module).__module__.startswith("torch.nn")


def definitions(module: nn.Module, name: str) -> list[FunctionType]:
    """A method as each of its classes has it, the nearest first."""
    methods = (vars(kind).get(name) for kind in type(module).__mro__ if kind is not nn.Module)
    return [inspect.unwrap(each) for each in methods if inspect.isfunction(each)]


def _names_in_forward(module: nn.Module) -> list[str]:
    names = ["forward"]
    for name in names:
        for method in definitions(module, name):
            names += [each for each in method.__code__.co_names if each not in names]
    return names
