"""One name for each thing that torch does, however it was spelt."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

_MOVES = """
    getitem view view_as reshape reshape_as flatten unflatten squeeze unsqueeze permute transpose
    t T mT movedim moveaxis swapaxes swapdims select narrow unbind split chunk stack cat concat
    concatenate hstack vstack slice expand expand_as broadcast_to repeat repeat_interleave tile
    flip roll index_select pad contiguous clone detach data gather
    pixel_shuffle pixel_unshuffle
"""
_CASTS = "to to_copy cpu float double half long int short char byte bool type type_as requires_grad"
_IGNORING_VALUES = """
    zeros_like ones_like empty_like full_like zero fill
    new new_zeros new_ones new_empty new_full new_tensor
"""
MOVES, CASTS, IGNORING_VALUES = (set(each.split()) for each in (_MOVES, _CASTS, _IGNORING_VALUES))
WRITES = {"setitem", "copy", "set"}
_SPELLINGS = {
    "add": "iadd radd",
    "sub": "isub subtract",
    "mul": "imul rmul multiply",
    "div": "idiv itruediv truediv true_divide divide",
    "rdiv": "rtruediv",
    "neg": "negative",
    "gt": "greater",
    "ge": "greater_equal",
    "lt": "less",
    "le": "less_equal",
    "ne": "not_equal",
    "sign": "sgn",
    "trunc": "fix",
    "floor_divide": "floordiv ifloordiv",
    "remainder": "mod imod",
    "pow": "ipow",
    "rshift": "irshift bitwise_right_shift",
    "lshift": "ilshift bitwise_left_shift",
    "clamp": "clip",
    "abs": "absolute",
    "atan": "arctan",
    "maximum": "fmax",
    "minimum": "fmin",
}
_SYNONYMS = {other: name for name, others in _SPELLINGS.items() for other in others.split()}
_OF_TRUTHS = {
    **dict.fromkeys(["and", "iand", "rand", "bitwise_and"], "logical_and"),
    **dict.fromkeys(["or", "ior", "ror", "bitwise_or", "add"], "logical_or"),
    **dict.fromkeys(["xor", "ixor", "bitwise_xor"], "logical_xor"),
    **dict.fromkeys(["invert", "bitwise_not"], "logical_not"),
}


class TorchCall(NamedTuple):
    """`args` are in the order that goes with `name`, and `given` in that of `function`."""

    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    function: Any
    given: tuple[Any, ...]

    def run(self) -> Any:
        return self.function(*self.given, **self.kwargs)

    @property
    def tensors(self) -> list[Tensor]:
        return tensors_in((*self.args, *self.kwargs.values()))


def tensors_in(value: Any) -> list[Tensor]:
    """However they are nested."""
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, dict):
        value = list(value.values())
    if not isinstance(value, list | tuple):
        return []
    return [tensor for part in value for tensor in tensors_in(part)]


def named(function: Any, args: Any, kwargs: Any) -> tuple[str, tuple[Any, ...]]:
    """The name of a call, and its arguments in the order that goes with that name."""
    name = function.__name__
    name = function.__self__.__name__ if name == "__get__" else name
    name = name.partition(".")[0].strip("_")
    name = _SYNONYMS.get(name, name)
    if name in ("rsub", "rdiv") and len(args) == 2:
        return name[1:], args[::-1]
    if name in ("max", "min") and len(args) == 2 and torch.is_tensor(args[1]):
        return f"{name}imum", args
    if name == "where" and len(args) == 3 and function is torch.Tensor.where:
        return name, (args[1], args[0], args[2])
    if name in _OF_TRUTHS and args and all(getattr(x, "dtype", 0) == torch.bool for x in args):
        return _OF_TRUTHS[name], args
    if name == "div" and kwargs.get("rounding_mode"):
        return "rounded_div", args
    return name, args
