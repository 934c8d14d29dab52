"""Pulses as spikes, one step a pulse: the pulse paper's Section 3.1 and Eq. 19 to 22."""

import math
from dataclasses import dataclass

import numpy as np

from spikeport.pulses.library import Library
from spikeport.support.errors import DataError
from spikeport.support.jit import kernel

_MOST_CHANNELS = 2**16
_USUAL_TIME_CHANNELS, _MOST_TIME_CHANNELS, _MOST_WIDTH_CHANNELS = 1000, 4000, 64


@dataclass(frozen=True)
class Encoder:
    """Sizes are in microseconds, and the defaults are the paper's. What is too large is bin 0.

    Local timing structure (LTS) coding spikes at the pulse's distance to each earlier one within
    the window, and at its width. `direct` coding takes the distance to the last pulse alone.
    """

    window: float = 5000.0
    time_unit: float = 5.0
    max_width: float = 3.5
    width_unit: float = 0.2
    direct: bool = False

    def __post_init__(self) -> None:
        if not (
            all(0 < size < math.inf for size in self.sizes)
            and self.window / self.time_unit + self.max_width / self.width_unit < math.inf
            and self.channels <= _MOST_CHANNELS
        ):
            raise DataError(
                f"An encoder needs positive sizes, and {_MOST_CHANNELS} channels at most."
            )

    @classmethod
    def for_library(cls, library: Library) -> "Encoder":
        """It sees two cycles or ten pulses of the slowest emitter, and resolves the fastest."""
        cycles = [each.intervals for each in library.emitters]
        shortest, longest = min(map(min, cycles)), max(map(max, cycles))
        window = max(
            np.clip(2 * sum(each), 10 * np.mean(each), 25 * np.mean(each)) for each in cycles
        )
        unit = min(max(2.5 * library.toa_error, window / _USUAL_TIME_CHANNELS), shortest / 10)
        if 2 * longest > unit * _MOST_TIME_CHANNELS:
            raise DataError(
                f"PRIs from {shortest:g} to {longest:g} us are too far apart for one recognizer.\n"
                "Train one for the fast emitters and one for the slow."
            )
        widest = max(each.width * (1 + 2 * each.pw_tolerance) for each in library.emitters)
        widest += 6 * library.width_error
        width_unit = max(2 * library.width_error, widest / _MOST_WIDTH_CHANNELS)
        return cls(float(min(window, unit * _MOST_TIME_CHANNELS)), float(unit), widest, width_unit)

    @property
    def sizes(self) -> tuple[float, ...]:
        return tuple(map(float, (self.window, self.time_unit, self.max_width, self.width_unit)))

    @property
    def time_channels(self) -> int:
        return int(self.window / self.time_unit) + 1

    @property
    def channels(self) -> int:
        return self.time_channels + int(self.max_width / self.width_unit) + 1

    def __call__(self, arrivals: np.ndarray, widths: np.ndarray) -> np.ndarray:
        """From sorted (trains, pulses) arrays to spikes shaped (trains, pulses, channels).

        A short train is padded with arrival times of NaN, which give no spikes.
        """
        if arrivals.ndim != 2 or arrivals.shape != widths.shape:
            raise DataError("Arrival times and widths must both be shaped (trains, pulses).")
        if np.isinf(arrivals).any() or not np.all(np.isfinite(widths) | np.isnan(arrivals)):
            raise DataError("Arrival times and widths must be finite. Only padding may be NaN.")
        if np.any(np.diff(arrivals) < 0):
            raise DataError("Arrival times must be in order.")
        spikes = np.zeros((*arrivals.shape, self.channels), np.uint8)
        _encode(
            np.array(arrivals, float, order="C"),
            np.array(widths, float, order="C"),
            self.settings,
            spikes,
        )
        return spikes

    @property
    def settings(self) -> np.ndarray:
        """As the kernels take it."""
        return np.array([*self.sizes, self.direct])

    def indices(self, arrivals: np.ndarray, widths: np.ndarray) -> np.ndarray:
        """Direct coding as an index of distance and one of width, shaped (trains, pulses, 2)."""
        return np.stack(
            [x.argmax(2) for x in np.split(self(arrivals, widths), [self.time_channels], 2)], 2
        )


@kernel
def encode_pulse(
    arrivals: np.ndarray, pulse: int, width: float, settings: np.ndarray, frame: np.ndarray
) -> None:
    window, time_unit, max_width, width_unit = settings[0], settings[1], settings[2], settings[3]
    frame[:] = 0
    if np.isnan(arrivals[pulse]):
        return
    if settings[4]:
        distance = arrivals[pulse] - arrivals[max(pulse - 1, 0)]
        frame[int(distance / time_unit) if 0 <= distance <= window else 0] = 1
    else:
        for earlier in range(pulse - 1, -1, -1):
            distance = arrivals[pulse] - arrivals[earlier]
            if not distance < window:
                break
            if distance > 0:
                frame[int(distance / time_unit)] = 1
    width_bin = int(width / width_unit) if 0 <= width <= max_width else 0
    frame[int(window / time_unit) + 1 + width_bin] = 1


@kernel
def _encode(
    arrivals: np.ndarray, widths: np.ndarray, settings: np.ndarray, spikes: np.ndarray
) -> None:
    for train in range(len(arrivals)):
        for pulse in range(arrivals.shape[1]):
            encode_pulse(
                arrivals[train], pulse, widths[train, pulse], settings, spikes[train, pulse]
            )
