"""A convolution as runs: the vectors of neighbouring targets that one source pixel reaches."""

from typing import NamedTuple

import numpy as np

from spikeport.graph import Convolution
from spikeport.neuro_sim.engine.layout import LANES

# From here on few runs overlap, and a copy of the kernel for each alignment would fill the cache.
_WIDE_PIXEL = 4 * LANES


class Runs(NamedTuple):
    """In the order of their source pixels."""

    source_pixels: np.ndarray
    lands: np.ndarray  # the first target, counted from the group's first channel
    patterns: np.ndarray
    kernel: np.ndarray  # (input channel, pattern, lane)


def runs_of(weights: Convolution, own: slice) -> Runs:
    """Those that land on the targets `own`.

    A load that partly overlaps a recent store stalls. So runs start at multiples of LANES, and
    one may cover several pixels.
    """
    padded = np.pad(weights.by_input_channel(), ((0, 0), (0, 0), (LANES, LANES)))
    source, lands, codes = _pieces(weights, own, padded.shape[2])
    begins = np.ones(source.size, bool)
    begins[1:] = (source[1:] != source[:-1]) | (lands[1:] != lands[:-1])
    heads = np.flatnonzero(begins)
    lengths = np.diff(heads, append=source.size)

    # Runs with the same pieces share a pattern. Each round adds one piece to every run.
    flat = padded.reshape(len(padded), -1)
    patterns = np.zeros(heads.size, np.int64)
    kernel = np.zeros((len(flat), 1, LANES), flat.dtype)
    for place in range(lengths.max(initial=0)):
        code = codes.take(heads + place, mode="clip") * (place < lengths)  # 0 reads padding
        keys = patterns * flat.shape[1] + code
        distinct = np.unique(keys)
        patterns = np.searchsorted(distinct, keys)
        before, added = np.divmod(distinct, flat.shape[1])
        kernel = kernel[:, before] + flat[:, np.add.outer(added, np.arange(LANES))]
    return Runs(source[heads], lands[heads], patterns, kernel)


def _pieces(weights: Convolution, own: slice, tap_size: int) -> tuple[np.ndarray, ...]:
    """A piece is one link's share of one run.

    It has a source pixel, the run's first target, and the place of its lanes in the padded kernel.
    """
    channels = weights.output_shape[0]
    source, target, tap = (each.astype(np.int32) for each in weights.links())
    first = target * channels
    kept = np.flatnonzero((first >= own.start) & (first < own.stop))
    kept = kept[np.argsort(source[kept], kind="stable")]
    source, first, tap = source[kept, None], first[kept, None], tap[kept, None]
    outputs = channels // weights.groups
    skew = first % LANES * (channels < _WIDE_PIXEL)
    channel = np.arange(0, outputs + skew.max(initial=0), LANES, np.int32) - skew
    real = channel < outputs
    codes = tap * np.int64(tap_size) + LANES + channel
    return np.broadcast_to(source, real.shape)[real], (first + channel)[real], codes[real]
