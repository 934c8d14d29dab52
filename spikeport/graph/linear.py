"""Fold chains of linear maps into one, keeping convolutions and sparse maps as what they are."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from spikeport.graph import Convolution, Dense, Sparse, Weights, kernels
from spikeport.graph.weights import MAX_NEURONS
from spikeport.support.errors import ModelError

_MOST_MADE_DENSE = 2**27
_ALWAYS_FOLDED = 2**20  # weights; below this, sparing a layer of neurons matters more
_FEW_SYNAPSES = 4  # a neuron, as in pooling
_ASSUMED_FIRING_RATE = 0.1


def apply(weights: Weights, values: np.ndarray) -> np.ndarray:
    """Map values shaped (..., sources) to (..., targets)."""
    if isinstance(weights, Dense):
        return values @ weights.values.T
    rows = values.reshape(-1, values.shape[-1])
    if isinstance(weights, Sparse):
        columns = weights.to_matrix() @ rows.T
    else:
        columns = kernels.convolve(weights, rows)
    return np.asarray(columns.T.reshape(*values.shape[:-1], weights.shape[0]))


def apply_transposed(weights: Weights, rows: np.ndarray) -> np.ndarray:
    """Map values shaped (rows, targets) back to (rows, sources)."""
    if isinstance(weights, Convolution):
        return kernels.convolve_transposed(weights, rows)
    return np.asarray(rows @ _matrix(weights))


def fan_in(weights: Weights) -> np.ndarray:
    """Non-zero weights that reach each target."""
    present = replace(weights, values=(weights.values != 0).astype(np.float32))
    return apply(present, np.ones(weights.shape[1], np.float32)).astype(np.int64)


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
    return _as_one_kernel(second, first) or _as_one_matrix(second, first)


def compose_if_cheaper(second: Weights, first: Weights) -> Weights | None:
    """As `compose`, unless that expands a large convolution or adds many operations.

    Apart, `first` works for each spike and `second` in every step.
    """
    apart = first.synapses + second.synapses / _ASSUMED_FIRING_RATE
    if kernel := _as_one_kernel(second, first):
        cheaper = kernel.values.size <= _ALWAYS_FOLDED or kernel.fan_out().sum() <= apart
        return kernel if cheaper else None
    if isinstance(second, Dense) or isinstance(first, Dense):
        size = float(np.count_nonzero(fan_in(second)) * np.count_nonzero(first.fan_out()))
        most = apart
    else:
        paths = first.synapses * max(second.synapses / first.shape[0], 1)
        size = max(paths, second.synapses)
        stored = first.values.size + second.values.size
        most = _FEW_SYNAPSES * max(*first.shape, *second.shape, stored)
    return _as_one_matrix(second, first) if size <= max(most, _ALWAYS_FOLDED) else None


def _as_one_kernel(second: Weights, first: Weights) -> Convolution | None:
    if isinstance(second, Convolution) and isinstance(first, Convolution):
        return kernels.merged(second, first)
    if isinstance(second, Sparse) and isinstance(first, Convolution):
        if (gain := channel_gain(second, first.output_shape)) is not None:
            return replace(first, values=first.values * gain[:, None, None, None])
        kernel, own = kernels.before_channel_map(second, first), first
    elif isinstance(second, Convolution) and isinstance(first, Sparse):
        kernel, own = kernels.after_channel_map(second, first), second
    else:
        return None
    # Where channels move, a pooling's kernel is nearly all zeros.
    return kernel if kernel and kernel.values.size <= max(own.synapses, own.values.size) else None


def _as_one_matrix(second: Weights, first: Weights) -> Weights:
    if isinstance(second, Dense) and isinstance(first, Convolution):
        return Dense(apply_transposed(first, _matrix(second)))
    if isinstance(second, Convolution) and isinstance(first, Dense):
        return Dense(apply(second, _matrix(first).T).T)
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
