"""SLAYER's synapses as weights, and its nine-bit weights as a chip's projections."""

import math
from dataclasses import replace

import numpy as np

from spikeport.compile.importers.stored import Table, convolution_geometry
from spikeport.graph import Convolution, Projection, Sparse, Weights, linear
from spikeport.graph.program import has_both_signs
from spikeport.support.errors import ModelError

IMAGE_KINDS = ("conv", "pool", "convT", "unpool")


def image_weights(
    kind: str, kernel: np.ndarray, table: Table, source: tuple[int, ...], shape: tuple[int, ...]
) -> Weights:
    """From an image shaped `source` to one shaped `shape`. `table` has the stride and the like."""
    kernel = kernel[..., 0] if kernel.shape[4:] == (1,) else kernel
    if kind in ("pool", "unpool"):
        if kernel.ndim != 4 or kernel.shape[:2] != (1, 1):
            raise ModelError(f"a pooling window cannot have the shape {kernel.shape}.")
        kernel = np.broadcast_to(kernel, (source[0], *kernel.shape[1:]))
        table = {**table, "groups": float(source[0])}
    geometry = convolution_geometry(table, kernel)
    if kind in ("convT", "unpool"):
        forward, reached = linear.convolution(kernel, shape, *geometry)
        if reached != source:
            raise ModelError(f"an input of {source} does not give its own {shape}.")
        return Sparse.from_matrix(forward.to_matrix().T)
    weights, reached = linear.convolution(kernel, source, *geometry)
    if kind == "pool":
        return _pooling(weights, shape)
    if reached != shape:
        raise ModelError(f"an input of {source} gives {reached}, not its own {shape}.")
    return weights


def _pooling(weights: Convolution, shape: tuple[int, ...]) -> Convolution:
    """SLAYER pads the far edges of an image that its window does not divide."""
    if len(shape) != 3 or not set(np.subtract(shape, weights.output_shape).tolist()) <= {0, 1}:
        raise ModelError(f"pooling an input of {weights.input_shape} does not give {shape}.")
    height = (weights.values.shape[2] - 1) * weights.dilation[0] + 1
    if weights.padding[0] or height > weights.stride[0]:
        raise ModelError(
            "SLAYER pools all channels as one tall image, so windows that overlap or are padded "
            "mix them.\nTrain with a stride as large as the window, and no padding."
        )
    return replace(weights, output_size=shape[1:])


def group_sums(size: int, groups: int) -> Sparse:
    """The sum of each of so many equal runs of inputs."""
    if size % groups:
        raise ModelError(f"{size} inputs do not fall into {groups} equal groups.")
    return Sparse.from_matrix(np.eye(groups).repeat(size // groups, axis=1))


def in_eight_bits(projection: Projection) -> list[Projection]:
    """The same sums: with the weights halved where they are even, or else parted by sign."""
    weights, values = projection.weights, projection.weights.values
    least, most = (-128, 127) if has_both_signs(values) else (-255, 255)
    if least <= values.min(initial=0) and values.max(initial=0) <= most:
        return [projection]
    if not np.any(values % 2):
        halved = replace(weights, values=values / 2)
        return in_eight_bits(replace(projection, weights=halved, exponent=projection.exponent + 1))
    if has_both_signs(values):
        parts = np.maximum(values, 0), np.minimum(values, 0)
    else:
        parts = np.fmod(values, 2), values - np.fmod(values, 2)
    pieces = (replace(projection, weights=replace(weights, values=part)) for part in parts)
    return [each for piece in pieces for each in in_eight_bits(piece)]


def flat(shape: tuple[int, ...]) -> tuple[int]:
    return (math.prod(shape),)
