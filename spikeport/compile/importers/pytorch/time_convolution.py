"""A causal convolution over time, as learnt delays are written: each tap is a delayed synapse."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.sparse import block_diag, csc_array
from torch import Tensor
from torch.nn import functional

from spikeport.compile.importers.circuit import Signal
from spikeport.compile.importers.pytorch.rows import Rows, step_of
from spikeport.compile.importers.pytorch.tape import Call, Tape, as_numpy
from spikeport.graph import Dense, Sparse, linear
from spikeport.support.errors import ModelError

_DENSE_FROM = 0.25  # the share of a tap's weights that are not zero

Sizes = int | Sequence[int]


def runs_over_time(rows: Rows) -> bool:
    """Whether a convolution's input has time on one of the axes after its channels."""
    return len(rows.time_axes) == 1 and rows.time_axes[0] >= 2 and rows.axes == (0, *rows.time_axes)


def convolution_over_time(
    tape: Tape,
    rows: Rows,
    values: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Call:
    """After `rows`, it takes the arguments of torch's convolutions."""
    kernel, (axis,) = as_numpy(weight), rows.time_axes
    time, dimensions = axis - 2, kernel.ndim - 2
    strides, dilations = (np.broadcast_to(each, dimensions) for each in (stride, dilation))
    reaches = dilations * (np.array(kernel.shape[2:]) - 1)
    if isinstance(padding, str):
        pads = reaches // 2 if padding == "same" else 0 * reaches
    else:
        pads = np.broadcast_to(padding, dimensions)
    if padding == "same" and reaches[time] % 2:
        raise ModelError("its convolution over time looks ahead, which no synapse can.")
    if strides[time] != 1:
        raise ModelError("it convolves over time with a stride, and all layers share one clock.")
    stamps = _newest_read(rows.stamps, axis, int(pads[time]), int(reaches[time]))
    if ahead := int(step_of(stamps.select(axis, 0)).max()):
        raise ModelError(
            f"its convolution over time looks {ahead} step(s) ahead, which no synapse can.\n"
            f"Pad {reaches[time]} steps before the first and none after the last; then train again."
        )
    in_space = padding if isinstance(padding, str) else np.delete(pads, time).tolist()
    geometry = np.delete(strides, time).tolist(), in_space, np.delete(dilations, time).tolist()

    def through(signal: Signal, tap: np.ndarray) -> Signal:
        if tap.ndim > 2:
            return signal.through(*linear.convolution(tap, signal.shape, *geometry, groups))
        matrix = block_diag([csc_array(each) for each in np.split(tap, groups)], "csc")
        dense = matrix.nnz >= _DENSE_FROM * np.prod(matrix.shape)
        weights = Dense(matrix.toarray()) if dense else Sparse.from_matrix(matrix)
        return signal.through(weights, (len(tap),))

    def build(signal: Signal) -> Signal:
        taps = np.moveaxis(kernel, axis, 0)[::-1]
        first, *others = (
            through(signal, tap).starting_late(age * int(dilations[time]))
            for age, tap in enumerate(taps)
            if tap.any() or not (age or kernel.any())
        )
        total = sum(others, first)
        return total if bias is None else total.shifted_by_channel(as_numpy(bias))

    return Call(build, [tape.operand(values, rows)], Rows.along(rows.axes, stamps), is_layer=True)


def _newest_read(stamps: Tensor, axis: int, padding: int, reach: int) -> Tensor:
    """For each place in the result, the stamp of the latest step that it reads."""
    padded = functional.pad(stamps.movedim(axis, -1), (padding, padding))
    return torch.cummax(padded, -1).values[..., reach:].movedim(-1, axis)
