"""What a projection's inputs do together, as the neurons behind it feel them."""

import math
from typing import NamedTuple

import numpy as np

from spikeport.graph import Convolution, Dense, Projection, Weights
from spikeport.neuro_sim.layerwise import delayed

_MOST_COLUMNS = 2048  # a wider matrix is treated as several, side by side
_MOST_ROWS = 6000
_MOST_VALUES = 2**24
_SLOWEST_DECAY = 0.98  # a neuron that never leaks still forgets when it spikes


class Moments(NamedTuple):
    """Means over the calibration data, each with a leading axis for the groups of `as_blocks`.

    With x what the quantized layers send and y what the float ones do: `square` is x x', `cross`
    is (y - x) x', and `mean` and `float_mean` are those of x and y.
    """

    square: np.ndarray
    cross: np.ndarray
    mean: np.ndarray
    float_mean: np.ndarray

    def centred(self) -> "Moments":
        """Of the deviations from the means."""
        mean = self.mean
        return self._replace(
            square=self.square - mean[:, :, None] * mean[:, None],
            cross=self.cross - (self.float_mean - mean)[:, :, None] * mean[:, None],
        )


def _groups(weights: Weights) -> int:
    if isinstance(weights, Convolution):
        return weights.groups
    return math.ceil(weights.shape[1] / _MOST_COLUMNS)


def _side_by_side(rows: np.ndarray, groups: int) -> np.ndarray:
    padded = np.pad(rows, ((0, 0), (0, -rows.shape[1] % groups)))
    return padded.reshape(len(rows), groups, -1).swapaxes(0, 1)


def as_blocks(weights: Weights, values: np.ndarray) -> np.ndarray:
    """Dense or convolution values as (group, output, column)."""
    if isinstance(weights, Dense):
        return _side_by_side(values, _groups(weights))
    return values.reshape(_groups(weights), -1, values[0].size)


def from_blocks(weights: Weights, blocks: np.ndarray) -> np.ndarray:
    if isinstance(weights, Dense):
        return blocks.swapaxes(0, 1).reshape(len(weights.values), -1)[:, : weights.shape[1]]
    return blocks.reshape(weights.values.shape)


def measure(
    projection: Projection,
    decay_factors: tuple[float, ...],
    steps: range,
    sent: np.ndarray,
    in_float: np.ndarray,
    scale: float,
) -> list[Moments]:
    """For each half of the samples, at `steps`. `sent` is `scale` times as large as `in_float`.

    Sparse weights have too few inputs in common for this, and get none.
    """
    weights = projection.weights
    if not isinstance(weights, Dense | Convolution):
        return []
    halves = []
    for chosen, own_steps in _halves(len(sent), steps):
        late = (delayed(each[chosen], projection.delay) for each in (sent, in_float))
        ours, theirs = (_columns(weights, _filtered(x, decay_factors, own_steps)) for x in late)
        theirs *= scale
        square, cross = (x.swapaxes(1, 2) @ ours / ours.shape[1] for x in (ours, theirs - ours))
        means = (x.mean(axis=1, dtype=np.float64) for x in (ours, theirs))
        halves.append(Moments(square.astype(np.float64), cross, *means))
    return halves


def _halves(samples: int, steps: range) -> list[tuple[np.ndarray, range]]:
    """A lone sample is halved in time."""
    order, middle = np.random.default_rng(0).permutation(samples), len(steps) // 2
    if samples > 1:
        return [(chosen, steps) for chosen in np.array_split(order, 2)]
    return [(order, half) for half in (steps[:middle], steps[middle:]) if half]


def _filtered(activity: np.ndarray, decay_factors: tuple[float, ...], steps: range) -> np.ndarray:
    """Running averages with the neurons' time constants, at evenly spread ones of `steps`."""
    samples, _, size = activity.shape
    factors = np.minimum(decay_factors, _SLOWEST_DECAY).astype(np.float32)
    every = math.ceil(samples * len(steps) / max(min(_MOST_ROWS, _MOST_VALUES // size), 1))
    states = np.zeros((len(factors), samples, size), np.float32)
    rows = []
    for step in range(steps.stop):
        felt = activity[:, step]
        for state, factor in zip(states, factors, strict=True):
            state *= factor
            state += felt
            felt = state
        if step in steps:
            rows.append(felt[(steps.start - step) % every :: every].astype(np.float32))
    return np.concatenate(rows) * np.prod(1 - factors)


def _columns(weights: Dense | Convolution, rows: np.ndarray) -> np.ndarray:
    """What each block's weights meet, as (group, observation, column)."""
    if isinstance(weights, Dense):
        return _side_by_side(rows, _groups(weights))
    channels, pixels = weights.input_shape[0], math.prod(weights.input_shape[1:])
    source, target, tap = weights.links()
    # A tap outside the image reads an extra pixel that is zero.
    reads = np.full((math.prod(weights.output_size), weights.values[0, 0].size), pixels)
    reads[target, tap] = source
    images = np.pad(rows.reshape(len(rows), channels, pixels), ((0, 0), (0, 0), (0, 1)))
    count = min(len(rows) * len(reads), max(_MOST_VALUES // (channels * reads.shape[1]), 1))
    chosen = np.random.default_rng(0).choice(len(rows) * len(reads), count, replace=False)
    row, place = np.divmod(np.sort(chosen), len(reads))
    patches = images[row[:, None, None], np.arange(channels)[:, None], reads[place][:, None]]
    return patches.reshape(count, weights.groups, -1).swapaxes(0, 1)
