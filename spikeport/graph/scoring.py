"""The arithmetic of a readout. It needs only numpy, so that an export can carry this file."""

from collections.abc import Callable
from typing import Any

import numpy as np


def _log_softmax(values: np.ndarray) -> np.ndarray:
    lowered = values - values.max(axis=-1, keepdims=True)
    return np.asarray(lowered - np.log(np.exp(lowered).sum(axis=-1, keepdims=True)))


ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "softmax": lambda values: np.exp(_log_softmax(values)),
    "log_softmax": _log_softmax,
    "sigmoid": lambda values: (np.tanh(values / 2) + 1) / 2,
    "tanh": np.tanh,
    "relu": lambda values: np.maximum(values, 0),
}
REDUCTIONS = {"sum": np.add, "mean": np.add, "max": np.maximum, "min": np.minimum}


def scores_of(readout: Any, output: np.ndarray) -> np.ndarray:
    """From (samples, steps, outputs) to (samples, scores). `readout` has a Readout's fields."""
    steps = range(output.shape[1])[readout.start : readout.stop]
    window = output[:, steps.start : steps.stop]
    return finished(readout, reduced(readout, window, steps.start), len(steps))


def reduced(readout: Any, output: np.ndarray, first_step: int) -> np.ndarray:
    """The total, or the extreme, of some consecutive steps."""
    if readout.each_step:
        output = ACTIVATIONS[readout.each_step](output.astype(np.float64))
    if readout.weights is not None:
        output = output * np.asarray(readout.weights)[first_step:][: output.shape[1], None]
    # Floats keep their precision, so that sums which tie in torch tie here.
    wide = output.dtype if output.dtype.kind == "f" else np.int64
    return np.asarray(REDUCTIONS[readout.over_time].reduce(output, axis=1, dtype=wide))


def finished(readout: Any, total: np.ndarray, steps: int) -> np.ndarray:
    """The scores, from what `reduced` gives for all `steps` of the window."""
    scores = total / steps if readout.over_time == "mean" else total
    if readout.matrix is not None:
        scores = scores @ np.asarray(readout.matrix).T
    if readout.gain is not None:
        scores = scores * np.asarray(readout.gain)
    if readout.offset is not None:
        scores = scores + np.asarray(readout.offset)
    return ACTIVATIONS[readout.then](scores.astype(np.float64)) if readout.then else scores
