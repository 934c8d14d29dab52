"""Call a user's module the way it expects, on a copy."""

import copy
import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, is_dataclass
from types import SimpleNamespace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from spikeport.compile.importers.circuit import blaming
from spikeport.compile.importers.pytorch import cells
from spikeport.compile.importers.pytorch.cells import Cell
from spikeport.compile.importers.pytorch.names import tensors_in
from spikeport.compile.importers.pytorch.rest import bring_to_rest, first_state
from spikeport.compile.importers.pytorch.subclasses import (
    has_own_forward,
    watching_parent,
)

Convention = Literal["batch_first", "time_first", "held_frame", "stepwise"]
Path = tuple[int | str, ...]
CONVENTIONS: dict[Convention, str] = {
    "batch_first": "(samples, steps, ...)",
    "time_first": "(steps, samples, ...)",
    "held_frame": "one frame that it holds over its own steps",
    "stepwise": "one step a call",
}


class WrongConvention(Exception):
    """The module does not take its input this way."""


class OtherLength(WrongConvention):
    """The module ran, but its neurons did not take one step for each frame."""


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
        bring_to_rest(module)
        for each in filter(cells.is_neuron, names):
            with blaming(names[each]):
                if cell := cells.describe(each):
                    described[each] = cell
        return cls(module, names, described)

    @property
    def states_taken(self) -> int:
        """How many arguments its forward has after the input."""
        if schema := getattr(self.module.forward, "schema", None):  # TorchScript has no signature
            return len(schema.arguments) - 2
        return len(inspect.signature(self.module.forward).parameters) - 1

    def call(self, inputs: Tensor, convention: Convention) -> list[Any]:
        """Run `inputs`, shaped (samples, steps, ...). Gives what `returned_tensors` takes."""
        if convention == "batch_first":
            return [self.module(inputs)]
        if convention == "time_first":
            return [self.module(inputs.transpose(0, 1).contiguous())]
        if convention == "held_frame":
            return [self.module(inputs[:, 0].contiguous())]
        state = first_state(self.module, len(inputs))
        results = []
        for frame in inputs.unbind(1):
            result = self.module(frame.contiguous(), *state)
            results.append(_by_path(result))  # at once: the next call may reuse a list of states
            if isinstance(result, tuple | list) and 0 < self.states_taken == len(result) - 1:
                state = tuple(result[1:])
        return results

    @contextmanager
    def naming(self, running: list[str]) -> Iterator[None]:
        """Keep the names of the modules that are running in a list, the innermost last."""

        def enter(module: nn.Module, args: object) -> None:
            running.append(self.names[module])

        def leave(module: nn.Module, args: object, result: object) -> None:
            running.pop()

        with ExitStack() as hooks:
            for each in self.names:
                if not isinstance(each, torch.jit.ScriptModule):
                    hooks.enter_context(each.register_forward_pre_hook(enter, prepend=True))
                    hooks.enter_context(each.register_forward_hook(leave))
            yield


@contextmanager
def hooked(
    modules: Iterable[nn.Module],
    after: Callable[[nn.Module, list[Tensor], Any], None],
    before: Callable[[nn.Module, list[Tensor]], None] = lambda module, given: None,
) -> Iterator[None]:
    """Watch neurons. Both functions get the tensors given to them, and `after` also their result.

    The user's own hooks, and a forward that wraps a known neuron's, lie outside the two.
    """

    def enter(module: nn.Module, args: Any, kwargs: Any) -> None:
        before(module, tensors_in((args, kwargs)))

    def leave(module: nn.Module, args: Any, kwargs: Any, result: Any) -> None:
        after(module, tensors_in((args, kwargs)), result)

    with ExitStack() as hooks:
        for each in modules:
            if (known := cells.known_class(each)) and has_own_forward(each, known):
                must_call = not cells.can_be_traced(each)
                hooks.enter_context(watching_parent(each, known, enter, leave, must_call))
            else:
                hooks.enter_context(each.register_forward_pre_hook(enter, with_kwargs=True))
                hooks.enter_context(
                    each.register_forward_hook(leave, with_kwargs=True, prepend=True)
                )
        yield


def as_input(module: nn.Module, batch: np.ndarray) -> Tensor:
    if takes_indices(module):
        return torch.from_numpy(batch.astype(np.int64))
    dtype = next((each.dtype for each in module.parameters()), torch.float32)
    return torch.from_numpy(batch.astype(np.float64)).to(dtype)


def takes_indices(module: nn.Module) -> bool:
    return any(isinstance(each, nn.Embedding) for each in module.modules())


def returned_tensors(results: list[Any], steps: int) -> dict[Path, Tensor]:
    """By their place in the result. Those of successive steps are stacked, with time first."""
    if len(results) == 1:
        return _by_path(results[0], steps)
    sequences = {path: [each.get(path) for each in results] for path in results[-1]}
    return {path: torch.stack(each) for path, each in sequences.items() if _alike(each)}


def _by_path(result: Any, steps: int | None = None) -> dict[Path, Tensor]:
    if isinstance(result, list) and len(result) == steps and _alike(result):
        result = torch.stack(result)
    if isinstance(result, Tensor):
        return {(): result}
    if is_dataclass(result) or isinstance(result, SimpleNamespace):
        result = vars(result)
    if isinstance(result, list | tuple):
        result = dict(enumerate(result))
    parts = result.items() if isinstance(result, dict) else ()
    return {
        (key, *path): tensor
        for key, part in parts
        for path, tensor in _by_path(part, steps).items()
    }


def _alike(values: list[Any]) -> bool:
    return all(map(torch.is_tensor, values)) and len({each.shape for each in values}) == 1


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
