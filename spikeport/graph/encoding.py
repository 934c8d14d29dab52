"""Real values as a port's integers. It needs only numpy, so that an export can carry this file."""

from typing import Any

import numpy as np


def by_input(port: Any, values: Any) -> np.ndarray:
    """One number, or one for each input. `values` broadcasts to the port's shape."""
    array = np.asarray(values, np.float64)
    return np.broadcast_to(array, port.shape).ravel() if array.ndim else array


def scaled(port: Any, frames: np.ndarray) -> np.ndarray:
    """Frames shaped (..., inputs), before rounding. `port` has an Input's fields."""
    if port.clips:
        frames = np.clip(frames, by_input(port, port.low), by_input(port, port.high))
    scale, offset = by_input(port, port.scale), by_input(port, port.offset)
    if frames.dtype == np.float32 and not offset.any() and np.all(np.frexp(scale)[0] == 0.5):
        return np.asarray(frames * scale.astype(np.float32))  # powers of two round nothing
    values = np.subtract(frames, offset, dtype=np.float64)
    values *= scale
    return np.asarray(values)


def encode(port: Any, frames: np.ndarray) -> np.ndarray:
    values = scaled(port, frames)
    return np.asarray(np.rint(values, out=values))


def decode(port: Any, integers: np.ndarray) -> np.ndarray:
    return np.asarray(integers / by_input(port, port.scale) + by_input(port, port.offset))
