"""What a graded port's values do to the layers that read them."""

import math
from dataclasses import replace

import numpy as np

from spikeport.graph import Convolution, Input, Network, Projection, encoding, linear

_ALIKE = 4  # inputs whose largest weights are within this factor share one scale
_MOST_VALUES = 2**19


def readers(network: Network) -> list[Projection]:
    return [each for each in network.projections if each.source == network.input.name]


def drive(network: Network, name: str, frames: np.ndarray) -> np.ndarray:
    """What the port gives the layer `name`."""
    own = (each for each in readers(network) if each.target == name)
    return np.asarray(sum(linear.apply(each.weights, frames) for each in own))


def channel_count(network: Network) -> int:
    """How many runs of inputs can differ in scale. A convolution shares weights among pixels."""
    convolutions = (p.weights for p in readers(network) if isinstance(p.weights, Convolution))
    return math.gcd(network.input.size, *(each.input_shape[0] for each in convolutions))


def strengths(network: Network) -> np.ndarray:
    """Each input's largest weight as a share of the largest of all, rounded up to a power of 2."""
    size, channels = network.input.size, channel_count(network)
    shares = np.zeros(channels)
    for each in readers(network):
        largest = linear.largest_by_source(each.weights).reshape(channels, -1).max(axis=1)
        shares = np.maximum(shares, largest / (largest.max() or 1))
    read = shares > 0
    if np.all(shares[read] * _ALIKE >= 1):
        shares[read] = 1
    shares[read] = 2.0 ** np.ceil(np.log2(shares[read]))
    return np.repeat(shares, size // channels)


def with_one_scale(network: Network) -> Network:
    """The same model for input that has been through the port, and been divided by one scale.

    The port's offsets are in the biases, and what sets its scales apart is in the weights.
    """
    port = network.input
    if not (np.ndim(port.scale) or np.any(port.offset)):
        return network
    scales, offset = (np.broadcast_to(x, port.shape).ravel() for x in (port.scale, port.offset))
    scale = float(np.quantile(scales, 0.5, method="lower"))
    populations = {each.name: each for each in network.populations}
    for each in readers(network) if offset.any() else ():
        added = linear.apply(each.weights, offset)
        populations[each.target] = populations[each.target].with_drive(added, each.port)
    projections = tuple(
        replace(each, weights=linear.times_sources(each.weights, scale / scales))
        if each.source == port.name
        else each
        for each in network.projections
    )
    reach = port.peak / scale
    even = replace(port, scale=scale, offset=0.0, low=-reach, high=reach)
    return replace(
        network, input=even, populations=tuple(populations.values()), projections=projections
    )


def spread_frames(network: Network, frames: np.ndarray) -> np.ndarray:
    """Enough of `frames`, shaped (frames, inputs), to judge the port on."""
    count = max(_MOST_VALUES // max(max(each.weights.shape) for each in readers(network)), 16)
    chosen = np.random.default_rng(0).permutation(len(frames))[:count]
    return frames[np.sort(chosen)].astype(np.float64)


def rounding_error(network: Network, port: Input, frames: np.ndarray) -> float:
    """How much `port`'s rounding moves neurons' input, as a share of how much that varies.

    Nine neurons in ten do no worse.
    """
    frames = spread_frames(network, frames)
    errors = encoding.decode(port, encoding.encode(port, frames)) - frames
    deviations = frames - np.median(frames, axis=0)
    shares = [0.0]
    for name in dict.fromkeys(each.target for each in readers(network)):
        noise, signal = (np.abs(drive(network, name, x)).mean(axis=0) for x in (errors, deviations))
        if np.any(varies := signal > 0):
            shares.append(float(np.quantile(noise[varies] / signal[varies], 0.9)))
    return max(shares)
