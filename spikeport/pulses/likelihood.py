"""The ceiling for any recognizer: a classifier that knows the PRIs and the noise."""

import numpy as np

from spikeport.pulses.library import Library
from spikeport.pulses.simulator import PulseTrains
from spikeport.support.jit import kernel

_LEAST_RATE = 1e-3


def most_likely(
    trains: PulseTrains, library: Library, missing: float, spurious: float
) -> np.ndarray:
    """Sum, for each emitter, over every way to call pulses real or spurious. It ignores jitter."""
    missing, spurious = max(missing, _LEAST_RATE), max(spurious, _LEAST_RATE)
    arrivals, pulses = trains.arrivals, trains.arrivals.shape[1]
    least, most = library.spurious_widths
    scores = []
    for emitter in library.emitters:
        offsets = np.cumsum([0.0, *emitter.intervals])
        density = spurious * (1 - missing) / np.mean(emitter.intervals)
        # How much likelier each pulse's width and presence are if it is real.
        odds = np.exp(-0.5 * ((trains.widths - emitter.width) / library.width_error) ** 2)
        odds *= (most - least) / (library.width_error * np.sqrt(2 * np.pi) * density)
        sums, paths = np.empty(len(arrivals)), np.empty((pulses, len(emitter.intervals)))
        _sum_paths(arrivals, odds, offsets, missing, 2 * library.toa_error**2, paths, sums)
        scores.append(np.log(sums + 1e-300) + pulses * np.log(density) - density * arrivals[:, -1])
    return np.argmax(scores, axis=0)


@kernel
def _sum_paths(
    arrivals: np.ndarray,
    odds: np.ndarray,
    offsets: np.ndarray,
    missing: float,
    variance: float,
    paths: np.ndarray,
    sums: np.ndarray,
) -> None:
    """paths[pulse, place]: all ways in which this pulse is real, at this place in the cycle."""
    places, period = len(offsets) - 1, offsets[-1]
    interval = period / places
    for train in range(len(arrivals)):
        times = arrivals[train]
        sums[train] = missing ** (times[-1] / interval)
        for pulse in range(len(times)):
            for place in range(places):
                total = missing ** (times[pulse] / interval) / period
                for earlier in range(pulse):
                    for before in range(places):
                        left = times[pulse] - times[earlier] - (offsets[place] - offsets[before])
                        cycles = np.rint(left / period)
                        skipped, error = (
                            cycles * places + place - before - 1,
                            left - cycles * period,
                        )
                        if skipped >= 0 and error**2 < 50 * variance:
                            timing = np.exp(-0.5 * error**2 / variance) / np.sqrt(
                                2 * np.pi * variance
                            )
                            total += paths[earlier, before] * missing**skipped * timing
                paths[pulse, place] = total * (1 - missing) * odds[train, pulse]
                sums[train] += paths[pulse, place] * missing ** (
                    (times[-1] - times[pulse]) / interval
                )
