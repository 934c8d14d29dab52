"""Local timing structure (LTS) coding: the pulse paper's Eq. 19 to 22."""

from dataclasses import dataclass

import numpy as np

from spikeport.errors import DataError


@dataclass(frozen=True)
class LtsEncoder:
    """One step a pulse. It spikes at the pulse's distance to each earlier one, and at its width.

    Sizes are in microseconds, and the defaults are the paper's.
    """

    window: float = 5000.0
    time_unit: float = 5.0
    max_width: float = 3.5
    width_unit: float = 0.2

    @property
    def time_channels(self) -> int:
        return int(self.window / self.time_unit) + 1

    @property
    def channels(self) -> int:
        return self.time_channels + int(self.max_width / self.width_unit) + 1

    def __call__(self, arrivals: np.ndarray, widths: np.ndarray) -> np.ndarray:
        """From sorted (trains, pulses) arrays to spikes shaped (trains, pulses, channels)."""
        if arrivals.ndim != 2 or arrivals.shape != widths.shape:
            raise DataError("Arrival times and widths must both be shaped (trains, pulses).")
        if not (np.all(np.diff(arrivals) >= 0) and np.isfinite(arrivals + widths).all()):
            raise DataError("Arrival times must be in order, and times and widths finite.")
        spikes = np.zeros((*arrivals.shape, self.channels), np.uint8)
        for lag in range(1, arrivals.shape[1]):
            distance = arrivals[:, lag:] - arrivals[:, :-lag]
            if distance.min() >= self.window:
                break
            train, pulse = np.nonzero((distance > 0) & (distance < self.window))
            spikes[train, pulse + lag, (distance[train, pulse] / self.time_unit).astype(int)] = 1
        in_range = (widths >= 0) & (widths <= self.max_width)
        width_bin = np.where(in_range, widths / self.width_unit, 0).astype(int)
        np.put_along_axis(spikes, self.time_channels + width_bin[..., None], 1, axis=2)
        return spikes
