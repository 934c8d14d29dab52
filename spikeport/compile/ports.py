"""Decide from data whether an input port carries spikes or real values."""

from dataclasses import replace

import numpy as np

from spikeport.compile.input_range import expecting
from spikeport.graph import MAX_COUNT, Input
from spikeport.support.errors import DataError


def port_for(port: Input, data: np.ndarray, graded: bool | None = None) -> Input:
    """Graded if asked for, or if `data` holds anything but whole counts; then scaled to fit it."""
    least, most = float(data.min()), float(data.max())
    if not np.isfinite([least, most]).all():
        raise DataError(f"{port.name}: the data holds NaN or infinity.")
    if graded is None:
        fractions = data.dtype.kind == "f" and any(np.any(each % 1) for each in data)
        graded = port.graded or fractions or least < 0 or most > MAX_COUNT
    if not graded or port.categories:
        return replace(port, graded=False, scale=1.0)
    return expecting(port, data)
