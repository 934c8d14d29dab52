"""Torch's linear layers as maps of a Signal. Each takes the arguments of the torch function."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.sparse import csc_array, eye_array, kron
from torch import Tensor

from spikeport.compile.importers.circuit import Signal
from spikeport.compile.importers.pytorch.tape import as_numpy
from spikeport.graph import Convolution, Sparse, linear
from spikeport.support.errors import ModelError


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
    channels, *sizes = signal.shape
    wanted = output_size if isinstance(output_size, Sequence) else [output_size] * len(sizes)
    outputs = [size if given is None else given for size, given in zip(sizes, wanted, strict=True)]
    window, left_over = np.divmod(sizes, outputs)
    if not left_over.any():
        return _average_pool(signal, tuple(window))
    matrix = eye_array(channels)
    for size, count in zip(sizes, outputs, strict=True):
        matrix = kron(matrix, _adaptive_windows(size, count), "csc")
    return signal.through(Sparse.from_matrix(matrix), (channels, *outputs))


def _adaptive_windows(size: int, count: int) -> csc_array:
    """Each window takes in every place that its even share of the axis touches."""
    window, place = np.ogrid[:count, :size]
    inside = ((place + 1) * count > window * size) & (place * count < (window + 1) * size)
    return csc_array(inside / inside.sum(axis=1, keepdims=True))


def max_pool_windows(
    signal: Signal,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> tuple[Convolution, tuple[int, ...]]:
    return _windows(signal, kernel_size, stride, padding, ceil_mode, dilation)


LINEAR_MAPS: dict[str, Callable[..., Signal]] = {
    "linear": _linear,
    "conv": _convolution,
    "avg_pool": _average_pool,
    "lp_pool": _power_pool,
    "adaptive_avg_pool": _adaptive_pool,
}
