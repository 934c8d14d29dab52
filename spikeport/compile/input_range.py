"""The range of values that a graded port should expect, apart from outliers."""

from dataclasses import replace

import numpy as np

from spikeport.graph import Input

_USUAL_SHARE = 0.95
_FEWEST_STRETCHES = 8
_OUTLIER_IN_AN_EXAMPLE = 8  # times the usual reach; a port has room for more than that anyway


def extremes(data: np.ndarray, inputs: int) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and highest values of each sample, as (samples, inputs).

    A few long samples count as several short ones.
    """
    frames = data.reshape(len(data), -1, inputs)
    count = 1 if len(data) >= _FEWEST_STRETCHES else min(frames.shape[1], 2 * _FEWEST_STRETCHES)
    stretches = np.array_split(frames, count, axis=1)
    lows = np.concatenate([each.min(axis=1) for each in stretches], dtype=np.float64)
    highs = np.concatenate([each.max(axis=1) for each in stretches], dtype=np.float64)
    return lows, highs


def reaches(lows: np.ndarray, highs: np.ndarray) -> np.ndarray:
    """How far each sample strays from each input's median."""
    middle = np.median(lows + highs, axis=0) / 2
    return np.asarray(np.maximum(highs - middle, middle - lows))


def usual(reach: np.ndarray) -> np.ndarray:
    """What nearly all samples stay within. Among a few, or beside silence, none is an outlier."""
    largest = reach.max(axis=0)
    if len(reach) < _FEWEST_STRETCHES:
        return np.asarray(largest)
    bulk = np.quantile(reach, _USUAL_SHARE, axis=0, method="lower")
    return np.asarray(np.where(bulk > 0, bulk, largest))


def expecting(port: Input, data: np.ndarray) -> Input:
    """This port for real values like `data`, whose first axis is samples."""
    peak = max(float(data.max()), -float(data.min()))
    if not peak:
        return port.graded_up_to(1)
    lows, highs = extremes(data, port.size)
    reach = reaches(lows, highs)
    ordinary = reach <= _OUTLIER_IN_AN_EXAMPLE * usual(reach)
    low = lows.min(axis=0, where=ordinary, initial=np.inf)
    high = highs.max(axis=0, where=ordinary, initial=-np.inf)
    return replace(
        port.graded_up_to(peak), low=low.reshape(port.shape), high=high.reshape(port.shape)
    )
