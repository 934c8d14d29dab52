"""Work on a convolution by its kernel, at a cost that does not grow with its synapses."""

import math
from dataclasses import replace

import numpy as np

from spikeport.graph.weights import Convolution, Sparse

_MOST_WEIGHTS = 2**27
_PATCH_VALUES = 2**21  # of a convolution's input, gathered at one time


def convolve(weights: Convolution, rows: np.ndarray) -> np.ndarray:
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


def convolve_transposed(weights: Convolution, rows: np.ndarray) -> np.ndarray:
    """Rows of targets, times the convolution's matrix."""
    pixels, groups = math.prod(weights.input_shape[1:]), weights.groups
    outputs, inputs = weights.values.shape[:2]
    by_tap = weights.values.reshape(groups, outputs // groups, inputs, -1).transpose(3, 0, 2, 1)
    images = rows.reshape(len(rows), groups, outputs // groups, -1)
    dtype = np.result_type(weights.values, rows)
    result = np.zeros((len(rows), groups, inputs, pixels + 1), dtype)
    # One tap reads no pixel twice, except the one that stands for the padding.
    for kernel, read in zip(by_tap, weights.pixels_read(), strict=True):
        result[..., read] += np.ascontiguousarray(kernel) @ images
    return result[..., :pixels].reshape(len(rows), -1)


def merged(second: Convolution, first: Convolution) -> Convolution | None:
    """The one convolution that does `first`, then `second`, if there is one."""
    if second.input_shape != first.output_shape:
        return None
    if not all(_padding_stays_zero(second, first, axis) for axis in (0, 1)):
        return None
    groups = math.gcd(first.groups, second.groups)
    inner, outer = regrouped(first, groups), regrouped(second, groups)
    spacing = np.multiply(second.dilation, first.stride)
    reach = (np.array(inner.shape[3:]) - 1) * first.dilation + 1
    size = (np.array(outer.shape[3:]) - 1) * spacing + reach
    if math.prod([*outer.shape[:2], inner.shape[2], *size.tolist()]) > _MOST_WEIGHTS:
        return None
    kernel = np.zeros((groups, outer.shape[1], inner.shape[2], *size))
    for tap in np.ndindex(outer.shape[3:]):
        rows, columns = map(slice, tap * spacing, tap * spacing + reach, first.dilation)
        product = np.ascontiguousarray(outer[..., *tap]) @ inner.reshape(*inner.shape[:2], -1)
        kernel[..., rows, columns] += product.reshape(*product.shape[:2], *inner.shape[2:])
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


def after_channel_map(second: Convolution, first: Sparse) -> Convolution | None:
    """Both as one, if `first` treats all pixels alike. It may also pad them with zeros."""
    if not first.synapses:
        return None
    channel, row, column = np.unravel_index(first.targets, second.input_shape)
    top, left = int(row.min()), int(column.min())
    size = int(row.max()) + 1 - top, int(column.max()) + 1 - left
    pixel = (row - top) * size[1] + column - left
    if (mixing := _channel_map(first, channel, pixel, second.input_shape[0], size)) is None:
        return None
    if len(second.values) * max(mixing.shape) * second.values[0, 0].size > _MOST_WEIGHTS:
        return None
    square = mixing.shape[0] == mixing.shape[1]
    if square and np.array_equal(mixing, np.diag(gain := mixing.diagonal())):
        groups = second.groups
        per_output = gain.reshape(groups, -1).repeat(len(second.values) // groups, axis=0)
        kernel = second.values * per_output[:, :, None, None]
    else:
        groups = 1
        kernel = np.einsum("omhw,mi->oihw", regrouped(second, 1)[0], mixing, optimize=True)
    padding = second.padding[0] + top, second.padding[1] + left
    shape = mixing.shape[1], *size
    return replace(second, values=kernel, input_shape=shape, padding=padding, groups=groups)


def before_channel_map(second: Sparse, first: Convolution) -> Convolution | None:
    """Both as one, if `second` treats all pixels alike, as in joining or picking channels."""
    pixels = math.prod(first.output_size)
    if second.shape[0] % pixels or not second.synapses:
        return None
    channel, pixel = np.divmod(second.targets, pixels)
    mixing = _channel_map(second, channel, pixel, second.shape[0] // pixels, first.output_size)
    if mixing is None or max(mixing.shape) * first.values[0].size * first.groups > _MOST_WEIGHTS:
        return None
    return replace(first, values=np.tensordot(mixing, regrouped(first, 1)[0], 1), groups=1)


def _channel_map(
    weights: Sparse, channel: np.ndarray, pixel: np.ndarray, channels: int, size: tuple[int, ...]
) -> np.ndarray | None:
    """The matrix that each pixel's channels go through. Synapses end at `channel` and `pixel`."""
    pixels, sources = math.prod(size), weights.shape[1]
    if sources % pixels or channels * (sources // pixels) > _MOST_WEIGHTS:
        return None
    source = np.repeat(np.arange(sources), np.diff(weights.starts))
    source_channel, source_pixel = np.divmod(source, pixels)
    if not np.array_equal(source_pixel, pixel):
        return None
    mixing = np.zeros((channels, sources // pixels))
    mixing[channel, source_channel] = weights.values
    alike = np.array_equal(mixing[channel, source_channel], weights.values)
    whole = np.count_nonzero(mixing) * pixels == np.count_nonzero(weights.values)
    return mixing if alike and whole else None
