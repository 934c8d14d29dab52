"""What torch functions mean for the tape. Any other function spoils what it makes."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

from spikeport.compile.importers.circuit import Signal
from spikeport.compile.importers.pytorch.tape import Node, Operand, Rows, Tape
from spikeport.graph import Convolution, linear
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
_CASTS = ["to", "cpu", "float", "double", "long", "int", "type", "type_as", "requires_grad"]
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
_FINISHING = ("softmax", "log_softmax", "argmax", "max", "amax")
_IN_PLACE = {"iadd": "add", "isub": "sub", "imul": "mul", "idiv": "div", "itruediv": "div"}
_SYNONYMS = _IN_PLACE | {"radd": "add", "rmul": "mul", "truediv": "div", "true_divide": "div"}

Build = Callable[[], Signal]


def as_numpy(value: Any) -> np.ndarray:
    return (
        torch.as_tensor(value).detach().double().numpy().copy()
        if torch.is_tensor(value)
        else np.asarray(value, np.float64)
    )


@dataclass
class Step:
    """How to record a call. It is planned before the call, which may overwrite its operands."""

    build: Build
    operands: list[Operand]
    rows: Rows
    over_time: int = 0


class Recorder(TorchFunctionMode):
    """Records the torch calls made inside it. `place` names the module that is running.

    `any_of` gives the signal of a max pooling. `lookups` collects, for each input channel that is
    an index into an embedding, the size of the table.
    """

    def __init__(
        self, tape: Tape, any_of: Callable[[Signal, Convolution, tuple[int, ...]], Signal]
    ) -> None:
        super().__init__()
        self.tape, self.any_of = tape, any_of
        self.lookups: dict[int, int] = {}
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
        tensors = [each for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)]
        tracked = [each for each in tensors if each in self.tape.shadows]
        if self.pauses or not tracked:
            return function(*args, **kwargs)
        name = function.__name__
        name = (function.__self__.__name__ if name == "__get__" else name).strip("_")
        name = _SYNONYMS.get(name, name)
        if name in _IGNORE_VALUES:
            return function(*args, **kwargs)
        if name in ("setitem", "copy"):
            return self._assign(function, args)

        step, problem = None, f"`{name}` is not something that a synapse can do."
        try:
            step = self._plan(name, args, kwargs)
        except ModelError as error:
            problem = str(error)
        result = function(*args, **kwargs)
        if step is not None:
            node = Node(self.place[-1], step.build, step.operands, over_time=step.over_time)
            self.tape.add(node, result, step.rows)
        elif not self._follow(name, function, args, kwargs, result):
            self._spoil(name, problem, tracked, result)
        return result

    def _spoil(self, name: str, problem: str, tracked: list[Tensor], result: Any) -> None:
        operands = [self.tape.whole(each) for each in tracked if each.numel()]

        def refuse() -> Signal:
            for operand in operands:
                operand.signal()  # an earlier cause comes first
            raise ModelError(problem)

        for tensor in filter(torch.is_tensor, tree_leaves(result)):
            finishing = name if name in _FINISHING and len(operands) == 1 else None
            self.tape.add(Node(self.place[-1], refuse, operands, finishing=finishing), tensor, None)

    def _assign(self, function: Any, args: Any) -> Any:
        target, *index, value = args
        self.tape.shadows[target] = self.tape.shadow(target)
        function(
            self.tape.shadows[target],
            *index,
            self.tape.shadow(value) if torch.is_tensor(value) else 0,
        )
        return function(*args)

    def _follow(self, name: str, function: Any, args: Any, kwargs: Any, result: Any) -> bool:
        """Carry shadows through a call that only moves values."""
        shadows = self.tape.shadows
        if name in _CASTS or "dropout" in name:
            same = torch.is_tensor(result) and torch.equal(result.double(), args[0].double())
            if same and args[0] in shadows and result is not args[0]:
                shadows[result] = shadows[args[0]].clone()
            return same
        if name not in _MOVES or not args:
            return False
        data, *options = args
        if name in ("getitem", "index_select") and any(
            torch.is_tensor(each) and each in shadows for each in tree_leaves(options)
        ):
            return False
        if name == "pad":
            options, kwargs = options[:2], kwargs | {"value": None}
        moved = function(tree_map(self.tape.shadow, data), *options, **kwargs)
        for tensor, shadow in zip(tree_leaves(result), tree_leaves(moved), strict=True):
            shadows[tensor] = shadow
        return True

    def _plan(self, name: str, args: Any, kwargs: Any) -> Step | None:
        if name in ("add", "sub", "rsub", "mul", "div", "neg"):
            return self._elementwise(name, *args, **kwargs)
        if name in ("sum", "mean"):
            return self._reduce(name, *args, **kwargs)
        kind, dimensions = (name[:-2], int(name[-2])) if name[-2:] in ("1d", "2d") else (name, 0)
        if kind not in _MAPS or not args:
            return None
        values, *options = args
        if kind == "embedding":
            return self._embedding(values, as_numpy(options[0]))
        if any(
            torch.is_tensor(each) and each in self.tape.shadows
            for each in tree_leaves((options, kwargs))
        ):
            raise ModelError(f"its `{name}` has weights that depend on the input.")
        rows = self.tape.rows(self.tape.shadow(values))
        if kind == "batch_norm":
            return self._batch_norm(values, rows, *options, **kwargs)
        trailing = dimensions + 1
        if rows.axes and rows.axes[-1] >= values.ndim - trailing:
            raise ModelError(f"its `{name}` works across steps or samples.")
        operand = self.tape.operand(values, rows)

        def build() -> Signal:
            signal = operand.signal()
            if dimensions:
                signal = signal.reshaped(signal.shape[-trailing:])
            if kind == "max_pool":
                return self.any_of(signal, *_max_pool_windows(signal, *options, **kwargs))
            return _MAPS[kind](signal, *options, **kwargs)

        return Step(build, [operand], rows)

    def _elementwise(
        self, name: str, first: Any = None, other: Any = -1, alpha: float = 1, **options: Any
    ) -> Step | None:
        if first is None or any(options.values()):
            return None
        pair = [
            torch.as_tensor(each, dtype=getattr(each, "dtype", torch.float64))
            for each in (first, other)
        ]
        shape = torch.broadcast_shapes(*(each.shape for each in pair))
        rows = self.tape.rows(*(self.tape.shadow(each).expand(shape) for each in pair))
        left, right = operands = [self.tape.operand(each, rows, shape) for each in pair]
        if name in ("mul", "div", "neg"):
            if right.nodes and (left.nodes or name == "div"):
                raise ModelError("it multiplies or divides two values that depend on the input.")
            varying, fixed = (right, left) if right.nodes else (left, right)
            gain = 1 / fixed.values if name == "div" else fixed.values
            return Step(lambda: varying.signal().scaled(gain), operands, rows)

        newer, older = sorted(operands, key=lambda operand: operand.age)
        steps = self.tape.steps
        if name == "add" and older.age == 1 and older.span == steps - 1:
            # The last turn of `total += x`.
            return Step(lambda: newer.signal().scaled(steps), [newer], rows, over_time=steps)
        signs = {"add": (1, alpha), "sub": (1, -alpha), "rsub": (-alpha, 1)}[name]
        return Step(
            lambda: left.signal().scaled(signs[0]) + right.signal().scaled(signs[1]), operands, rows
        )

    def _reduce(
        self, name: str, values: Tensor, dim: Any = None, keepdim: bool = False, **options: Any
    ) -> Step | None:
        dim = options.get("axis", dim)
        if dim is None:
            return None
        axes = tuple(int(axis) % values.ndim for axis in np.atleast_1d(dim))
        rows = self.tape.rows(self.tape.shadow(values))
        operand = self.tape.operand(values, rows)
        across_rows = [axis for axis in axes if axis in rows.axes]
        if [values.shape[axis] for axis in across_rows] not in ([], [self.tape.steps]):
            raise ModelError(f"its `{name}` works across samples, or some of the steps.")
        features = [axis for axis in range(values.ndim) if axis not in rows.axes]
        summed = [values.shape[axis] if axis in axes else 1 for axis in features]
        kept = [1 if axis in axes else values.shape[axis] for axis in features]
        shares = 1 if name == "mean" else self.tape.steps ** len(across_rows)
        gain = 1 / math.prod(summed) if name == "mean" else shares

        def build() -> Signal:
            places = np.arange(math.prod(kept)).reshape(kept)
            targets = np.broadcast_to(places, operand.shadow.shape).ravel()
            return (
                operand.signal().routed(np.arange(targets.size), targets, tuple(kept)).scaled(gain)
            )

        remaining = [axis for axis in range(values.ndim) if keepdim or axis not in axes]
        row_axes = tuple(remaining.index(axis) for axis in rows.axes if axis not in axes)
        result_rows = Rows.along(row_axes, rows.stamps.amax(axes, keepdim=keepdim))
        return Step(build, [operand], result_rows, over_time=shares if across_rows else 0)

    def _batch_norm(
        self,
        values: Tensor,
        rows: Rows,
        running_mean: Any,
        running_var: Any,
        weight: Any = None,
        bias: Any = None,
        training: bool = False,
        momentum: float = 0.1,
        eps: float = 1e-5,
    ) -> Step:
        if training or 1 in rows.axes:
            raise ModelError("it normalizes by the batch or by step. Use running statistics.")
        gain = (1 if weight is None else as_numpy(weight)) / np.sqrt(as_numpy(running_var) + eps)
        offset = (0 if bias is None else as_numpy(bias)) - as_numpy(running_mean) * gain
        channels = (-1, *(1 for axis in range(2, values.ndim) if axis not in rows.axes))
        operand = self.tape.operand(values, rows)
        return Step(
            lambda: (
                operand.signal().scaled(gain.reshape(channels)).shifted(offset.reshape(channels))
            ),
            [operand],
            rows,
        )

    def _embedding(self, indices: Tensor, table: np.ndarray) -> Step:
        rows = self.tape.rows(self.tape.shadow(indices))
        operand = self.tape.operand(indices, rows)
        port = self.tape.nodes[0]
        channels = operand.features.tolist()
        sizes = {self.lookups.setdefault(channel, len(table)) for channel in channels}
        if operand.nodes != [port] or sizes != {len(table)}:
            raise ModelError("an embedding must take its indices straight from the input.")

        def build() -> Signal:
            starts = np.cumsum([0, *(self.lookups[each] for each in sorted(self.lookups))])
            one_hot = Signal.of(port.where, (int(starts[-1]),), operand.age)
            chosen = np.add.outer(starts[channels], np.arange(len(table))).ravel()
            shape = (*operand.shadow.shape, len(table))
            return one_hot.routed(chosen, np.arange(chosen.size), shape).through_matrix(table.T)

        return Step(build, [operand], Rows.along(rows.axes, rows.stamps[..., None]))


def _linear(signal: Signal, weight: Tensor, bias: Tensor | None = None) -> Signal:
    return signal.through_matrix(as_numpy(weight)).shifted(0 if bias is None else as_numpy(bias))


def _convolution(
    signal: Signal, weight: Tensor, bias: Tensor | None = None, *geometry: Any, **named: Any
) -> Signal:
    result = signal.through(*linear.convolution(as_numpy(weight), signal.shape, *geometry, **named))
    return result if bias is None else result.shifted_by_channel(as_numpy(bias))


def _windows(
    signal: Signal, size: Any, stride: Any, padding: Any, ceil_mode: bool, dilation: Any = 1
) -> tuple[Convolution, tuple[int, ...]]:
    if ceil_mode:
        raise ModelError("pooling with ceil_mode is not supported. Pad the input instead.")
    return linear.sum_pooling(signal.shape, size, stride or size, padding, dilation)


def _average_pool(
    signal: Signal,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Signal:
    weights, shape = _windows(signal, kernel_size, stride, padding, ceil_mode)
    area = (
        weights.values[0].size if count_include_pad else linear.apply(weights, np.ones(signal.size))
    )
    return signal.through(weights, shape).scaled(1 / (divisor_override or area))


def _power_pool(
    signal: Signal, norm_type: float, kernel_size: Any, stride: Any = None, ceil_mode: bool = False
) -> Signal:
    if norm_type != 1:
        raise ModelError("only pooling of power one, a sum, is linear.")
    return signal.through(*_windows(signal, kernel_size, stride, 0, ceil_mode))


def _adaptive_pool(signal: Signal, output_size: Any) -> Signal:
    window, left_over = np.divmod(signal.shape[1:], output_size)
    if left_over.any():
        raise ModelError(
            f"pooling {signal.shape[1:]} to {output_size} has windows of unequal size."
        )
    return _average_pool(signal, tuple(window))


def _max_pool_windows(
    signal: Signal,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> tuple[Convolution, tuple[int, ...]]:
    return _windows(signal, kernel_size, stride, padding, ceil_mode, dilation)


_MAPS: dict[str, Any] = {
    "linear": _linear,
    "matmul": lambda signal, other: _linear(signal, other.T),
    "mm": lambda signal, other: _linear(signal, other.T),
    "conv": _convolution,
    "avg_pool": _average_pool,
    "lp_pool": _power_pool,
    "adaptive_avg_pool": _adaptive_pool,
    "max_pool": None,
    "batch_norm": None,
    "embedding": None,
}
