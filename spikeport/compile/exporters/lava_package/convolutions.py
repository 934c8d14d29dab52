"""The arithmetic of a convolution, for those that Lava's Conv process would not get right.

A kernel is laid out as in torch. `geometry` is a projection's `kernel` in graph.json.
"""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.sparse import csr_matrix


def patches(values: np.ndarray, size: tuple[int, ...], geometry: dict[str, Any]) -> np.ndarray:
    """What each output pixel reads of flat `values`, as (group, pixel, input channel and tap)."""
    (rows, columns), groups = geometry["output_size"], geometry["groups"]
    (down, across), (tall, wide) = geometry["stride"], geometry["dilation"]
    reach = (size[0] - 1) * tall + 1, (size[1] - 1) * wide + 1
    needed = (rows - 1) * down + reach[0], (columns - 1) * across + reach[1]
    sides = zip(geometry["padding"], needed, geometry["input_shape"][1:], strict=True)
    margins = [(before, max(whole - before - own, 0)) for before, whole, own in sides]
    image = np.pad(values.reshape(geometry["input_shape"]), [(0, 0), *margins])
    windows = sliding_window_view(image[:, : needed[0], : needed[1]], (1, *reach))
    read = windows[:, ::down, ::across, 0, ::tall, ::wide]
    by_group = read.reshape(groups, -1, rows * columns, size[0] * size[1])
    return by_group.swapaxes(1, 2).reshape(groups, rows * columns, -1)


def convolve(values: np.ndarray, kernel: np.ndarray, geometry: dict[str, Any]) -> np.ndarray:
    """In doubles, which hold these integers exactly and multiply fastest."""
    read = patches(values.astype(np.float64), kernel.shape[2:], geometry)
    sums = kernel.reshape(len(read), -1, read.shape[2]).astype(np.float64) @ read.swapaxes(1, 2)
    return sums.ravel().astype(np.int64)


def as_matrix(kernel: np.ndarray, geometry: dict[str, Any]) -> csr_matrix:
    size = int(np.prod(geometry["input_shape"]))
    read = patches(np.arange(1, size + 1), kernel.shape[2:], geometry)[:, None]  # 0 is padding
    read, weights = np.broadcast_arrays(read, kernel.reshape(len(read), -1, 1, read.shape[3]))
    real = (read != 0) & (weights != 0)
    starts = np.append(0, real.sum(axis=3).cumsum())
    return csr_matrix((weights[real], read[real] - 1, starts), (len(starts) - 1, size))
