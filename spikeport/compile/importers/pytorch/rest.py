"""Bring a copy of a module to rest, as its author does between one batch and the next."""

import dis
import inspect
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from types import CodeType

import torch
from torch import nn

from spikeport.compile.importers.pytorch import cells
from spikeport.compile.importers.pytorch.names import tensors_in

_STATE = "(states?|mem|membranes?|neurons?|voltages?|potentials?|hidden|net|v)"
_RESETS = re.compile(f"reset|(reset|init|clear|zero)_{_STATE}|{_STATE}_reset")


def bring_to_rest(module: nn.Module) -> None:
    for each in module.modules():
        if not cells.clear_state(each) and not type(each).__module__.startswith("torch.nn"):
            _forget_attributes(each)
            _call_resets(each)


def _call_resets(module: nn.Module) -> None:
    """One that the forward pass calls is part of the equations, as a neuron's own reset is."""
    in_forward = {name for code in _reached_from(module, "forward") for name in code.co_names}
    for name in filter(_RESETS.fullmatch, dir(type(module))):
        if name in in_forward:
            continue
        weights = [(each, each.detach().clone()) for each in module.parameters()]
        with suppress(Exception):  # it may need arguments
            getattr(module, name)()
        for parameter, values in weights:  # some draw new weights too
            parameter.data = values


def _forget_attributes(module: nn.Module) -> None:
    """A batch that the forward pass left in an attribute gives way to what `__init__` put there."""
    assigned = {name for code in _reached_from(module, "forward") for name, _ in _assignments(code)}
    for code in reversed(list(_definitions(module, "__init__"))):
        for name, constants in _assignments(code):
            left = tensors_in(vars(module).get(name, module._buffers.get(name)))
            if constants and name in assigned and any(each.ndim > 1 for each in left):
                is_buffer = name in module._buffers and constants[0] is not None
                setattr(module, name, torch.tensor(constants[0]) if is_buffer else constants[0])


def _definitions(module: nn.Module, name: str) -> Iterator[CodeType]:
    for kind in type(module).__mro__:
        if kind is not nn.Module and inspect.isfunction(method := vars(kind).get(name)):
            yield inspect.unwrap(method).__code__


def _reached_from(module: nn.Module, method: str) -> list[CodeType]:
    found = list(_definitions(module, method))
    for code in found:
        found += [x for name in code.co_names for x in _definitions(module, name) if x not in found]
    return found


def _assignments(code: CodeType) -> Iterator[tuple[str, list[object]]]:
    """The attributes that it sets, each with its value if that is None or a plain number."""
    constants: list[object] = []
    for before, instruction in pairwise(dis.get_instructions(code)):
        if before.opname in ("LOAD_CONST", "LOAD_SMALL_INT"):
            is_plain = isinstance(before.argval, int | float | None)
            constants = [before.argval] if is_plain else []
        elif before.opname not in ("COPY", "STORE_ATTR") and instruction.opname != "STORE_ATTR":
            constants = []
        if instruction.opname == "STORE_ATTR":
            yield instruction.argval, constants
