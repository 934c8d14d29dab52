"""Bring a copy of a module to rest, as its author does between one batch and the next."""

import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from types import FunctionType
from typing import Any

from torch import nn

from spikeport.compile.importers.pytorch import cells

_STATE = "(states?|mem|membranes?|neurons?|voltages?|potentials?|hidden|net|v)"
_RESETS = re.compile(f"reset|(reset|init|clear|zero)_{_STATE}|{_STATE}_reset")
_STARTS = re.compile(f"(get_)?(init|initial|zero)_{_STATE}")


def bring_to_rest(module: nn.Module) -> None:
    for each in module.modules():
        if not cells.clear_state(each) and not is_torchs_own(each):
            _call_resets(each)


def first_state(module: nn.Module, samples: int) -> tuple[Any, ...]:
    """The further arguments that a step needs: from a method such as `init_state`, or None."""
    needed = [] if is_torchs_own(module) else _required(module.forward)[1:]
    for name in filter(_STARTS.fullmatch, dir(type(module))) if needed else ():
        method = getattr(module, name)
        state = method(*[samples][: len(_required(method))])
        return (state,) if len(needed) == 1 else tuple(state)
    return (None,) * len(needed)


def _required(method: Callable[..., Any]) -> list[str]:
    given = inspect.signature(method).parameters.values()
    return [x.name for x in given if x.default is x.empty and x.kind is x.POSITIONAL_OR_KEYWORD]


def _call_resets(module: nn.Module) -> None:
    """One that the forward pass calls is part of the equations, as a neuron's own reset is."""
    for name in filter(_RESETS.fullmatch, dir(type(module))):
        if name in names_used(module, "forward"):
            continue
        weights = [(each, each.detach().clone()) for each in module.parameters()]
        with suppress(Exception):  # it may need arguments
            getattr(module, name)()
        for parameter, values in weights:  # some draw new weights too
            parameter.data = values


def is_torchs_own(module: nn.Module) -> bool:
    return type(module).__module__.startswith(("torch.nn", "torch.jit"))


def definitions(module: nn.Module, name: str) -> list[FunctionType]:
    """A method as each of its classes has it, the nearest first."""
    methods = (vars(kind).get(name) for kind in type(module).__mro__ if kind is not nn.Module)
    return [inspect.unwrap(each) for each in methods if inspect.isfunction(each)]


def names_used(module: nn.Module, method: str) -> list[str]:
    """By a method, and by those of the module's that it calls."""
    names = [method]
    for name in names:
        for known in definitions(module, name):
            names += [each for each in known.__code__.co_names if each not in names]
    return names
