"""Record the calls that a readout is made of: reductions, weights over time and activations."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from spikeport.compile.importers.circuit import Signal
from spikeport.compile.importers.pytorch.rows import Rows, step_of
from spikeport.compile.importers.pytorch.tape import Call, Operand, Stage, Tape, as_numpy
from spikeport.support.errors import ModelError

CONTRACTIONS = ("einsum", "matmul", "tensordot", "linear", "adaptive_avg_pool1d", "avg_pool1d")
STATE_OUTSIDE = (
    "draws on every earlier step without passing through neurons.\n"
    "Keep state within neurons. If this is a delay, give an example with more steps."
)

_FAR_OUT = 1e4

Axes = int | tuple[int, ...] | None


def _unchanged(signal: Signal) -> Signal:
    return signal


def cannot_win(constants: Any, kind: str) -> bool:
    """Whether constants in a "max" or "min" are so far out that they stand for no value at all."""
    return bool(np.all(np.multiply(constants, -1 if kind == "max" else 1) >= _FAR_OUT))


def refuse_endless_delay(row: Operand, signal: Signal, subject: str) -> None:
    """A sum over all the steps so far would be right for this length only."""
    endless = max(row.tape.steps - 1, 2)
    if row.span >= endless and any(max(term.delays) >= endless for term in signal.terms):
        raise ModelError(f"{subject} {STATE_OUTSIDE}")


def _no_synapse(name: str) -> str:
    return f"`{name}` is not something that a synapse can do."


def _axes(values: Tensor, dim: Axes) -> tuple[int, ...]:
    return () if dim is None else tuple(int(axis) % values.ndim for axis in np.atleast_1d(dim))


def _without(rows: Rows, axes: tuple[int, ...], keepdim: bool) -> Rows:
    """The rows of what is left when `axes` are reduced."""
    remaining = [axis for axis in range(rows.stamps.ndim) if keepdim or axis not in axes]
    row_axes = tuple(remaining.index(axis) for axis in rows.axes if axis not in axes)
    return Rows.along(row_axes, rows.stamps.amax(axes, keepdim=keepdim))


def rows_along(values: Tensor, rows: Rows, axis: int) -> Tensor:
    """The first sample's rows along `axis`, shaped (rows, features)."""
    index = (*rows.index[:axis], slice(None), *rows.index[axis + 1 :])
    place = sum(isinstance(each, slice) for each in index[:axis])
    return values[index].movedim(place, 0).reshape(values.shape[axis], -1)


def _time_axis(name: str, rows: Rows, axes: tuple[int, ...]) -> int | None:
    """Which of `axes` is time. Any other that runs over rows is refused."""
    across = [axis for axis in axes if axis in rows.axes]
    if len(across) > 1 or set(across) & set(rows.sample_axes) or set(across) - set(rows.time_axes):
        raise ModelError(f"its `{name}` works across samples.")
    return across[0] if across else None


def _own_gain(call: Call) -> float:
    is_scaling = call.factors and len(call.factors) == 1 and not call.is_neuron
    return call.factors[0] if call.factors and is_scaling else 1.0


def steps_along(tape: Tape, values: Tensor, rows: Rows, axis: int, factors: Any = 1) -> np.ndarray:
    """How much of each step a sum along `axis` takes, as multiples of the latest step's row."""
    shadows = rows_along(tape.shadow(values), rows, axis).amax(1)
    followed = (shadows != 0).numpy()
    # A loop may have weighted each step before they were stacked.
    calls = [tape.call_of(each) for each in shadows[followed].tolist()]
    gains = np.array([_own_gain(call) for call in calls])
    steps = step_of(shadows[followed]).numpy()
    gains /= gains[steps.argmax()] or 1
    return np.bincount(
        steps, gains * np.broadcast_to(factors, followed.shape)[followed], tape.steps
    )


def total(
    tape: Tape, name: str, values: Tensor, dim: Axes = None, keepdim: bool = False, **options: Any
) -> Call | None:
    """A sum or a mean, over features, time or both."""
    if not (axes := _axes(values, options.get("axis", dim))):
        return None
    rows = tape.rows(tape.shadow(values))
    time = _time_axis(name, rows, axes)
    features = [axis for axis in range(values.ndim) if axis not in rows.axes]
    kept = [1 if axis in axes else values.shape[axis] for axis in features]
    operand = tape.operand(values, rows)
    gain = math.prod(kept) / operand.values.size if name == "mean" else 1

    def build(signal: Signal) -> Signal:
        places = np.arange(math.prod(kept)).reshape(kept)
        targets = np.broadcast_to(places, operand.shadow.shape).ravel()
        return signal.routed(np.arange(targets.size), targets, tuple(kept)).scaled(gain)

    call = Call(build, [operand], _without(rows, axes, options.get("keepdims", keepdim)))
    if time is not None:
        share = 1 / values.shape[time] if name == "mean" else 1
        by_step = steps_along(tape, values, rows, time, share)
        call.stage, call.reduced = Stage("sum", f"its `{name}` {STATE_OUTSIDE}", by_step), True
    return call


def extreme(
    tape: Tape, name: str, values: Tensor, dim: Any = None, keepdim: bool = False, **options: Any
) -> Call | None:
    """The largest or least over time, or the place of the largest feature."""
    kind = "min" if "min" in name else "max"
    if len(axes := _axes(values, options.get("axis", dim))) != 1:
        return None
    rows = tape.rows(tape.shadow(values))
    operand = tape.operand(values, rows)
    time = _time_axis(name, rows, axes)
    if time is not None and name != "argmax":
        constants = as_numpy(values[tape.shadow(values) == 0])
        from_zero = kind == "max" and constants.size > 0 and not constants.any()
        if not (from_zero or cannot_win(constants, kind)):
            raise ModelError(f"its `{name}` compares the steps with a constant.")
        counted = steps_along(tape, values, rows, time)
        stage = Stage(kind, f"its `{name}` {STATE_OUTSIDE}", counted, from_zero)
    elif (
        time is None and name in ("max", "argmax") and values.shape[axes[0]] == operand.values.size
    ):
        stage = Stage("argmax", _no_synapse(name))
    else:
        return None
    left = _without(rows, axes, keepdim)
    return Call(_unchanged, [operand], left, stage, reduced=time is not None)


def activation(
    tape: Tape, name: str, values: Tensor, dim: int | None = None, *rest: Any, **options: Any
) -> Call:
    rows = tape.rows(tape.shadow(values))
    operand = tape.operand(values, rows)
    if "softmax" in name:
        # Torch's own choice where none is given.
        axis = int(values.ndim not in (0, 1, 3)) if dim is None else dim % values.ndim
        if axis in rows.axes or values.shape[axis] != operand.values.size:
            raise ModelError(f"its `{name}` must run over all outputs of one step, and no more.")
    return Call(_unchanged, [operand], rows, Stage(name, _no_synapse(name)))


def weighting(tape: Tape, varying: Operand, gains: Tensor, rows: Rows) -> Call | None:
    """A product with constants, if they differ from step to step."""
    for axis in rows.time_axes:
        if not gains.stride(axis):
            continue
        table = as_numpy(rows_along(gains, rows, axis))
        if np.all(table == table[0]):
            continue
        step, feature = np.unravel_index(np.abs(table).argmax(), table.shape)
        factors, gain = table[:, feature], table[step] / table[step, feature]
        if not np.allclose(np.outer(factors, gain), table):
            raise ModelError("its weights over time differ from one neuron to another.")
        by_step = np.zeros(tape.steps)
        by_step[step_of(rows_along(rows.stamps, rows, axis))[:, 0].numpy()] = factors
        problem = "it scales each step differently, and a synapse's weight is fixed."
        stage = Stage("weights", problem, by_step)
        return Call(lambda signal: signal.scaled(gain), [varying], rows, stage)  # noqa: B023
    return None


def contraction(
    tape: Tape, name: str, function: Callable[..., Tensor], args: Any, kwargs: Any
) -> Call | None:
    """A product or a pooling that only takes a weighted sum over time, as its gradient shows."""
    values, *others = tape.follows(args, kwargs)
    if others or (name == "linear" and (len(args) < 2 or args[1].numel() != values.shape[-1])):
        return None
    rows = tape.rows(tape.shadow(values))
    if len(rows.time_axes) != 1 or rows.time_axes[0] in rows.sample_axes:
        return None
    (time,) = rows.time_axes
    blank = torch.zeros_like(values, requires_grad=True)
    with torch.enable_grad():
        args, kwargs = tree_map(lambda each: blank if each is values else each, (args, kwargs))
        result = function(*args, **kwargs)
        sizes = [size for axis, size in enumerate(values.shape) if axis != time]
        if [size for size in result.shape if size > 1] != [size for size in sizes if size > 1]:
            return None
        factors = as_numpy(rows_along(torch.autograd.grad(result.sum(), blank)[0], rows, time))
    if not np.allclose(factors, factors[:, :1]) or result.any():
        return None
    left = _without(rows, (time,), keepdim=result.ndim == values.ndim)
    if left.stamps.ndim != result.ndim or any(
        left.stamps.shape[axis] != result.shape[axis] for axis in left.axes
    ):
        return None
    by_step = steps_along(tape, values, rows, time, factors[:, 0])
    stage = Stage("sum", f"its `{name}` {STATE_OUTSIDE}", by_step)
    return Call(_unchanged, [tape.operand(values, rows)], left, stage, reduced=True)
