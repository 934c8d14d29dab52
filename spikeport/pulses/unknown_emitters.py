"""Trains that are none of a library's emitters: other radars, near misses and noise."""

import numpy as np

from spikeport.pulses.library import Library
from spikeport.pulses.simulator import PulseTrains, Radars, Receiver, radars_of, receive

KINDS = {"other pattern": 0.5, "other PRI": 0.25, "other width": 0.1, "noise": 0.15}
_LONGEST_STAGGER = 6
_MARGIN = 2.5  # times a tolerance: what lies within it is neither known nor unknown


def simulate_unknown(
    rng: np.random.Generator,
    library: Library,
    receiver: Receiver,
    trains: int,
    pulses: int,
    kinds: dict[str, float] = KINDS,
) -> PulseTrains:
    """Their label is the number after the library's last."""
    shares = np.array(list(kinds.values()))
    kind = rng.choice(list(kinds), trains, p=shares / shares.sum())
    radars = _draw(rng, library, kind)
    while (known := _is_known(radars, library) & (kind != "noise")).any():
        for values, fresh in zip(radars, _draw(rng, library, kind[known]), strict=True):
            values[known] = fresh
    result = receive(rng, radars, receiver, pulses, np.full(trains, len(library.emitters)))
    noise = kind == "noise"
    gaps = rng.exponential(radars.intervals[noise, :1], (noise.sum(), pulses))
    result.arrivals[noise] = gaps.cumsum(axis=1) - gaps[:, :1]
    result.widths[noise] = rng.uniform(*receiver.spurious_widths, gaps.shape)
    result.spurious[noise] = True
    return result


def _draw(rng: np.random.Generator, library: Library, kind: np.ndarray) -> Radars:
    count = len(kind)
    own = radars_of(rng, library, rng.integers(len(library.emitters), size=count), 0.0)
    places = max(own.intervals.shape[1], _LONGEST_STAGGER)
    intervals = np.pad(own.intervals, ((0, 0), (0, places - own.intervals.shape[1])))
    everyone = [interval for each in library.emitters for interval in each.intervals]

    # Constant, jittered, staggered or sliding, around a PRI of a third to three times the
    # library's.
    centre = np.exp(rng.uniform(np.log(min(everyone) / 3), np.log(max(everyone) * 3), (count, 1)))
    spread = rng.uniform(-0.35, 0.35, (count, places))
    sliding = rng.random((count, 1)) < 0.15
    spread = np.where(sliding, spread[:, :1] * np.linspace(-1, 1, places), spread)
    lengths = np.maximum(rng.integers(-2, _LONGEST_STAGGER + 1, (count, 1)), 1)
    random = centre * (1 + spread) * (np.arange(places) < np.where(sliding, places, lengths))
    jitters = rng.uniform(0.05, 0.3, count) * (lengths[:, 0] == 1) * (rng.random(count) < 0.3)

    patterned = np.isin(kind, ("other pattern", "noise"))
    stretch = np.exp(rng.uniform(-0.35, 0.35, count) * (kind == "other PRI"))
    rewidened = (kind == "other width") | (patterned & (rng.random(count) < 0.4))
    widths = np.where(
        rewidened, rng.uniform(0.1, 1.6, count) * library.spurious_widths[1], own.widths
    )
    intervals = np.where(patterned[:, None], random, intervals * stretch[:, None])
    # Whatever its tolerances, a library leaves room for a radar that is much slower.
    slower = np.where(rng.random((count, 1)) < 0.02, 5, 1)
    return Radars(intervals * slower, widths, np.where(patterned, jitters, own.jitters))


def _is_known(radars: Radars, library: Library) -> np.ndarray:
    known = np.zeros(len(radars.widths), bool)
    lengths = np.count_nonzero(radars.intervals, axis=1)
    for each in library.emitters:
        size = len(each.intervals)
        ratios = np.sort(radars.intervals[:, :size], axis=1) / np.sort(each.intervals)
        slack = max(
            _MARGIN * each.pri_tolerance,
            each.jitter / 2,
            2 * library.toa_error / min(each.intervals),
        )
        same_width = np.abs(radars.widths - each.width) < max(
            _MARGIN * each.pw_tolerance * each.width, 4 * library.width_error
        )
        same_jitter = (radars.jitters > 0) == (each.jitter > 0)
        known |= (
            (lengths == size)
            & np.all(np.abs(ratios - 1) < slack, axis=1)
            & same_width
            & same_jitter
        )
    return known
