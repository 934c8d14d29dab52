"""State that the last batch left in a module's attributes, where no method is there to clear it."""

import ast
import inspect
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from torch import nn

from spikeport.compile.importers.pytorch import cells
from spikeport.compile.importers.pytorch.names import tensors_in
from spikeport.compile.importers.pytorch.rest import definitions, is_torchs_own, names_used
from spikeport.compile.importers.pytorch.run import CONVENTIONS, Subject, as_input, copy_of
from spikeport.compile.importers.pytorch.survey import Survey

Attribute = tuple[str, str]  # a module's name, and that of its attribute
_EVERY_MODULES = set(vars(nn.Module()))


def without_leftovers(module: nn.Module, example: np.ndarray) -> nn.Module:
    """A copy in which such attributes hold what `__init__` gave them; or itself, if it has none."""
    at_first = dict(_suspects(module))
    if not at_first:
        return module
    # Only a run can tell state from what was learnt or set, and must stay.
    cleared, is_state = _with_values(module, at_first), set()
    for convention in CONVENTIONS:
        subject, inputs = Subject.of(cleared), as_input(module, example)
        survey = Survey(inputs)
        with suppress(Exception), survey.watching():
            subject.call(inputs, convention)
        for owner, name in at_first:
            held = tensors_in(getattr(subject.module.get_submodule(owner), name, None))
            if any(survey.writer(each) is not None for each in held):
                is_state.add((owner, name))
        if is_state == at_first.keys():
            break
    return _with_values(module, {each: at_first[each] for each in is_state})


def _with_values(original: nn.Module, values: dict[Attribute, Any]) -> nn.Module:
    module = copy_of(original)
    for (owner, name), value in values.items():
        setattr(module.get_submodule(owner), name, value)
    return module


def _suspects(root: nn.Module) -> Iterator[tuple[Attribute, Any]]:
    """Attributes that look like a batch, with their first values."""
    for owner, module in root.named_modules():
        is_known = is_torchs_own(module) or cells.is_neuron(module)
        held = {} if is_known else vars(module) | module._buffers
        batches = {
            name
            for name, value in held.items()
            if name not in _EVERY_MODULES and any(each.ndim > 1 for each in tensors_in(value))
        }
        if not batches:
            continue
        building = (
            x for name in names_used(module, "__init__") for x in definitions(module, name)[::-1]
        )
        for method in building:
            for name, expression in _assignments(method):
                if name in batches and _is_plain(expression):
                    # An argument is as a rule kept under its own name.
                    known = method.__globals__ | vars(module) | {_self(method): module}
                    with suppress(Exception):
                        yield (owner, name), eval(ast.unparse(expression), known)


def _self(method: Any) -> str:
    return str(method.__code__.co_varnames[0])


def _is_plain(expression: ast.expr) -> bool:
    """Whether it calls nothing but what makes a constant tensor, so that it may run again."""
    calls = (ast.unparse(each.func) for each in ast.walk(expression) if isinstance(each, ast.Call))
    makers = "zeros", "ones", "full", "empty", "tensor", "Tensor", "float", "range", "len"
    return all(each.rpartition(".")[2] in makers for each in calls)


def _assignments(method: Any) -> Iterator[tuple[str, ast.expr]]:
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(method)))
    except (OSError, SyntaxError):
        return
    for node in ast.walk(tree):
        match node:
            case ast.Assign(targets, value):
                for target in targets:
                    yield from _pairs(target, value)
            case ast.AnnAssign(target, value=ast.expr() as value):
                yield from _pairs(target, value)
            case ast.Call(
                ast.Attribute(attr="register_buffer"), [ast.Constant(str(name)), value, *_]
            ):
                yield name, value


def _pairs(target: ast.expr, value: ast.expr) -> Iterator[tuple[str, ast.expr]]:
    if isinstance(target, ast.Attribute):
        yield target.attr, value
    elif isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
        for pair in zip(target.elts, value.elts, strict=False):
            yield from _pairs(*pair)
