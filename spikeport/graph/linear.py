"""Fold chains of linear maps into one, keeping convolutions and sparse maps as what they are."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from spikeport.graph import Convolution, Dense, Sparse, Weights
from spikeport.graph.weights import MAX_NEURONS
from spikeport.support.errors import ModelError

_MOST_MADE_DENSE = 2**27
_PATCH_VALUES = 2**21  # of a convolution's input, gathered at one time


def apply(weights: Weights, values: np.ndarray) -> np.ndarray:
    """Map values shaped (..., sources) to (..., targets)."""
    if isinstance(weights, Dense):
        return values @ weights.values.T
    rows = values.reshape(-1, values.shape[-1])
    if isinstance(weights, Sparse):
        columns = weights.to_matrix() @ rows.T
    else:
        columns = _convolve(weights, rows)
    return np.asarray(columns.T.reshape(*values.shape[:-1], weights.shape[0]))


def _convolve(weights: Convolution, rows: np.ndarray) -> np.ndarray:
    """As (targets, rows): the kernel times the patches of a few target pixels at a time."""
    dtype, channels = np.result_type(weights.values, rows), weights.input_shape[0]
    pixels, read = math.prod(weights.input_shape[1:]), weights.pixels_read()
    images = np.zeros((channels, pixels + 1, len(rows)), dtype)
    images[:, :pixels] = rows.T.reshape(channels, pixels, len(rows))
    kernel = weights.values.astype(dtype, copy=False)
    kernel = kernel.reshape(weights.groups, -1, kernel[0].size)
    result = np.empty((*kernel.shape[:2], read.shape[1] * len(rows)), dtype)
    count = max(_PATCH_VALUES // (channels * len(read) * max(len(rows), 1)), 1)
    for first in range(0, read.shape[1], count):
        patches = images.take(read[:, first : first + count], axis=1)
        result[..., first * len(rows) : (first + count) * len(rows)] = kernel @ patches.reshape(
            weights.groups, kernel.shape[2], -1
        )
    return result.reshape(weights.shape[0], len(rows))


def largest_by_source(weights: Weights) -> np.ndarray:
    """The size of each source's largest weight. The pixels of a channel share theirs."""
    if isinstance(weights, Dense):
        return np.asarray(np.abs(weights.values).max(axis=0))
    if isinstance(weights, Sparse):
        return np.asarray(abs(weights.to_matrix()).max(axis=0).toarray()).ravel()
    by_channel = np.abs(weights.by_input_channel()).max(axis=(1, 2))
    return np.repeat(by_channel, math.prod(weights.input_shape[1:]))


def times_sources(weights: Weights, factors: np.ndarray) -> Weights:
    """The map that first multiplies each source by its factor."""
    if isinstance(weights, Dense):
        return Dense(weights.values * factors)
    return compose(weights, Sparse.diagonal(factors))


def compose(second: Weights, first: Weights) -> Weights:
    """The one map that does `first`, then `second`."""
    if isinstance(second, Convolution) and isinstance(first, Convolution):
        if (merged := _merge_convolutions(second, first)) is not None:
            return merged
    elif isinstance(first, Convolution):
        if (gain := channel_gain(second, first.output_shape)) is not None:
            return replace(first, values=first.values * gain[:, None, None, None])
    elif isinstance(second, Convolution):
        outputs_a_group = len(second.values) // second.groups
        if (gain := channel_gain(first, second.input_shape)) is not None:
            per_output = gain.reshape(second.groups, -1).repeat(outputs_a_group, axis=0)
            return replace(second, values=second.values * per_output[:, :, None, None])
    return _stored(_matrix(second) @ _matrix(first))


def merge_parallel(maps: list[Weights]) -> list[Weights]:
    """Maps with the same sum, in which no two matrices run side by side."""
    matrices = [each for each in maps if not isinstance(each, Convolution)]
    if len(matrices) < 2:
        return maps
    first, *others = map(_matrix, matrices)
    return [_stored(sum(others, first)), *(each for each in maps if isinstance(each, Convolution))]


def _matrix(weights: Weights) -> Any:
    return (weights.values if isinstance(weights, Dense) else weights.to_matrix()).astype(float)


def _stored(matrix: Any) -> Weights:
    return Dense(matrix) if isinstance(matrix, np.ndarray) else Sparse.from_matrix(matrix)


def channel_gain(weights: Weights, shape: tuple[int, ...]) -> np.ndarray | None:
    """The factor of each channel, if that is all that `weights` does."""
    size = math.prod(shape)
    if not isinstance(weights, Sparse) or (*weights.shape, weights.synapses) != (size,) * 3:
        return None
    diagonal = np.arange(size)
    if np.any(weights.targets != diagonal) or np.any(weights.starts[:-1] != diagonal):
        return None
    by_channel = weights.values.reshape(shape[0], -1)
    return by_channel[:, 0] if np.all(by_channel == by_channel[:, :1]) else None


def _merge_convolutions(second: Convolution, first: Convolution) -> Convolution | None:
    if second.input_shape != first.output_shape:
        return None
    if not all(_padding_stays_zero(second, first, axis) for axis in (0, 1)):
        return None
    groups = math.gcd(first.groups, second.groups)
    inner, outer = regrouped(first, groups), regrouped(second, groups)
    spacing = np.multiply(second.dilation, first.stride)
    reach = (np.array(inner.shape[3:]) - 1) * first.dilation + 1
    size = (np.array(outer.shape[3:]) - 1) * spacing + reach
    if math.prod([*outer.shape[:2], inner.shape[2], *size.tolist()]) > _MOST_MADE_DENSE:
        return None
    kernel = np.zeros((groups, outer.shape[1], inner.shape[2], *size))
    for tap in np.ndindex(outer.shape[3:]):
        rows, columns = map(slice, tap * spacing, tap * spacing + reach, first.dilation)
        kernel[..., rows, columns] += np.einsum("gom,gmihw->goihw", outer[..., *tap], inner)
    return Convolution(
        kernel.reshape(-1, *kernel.shape[2:]),
        first.input_shape,
        second.output_size,
        stride=tuple(np.multiply(first.stride, second.stride)),
        padding=tuple(np.multiply(second.padding, first.stride) + first.padding),
        groups=groups,
    )


def _padding_stays_zero(second: Convolution, first: Convolution, axis: int) -> bool:
    """Whether `first`, run on past its edge, gives the zeros that `second` pads with."""

    def positions_read(convolution: Convolution, outputs: np.ndarray) -> np.ndarray:
        taps = np.arange(convolution.values.shape[2 + axis]) * convolution.dilation[axis]
        return np.add.outer(outputs * convolution.stride[axis], taps) - convolution.padding[axis]

    middle = positions_read(second, np.arange(second.output_size[axis])).ravel()
    read = positions_read(first, middle[(middle < 0) | (middle >= first.output_size[axis])])
    return bool(np.all((read < 0) | (read >= first.input_shape[1 + axis])))


def regrouped(convolution: Convolution, groups: int) -> np.ndarray:
    """The kernel as (group, output, input, height, width), in fewer and larger groups."""
    outputs, inputs, *size = convolution.values.shape
    merged = convolution.groups // groups
    blocks = convolution.values.reshape(groups, merged, -1, inputs, *size)
    spread = np.einsum("gaoihw,ab->gaobihw", blocks, np.eye(merged))
    return spread.reshape(groups, outputs // groups, merged * inputs, *size)


def convolution(
    kernel: np.ndarray,
    input_shape: tuple[int, ...],
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | str = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
) -> tuple[Convolution, tuple[int, ...]]:
    """A 1-D or 2-D convolution from torch's arguments, and the shape that it gives."""
    dimensions = kernel.ndim - 2
    if dimensions not in (1, 2) or len(input_shape) != dimensions + 1:
        raise ModelError(
            f"a kernel of shape {kernel.shape} does not fit an input of {input_shape}."
        )
    strides, dilations = (np.broadcast_to(each, dimensions) for each in (stride, dilation))
    reach = dilations * (np.array(kernel.shape[2:]) - 1) + 1
    if isinstance(padding, str):
        both_sides = {"same": reach - 1, "valid": 0 * reach}[padding]
    else:
        both_sides = 2 * np.broadcast_to(padding, dimensions)
    size = (input_shape[1:] + both_sides - reach) // np.maximum(strides, 1) + 1
    height = (1,) * (2 - dimensions)
    weights = Convolution(
        kernel.reshape(*kernel.shape[:2], *height, *kernel.shape[2:]),
        (input_shape[0], *height, *input_shape[1:]),
        (*height, *size),
        (*height, *strides),
        (*(0 for _ in height), *(both_sides // 2)),
        (*height, *dilations),
        groups,
    )
    return weights, (len(kernel), *map(int, size))


def sum_pooling(
    input_shape: tuple[int, ...],
    window: int | Sequence[int],
    stride: int | Sequence[int],
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
) -> tuple[Convolution, tuple[int, ...]]:
    """Each channel's sum over a sliding window."""
    channels = input_shape[0]
    sizes = np.broadcast_to(window, len(input_shape) - 1)
    if channels * math.prod(sizes.tolist()) > MAX_NEURONS:
        raise ModelError(f"a pooling window of {sizes.tolist()} is past the limit.")
    kernel = np.ones((channels, 1, *sizes))
    return convolution(kernel, input_shape, stride, padding, dilation, channels)


def pads_evenly(weights: Convolution) -> bool:
    """Whether its output size is what the same padding on both sides gives."""
    geometry = weights.stride, weights.padding, weights.dilation, weights.groups
    reach = np.multiply(weights.dilation, np.array(weights.values.shape[2:]) - 1) + 1
    fits = np.all(np.add(weights.input_shape[1:], np.multiply(2, weights.padding)) >= reach)
    return (
        bool(fits)
        and convolution(weights.values, weights.input_shape, *geometry)[1] == weights.output_shape
    )


def as_dense(weights: Weights) -> np.ndarray:
    """For formats that have no sparse weights."""
    if isinstance(weights, Dense):
        return weights.values
    if math.prod(weights.shape) > _MOST_MADE_DENSE:
        raise ModelError(f"this format would need a dense matrix of shape {weights.shape}.")
    return np.asarray(weights.to_matrix().toarray())
