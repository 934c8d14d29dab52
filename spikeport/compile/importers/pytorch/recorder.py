"""Put each torch call on the tape. One that is not understood spoils what it makes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

from spikeport.compile.importers.pytorch.escapes import ESCAPES, Escape, calling_line
from spikeport.compile.importers.pytorch.operations import Operations
from spikeport.compile.importers.pytorch.tape import Call, Tape, refusal
from spikeport.support.errors import ModelError

_MOVES = [
    "getitem",
    "view",
    "view_as",
    "reshape",
    "reshape_as",
    "flatten",
    "unflatten",
    "squeeze",
    "unsqueeze",
    "permute",
    "transpose",
    "t",
    "T",
    "mT",
    "movedim",
    "moveaxis",
    "swapaxes",
    "swapdims",
    "select",
    "narrow",
    "unbind",
    "split",
    "chunk",
    "stack",
    "cat",
    "concat",
    "concatenate",
    "expand",
    "expand_as",
    "repeat",
    "repeat_interleave",
    "tile",
    "flip",
    "roll",
    "index_select",
    "pad",
    "contiguous",
    "clone",
    "detach",
    "data",
    "pixel_shuffle",
    "pixel_unshuffle",
]
_CASTS = ["to", "cpu", "float", "double", "long", "int", "type", "type_as", "bool", "requires_grad"]
_IGNORE_VALUES = [
    "zeros_like",
    "ones_like",
    "empty_like",
    "full_like",
    "new_zeros",
    "new_ones",
    "new_empty",
    "new_full",
]
_SYNONYMS = {
    **dict.fromkeys(["iadd", "radd"], "add"),
    **dict.fromkeys(["isub", "subtract"], "sub"),
    **dict.fromkeys(["imul", "rmul", "multiply"], "mul"),
    **dict.fromkeys(["idiv", "itruediv", "truediv", "true_divide", "divide"], "div"),
}


class Recorder(TorchFunctionMode):
    """Records the torch calls made inside it. `place` names the module that is running.

    `escapes` are where values leave torch for Python. `overshoots` says that a slice of time asked
    for more steps than there were, and so would cut a longer run.
    """

    def __init__(self, tape: Tape, operations: Operations, graded_input: bool) -> None:
        super().__init__()
        self.tape, self.operations, self.graded_input = tape, operations, graded_input
        self.escapes: set[Escape] = set()
        self.overshoots = False
        self.place = ["the module"]
        self.pauses = 0

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.pauses += 1
        try:
            yield
        finally:
            self.pauses -= 1

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if self.pauses:
            return function(*args, **kwargs)
        name = function.__name__
        bounds = _slice_bounds(args[1]) if name in ("__getitem__", "__setitem__") else []
        tracked = self.tape.follows(args, kwargs, bounds)
        if not tracked:
            return function(*args, **kwargs)
        if name in ESCAPES:
            self.escapes.add(Escape(name, *calling_line()))
            return function(*args, **kwargs)
        name = (function.__self__.__name__ if name == "__get__" else name).strip("_")
        name = _SYNONYMS.get(name, name)
        if name in _IGNORE_VALUES:
            return function(*args, **kwargs)
        if name in ("getitem", "setitem", "index_select", "narrow", "masked_fill") and (
            self.tape.follows(args[1:2] if name == "setitem" else args[1:], kwargs, bounds)
        ):
            result = function(*args, **kwargs)
            chosen = args[0] if name == "setitem" else result
            self._spoil("it indexes by values that depend on the input.", tracked, chosen)
            return result
        if name in ("setitem", "copy"):
            return self._assign(function, args)

        call, problem = None, f"`{name}` is not something that a synapse can do."
        try:
            call = self.operations.plan(name, function, args, kwargs)
        except ModelError as error:
            problem = str(error)
        result = function(*args, **kwargs)
        if call is not None:
            call.where = self.place[-1]
            self._record(call, problem, tracked, result)
        elif name in _CASTS or "dropout" in name:
            self._cast(name, args[0], result)
        elif not self._move(name, function, args, kwargs, result):
            self._spoil(problem, tracked, result)
        return result

    def _record(self, call: Call, problem: str, tracked: list[Tensor], result: Any) -> None:
        if isinstance(result, tuple):  # `max` gives values and indices, and the call is one of them
            wanted = call.stage is not None and call.stage.kind == "argmax"
            self._spoil(problem, tracked, result[not wanted])
            result = result[wanted]
        self.tape.add(call, result)

    def _spoil(self, problem: str, tracked: list[Tensor], result: Any) -> None:
        if tensors := [each for each in tree_leaves(result) if torch.is_tensor(each)]:
            operands = [self.tape.whole(each) for each in tracked if each.numel()]
            for tensor in tensors:
                self.tape.add(Call(refusal(problem), operands, where=self.place[-1]), tensor)

    def _assign(self, function: Callable[..., Any], args: Any) -> Any:
        target, *index, value = args
        self.tape.shadows[target] = self.tape.shadow(target)
        function(
            self.tape.shadows[target],
            *index,
            self.tape.shadow(value) if torch.is_tensor(value) else 0,
        )
        return function(*args)

    def _cast(self, name: str, given: Tensor, result: Any) -> None:
        if given not in self.tape.shadows or result is given or not torch.is_tensor(result):
            return
        if torch.equal(result.double(), given.double()) and self._loses_nothing(given, result):
            self.tape.shadows[result] = self.tape.shadows[given].clone()
        else:
            self._spoil(f"its `{name}` changes values, which a synapse cannot do.", [given], result)

    def _loses_nothing(self, given: Tensor, result: Tensor) -> bool:
        """On any input: the example's values may be whole by chance."""
        if result.is_floating_point() or not given.is_floating_point():
            return True
        calls, port = self.tape.whole(given).calls, self.tape.calls[0]
        if port in calls and (self.graded_input or result.dtype == torch.bool):
            return False
        return not any(call.operands for call in calls)

    def _move(
        self, name: str, function: Callable[..., Any], args: Any, kwargs: Any, result: Any
    ) -> bool:
        """Carry shadows through a call that only moves values."""
        if name == "masked_fill" and len(args) == 3:
            moved = function(self.tape.shadow(args[0]), args[1], 0)
        elif name == "where" and len(args) == 3 and args[0] not in self.tape.shadows:
            choices = (self.tape.shadow(torch.as_tensor(each)) for each in args[1:])
            moved = function(args[0], *choices)
        elif name in _MOVES and args:
            data, *options = args
            if name == "pad":
                options, kwargs = options[:2], kwargs | {"value": None}
            if name == "getitem":
                self.overshoots |= self._overshoots(data, options[0])
            moved = function(tree_map(self.tape.shadow, data), *options, **kwargs)
        else:
            return False
        for tensor, shadow in zip(tree_leaves(result), tree_leaves(moved), strict=True):
            self.tape.shadows[tensor] = shadow
        return True

    def _overshoots(self, data: Tensor, index: object) -> bool:
        parts = [each for each in _parts(index) if each is not None]
        first_axis = 0
        for place, part in enumerate(parts):
            if part is Ellipsis:
                first_axis = data.ndim - len(parts)
            axis = first_axis + place
            if any(abs(bound) > data.shape[axis] for bound in _slice_bounds(part)) and (
                axis in self.tape.rows(self.tape.shadow(data)).time_axes
            ):
                return True
        return False


def _parts(index: object) -> tuple[object, ...]:
    return index if isinstance(index, tuple) else (index,)


def _slice_bounds(index: object) -> list[int]:
    slices = (each for each in _parts(index) if isinstance(each, slice))
    return [end for each in slices for end in (each.start, each.stop) if end is not None]
