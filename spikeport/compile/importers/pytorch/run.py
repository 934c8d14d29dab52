"""Call a user's module the way it expects, on a copy, and keep what its neurons send."""

import copy
import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from spikeport.compile.importers.circuit import blaming
from spikeport.compile.importers.pytorch import cells
from spikeport.compile.importers.pytorch.cells import Cell

Convention = Literal["batch_first", "time_first", "held_frame", "stepwise"]
CONVENTIONS: dict[Convention, str] = {
    "batch_first": "(samples, steps, ...)",
    "time_first": "(steps, samples, ...)",
    "held_frame": "one frame that it holds over its own steps",
    "stepwise": "one step a call",
}


class WrongConvention(Exception):
    """The module does not take its input this way."""


class _CopyingState(TorchFunctionMode):
    """After training, hidden state has a history of gradients, which deepcopy refuses."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function.__name__ == "__deepcopy__" and not args[0].is_leaf:
            return args[0].detach().clone()
        return function(*args, **(kwargs or {}))


def copy_of(original: nn.Module) -> nn.Module:
    """Neurons are copied attribute by attribute: Sinabs' own copy fails on recurrent ones."""
    neurons = list(filter(cells.is_neuron, original.modules()))
    memo: dict[int, Any] = {id(each): object.__new__(type(each)) for each in neurons}
    with _CopyingState():
        for each in neurons:
            vars(memo[id(each)]).update(copy.deepcopy(vars(each), memo))
        return copy.deepcopy(original, memo)


@dataclass(frozen=True)
class Subject:
    """A copy of the module, at rest, in evaluation mode and on the CPU."""

    module: nn.Module
    names: dict[nn.Module, str]
    cells: dict[nn.Module, Cell]

    @classmethod
    def of(cls, original: nn.Module) -> "Subject":
        module = copy_of(original).cpu().eval()
        names = {each: name or type(each).__name__ for name, each in module.named_modules()}
        described = {}
        for each in filter(cells.is_neuron, names):
            cells.clear_state(each)
            with blaming(names[each]):
                described[each] = cells.describe(each)
        return cls(module, names, described)

    def call(self, inputs: Tensor, convention: Convention) -> list[Tensor]:
        """Run `inputs`, shaped (samples, steps, ...), and give the tensors that come back."""
        if convention == "batch_first":
            result = self.module(inputs)
        elif convention == "time_first":
            result = self.module(inputs.transpose(0, 1).contiguous())
        elif convention == "held_frame":
            result = self.module(inputs[:, 0].contiguous())
        else:
            takes = len(inspect.signature(self.module.forward).parameters) - 1
            state: tuple[Any, ...] = ()
            for frame in inputs.unbind(1):
                result = self.module(frame.contiguous(), *state)
                if isinstance(result, tuple) and 0 < takes == len(result) - 1:
                    state = result[1:]
        return tensors_in(result)

    @contextmanager
    def hooked(
        self,
        before: Callable[[nn.Module], None],
        after: Callable[[nn.Module, Any, list[Tensor]], None],
    ) -> Iterator[None]:
        """`after` gets a module, its first argument, and its results."""

        def pass_on(module: nn.Module, args: Any, kwargs: Any, result: Any) -> None:
            after(module, next(iter([*args, *kwargs.values()]), None), tensors_in(result))

        handles = []
        for each in self.names:
            if not isinstance(each, torch.jit.ScriptModule):
                handles.append(each.register_forward_pre_hook(lambda module, _: before(module)))
                handles.append(each.register_forward_hook(pass_on, with_kwargs=True))
        try:
            yield
        finally:
            for handle in handles:
                handle.remove()


def tensors_in(result: Any) -> list[Tensor]:
    return [each for each in tree_leaves(result) if torch.is_tensor(each)]


def layer_name(module_name: str, use: int, uses: int) -> str:
    """A module that is called several times in a step is several layers."""
    return module_name if uses == 1 else f"{module_name}[{use}]"


def by_sample_and_step(tensor: Tensor, cell: Cell, samples: int) -> Tensor:
    """One call's tensor as (samples, steps, ...)."""
    if cell.layout == "step":
        arranged = tensor.unsqueeze(1)
    elif cell.layout == "batch_times_time":
        arranged = tensor.unflatten(0, cell.built_in_batch or (samples, -1))
    else:
        arranged = tensor.transpose(0, 1) if cell.layout == "time_first" else tensor
    if len(arranged) != samples:
        raise WrongConvention(f"neurons got {len(arranged)} samples, not {samples}")
    return arranged


@dataclass(frozen=True)
class Activity:
    """By layer, shaped (samples, steps, neurons): first results, and voltages where returned."""

    steps: int
    uses: dict[str, int]
    outputs: dict[str, np.ndarray]
    voltages: dict[str, np.ndarray]


def observe(original: nn.Module, inputs: Tensor, convention: Convention) -> Activity:
    subject = Subject.of(original)
    calls: dict[nn.Module, list[list[Tensor]]] = defaultdict(list)

    def keep(module: nn.Module, given: Any, results: list[Tensor]) -> None:
        if cell := subject.cells.get(module):
            wanted = (
                [0]
                if cell.voltage_output is None or len(results) == 1
                else [0, cell.voltage_output]
            )
            arranged = (by_sample_and_step(results[at], cell, len(inputs)) for at in wanted)
            calls[module].append([each.reshape(*each.shape[:2], -1).clone() for each in arranged])

    try:
        with subject.hooked(lambda module: None, keep):
            subject.call(inputs.clone(), convention)
    except Exception as error:
        raise WrongConvention(f"{type(error).__name__}: {error}".splitlines()[0]) from error

    totals = {module: sum(call[0].shape[1] for call in made) for module, made in calls.items()}
    steps = min(totals.values(), default=0) if convention == "held_frame" else inputs.shape[1]
    if steps < 2 or not totals or any(total % steps for total in totals.values()):
        raise WrongConvention(f"its neurons ran for {min(totals.values(), default=0)} step(s)")
    activity = Activity(steps, {}, {}, {})
    for module, made in calls.items():
        name = subject.names[module]
        uses = activity.uses[name] = totals[module] // steps
        for use in range(uses):
            parts = zip(*made[use::uses], strict=True)
            for table, part in zip((activity.outputs, activity.voltages), parts, strict=False):
                if len({each.shape for each in part}) > 1:
                    raise WrongConvention(f"{name} got inputs of changing shape")
                table[layer_name(name, use, uses)] = torch.cat(part, 1).float().numpy()
    return activity
