"""What a projection's inputs do together, as the neurons behind it feel them."""

import math
from typing import NamedTuple

import numpy as np

from spikeport.graph import Convolution, Dense, Network, Projection, Weights
from spikeport.neuro_sim.layerwise import delayed

_BLOCK_WIDTHS = (2048, 1024, 512, 256, 128)
_MOST_WORK = 2**32  # of a whole network: its columns, times a block's, times the outputs and those
_MOST_ROWS = 6000
_MOST_VALUES = 2**24
_PATCHES_A_COLUMN = 16  # of a block that is narrower than its kernel
_SLOWEST_DECAY = 0.98  # a neuron that never leaks still forgets when it spikes


class Moments(NamedTuple):
    """Means over the calibration data, each with a leading axis for the blocks of `as_blocks`.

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


def block_width(network: Network) -> int:
    """A wider matrix is treated as several, side by side. The cost falls with their width."""
    fitted = (each.weights for each in network.projections)
    shapes = [each.values.shape for each in fitted if isinstance(each, Dense | Convolution)]

    def work(width: int) -> int:
        total = 0
        for outputs, *inputs in shapes:
            columns = math.prod(inputs)
            total += columns * min(columns, width) * (outputs + min(columns, width))
        return total

    return next((each for each in _BLOCK_WIDTHS if work(each) <= _MOST_WORK), _BLOCK_WIDTHS[-1])


def _groups(weights: Weights) -> int:
    return weights.groups if isinstance(weights, Convolution) else 1


def _side_by_side(matrices: np.ndarray, parts: int) -> np.ndarray:
    """(group, row, column) as (part and group, row, column of that part)."""
    groups, rows, columns = matrices.shape
    if columns % parts:
        matrices = np.pad(matrices, ((0, 0), (0, 0), (0, -columns % parts)))
    by_part = matrices.reshape(groups, rows, parts, -1).transpose(2, 0, 1, 3)
    return by_part.reshape(parts * groups, rows, -1)


def as_blocks(weights: Weights, values: np.ndarray, count: int) -> np.ndarray:
    """Dense or convolution values as `count` matrices, shaped (block, output, column)."""
    groups = _groups(weights)
    return _side_by_side(values.reshape(groups, -1, values[0].size), count // groups)


def from_blocks(weights: Weights, blocks: np.ndarray) -> np.ndarray:
    values = weights.values
    rows = blocks.reshape(-1, len(values), blocks.shape[2]).swapaxes(0, 1).reshape(len(values), -1)
    return rows[:, : values[0].size].reshape(values.shape)


def measure(
    projection: Projection,
    decay_factors: tuple[float, ...],
    steps: range,
    sent: np.ndarray,
    in_float: np.ndarray,
    scale: float,
    width: int,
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
        ours, theirs = (
            _columns(weights, _filtered(x, decay_factors, own_steps), width) for x in late
        )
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


def _columns(weights: Dense | Convolution, rows: np.ndarray, width: int) -> np.ndarray:
    """What each block's weights meet, as (block, observation, column)."""
    parts = math.ceil(weights.values[0].size / width)
    if isinstance(weights, Dense):
        return _side_by_side(rows[None], parts)
    channels, pixels = weights.input_shape[0], math.prod(weights.input_shape[1:])
    reads = weights.pixels_read().T
    # The padding reads an extra pixel that is zero. Channels go last, to be copied in runs.
    images = np.zeros((len(rows), pixels + 1, channels), rows.dtype)
    images[:, :pixels] = rows.reshape(len(rows), channels, pixels).swapaxes(1, 2)
    count = min(len(rows) * len(reads), max(_MOST_VALUES // (channels * reads.shape[1]), 1))
    if parts > 1:
        count = min(count, _PATCHES_A_COLUMN * width)
    chosen = np.random.default_rng(0).choice(len(rows) * len(reads), count, replace=False)
    row, place = np.divmod(np.sort(chosen), len(reads))
    patches = images[row[:, None], reads[place]].swapaxes(1, 2)
    return _side_by_side(patches.reshape(count, weights.groups, -1).swapaxes(0, 1), parts)
