"""Intercepted pulse trains: the pulse paper's Eq. 2. Times are in microseconds."""

from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from spikeport.pulses.library import PAPER_LIBRARY, Library
from spikeport.support.errors import SpikeportError, check_choice

MAX_PULSES = 10**8

Rate = float | tuple[float, float]
Seed = int | np.random.Generator | None


@dataclass(frozen=True, eq=False)
class PulseTrains:
    """Arrival times, widths and whether each pulse is spurious, shaped (trains, pulses).

    `labels` are class numbers; for interleaved trains, whether each class is present.
    """

    arrivals: np.ndarray
    widths: np.ndarray
    spurious: np.ndarray
    labels: np.ndarray

    def __add__(self, other: "PulseTrains") -> "PulseTrains":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return PulseTrains(*map(np.concatenate, pairs))


class Radars(NamedTuple):
    """One for each train. A row of `intervals` is padded with zeros."""

    intervals: np.ndarray
    widths: np.ndarray
    jitters: np.ndarray


class Receiver(NamedTuple):
    """A rate given as (least, most) is drawn anew for each train."""

    missing: Rate
    spurious: Rate
    toa_error: float
    width_error: float
    spurious_widths: tuple[float, float]
    spurious_per: str = "emitted"

    @classmethod
    def of(
        cls, library: Library, missing: Rate, spurious: Rate, per: str = "emitted"
    ) -> "Receiver":
        check_choice("spurious_per", per, ("emitted", "received"))
        if not (
            0 <= np.min(missing) <= np.max(missing) <= 0.99
            and 0 <= np.min(spurious) <= np.max(spurious) <= 20
        ):
            raise SpikeportError(
                "The missing rate must be 0 to 0.99, and the spurious rate 0 to 20."
            )
        return cls(
            missing, spurious, library.toa_error, library.width_error, library.spurious_widths, per
        )


def simulate_trains(
    trains: int,
    pulses: int = 40,
    missing: Rate = 0.0,
    spurious: Rate = 0.0,
    *,
    seed: Seed = None,
    library: Library = PAPER_LIBRARY,
    pri_error: float | Literal["tolerance"] = 0.0,
    spurious_per: str = "emitted",
) -> PulseTrains:
    """Trains of `pulses` received pulses, from emitters drawn at random.

    Each gap gets a Poisson number of spurious pulses with mean spurious * (1 - missing). The paper
    leaves open whether gaps lie between "emitted" or "received" pulses; the first is harder.
    Each train's PRIs are off by up to the share `pri_error`, or a little past their tolerance.
    """
    check_size(trains, pulses)
    rng = np.random.default_rng(seed)
    labels = rng.integers(len(library.emitters), size=trains)
    receiver = Receiver.of(library, missing, spurious, spurious_per)
    return receive(rng, radars_of(rng, library, labels, pri_error), receiver, pulses, labels)


def simulate_interleaved(
    trains: int,
    pulses: int = 40,
    missing: Rate = 0.0,
    spurious: Rate = 0.0,
    *,
    emitters: tuple[int, int] = (2, 3),
    seed: Seed = None,
    library: Library = PAPER_LIBRARY,
    pri_error: float | Literal["tolerance"] = 0.0,
) -> PulseTrains:
    """Streams of `pulses` pulses in all, each from a least to a most number of different
    emitters.
    """
    rng, classes = np.random.default_rng(seed), len(library.emitters)
    least, most = (min(each, classes) for each in emitters)
    check_size(trains * most, pulses)
    labels = rng.permuted(np.tile(np.arange(classes), (trains, 1)), axis=1)[:, :most]
    on = np.arange(most) < rng.integers(least, most + 1, (trains, 1))
    radars = radars_of(rng, library, labels.ravel(), pri_error)
    apart = receive(rng, radars, Receiver.of(library, missing, spurious), pulses, labels.ravel())
    starts = rng.random((trains * most, 1)) * radars.intervals.max(axis=1, keepdims=True)
    arrivals = np.where(on.reshape(-1, 1), apart.arrivals + starts, np.inf).reshape(trains, -1)
    first = np.argsort(arrivals, axis=1)[:, :pulses]
    arrivals, *others = (
        np.take_along_axis(x.reshape(trains, -1), first, 1)
        for x in (arrivals, apart.widths, apart.spurious)
    )
    present = np.zeros((trains, classes), bool)
    np.put_along_axis(present, labels, on, axis=1)
    return PulseTrains(arrivals - arrivals[:, :1], others[0], others[1], present)


def check_size(trains: int, pulses: int) -> None:
    if trains < 1 or pulses < 1 or trains * pulses > MAX_PULSES:
        raise SpikeportError(
            f"Trains and pulses must be at least 1, and {MAX_PULSES:,} pulses in all at most."
        )


def radars_of(
    rng: np.random.Generator, library: Library, labels: np.ndarray, pri_error: Any
) -> Radars:
    emitters = library.emitters
    intervals = np.zeros((len(emitters), max(len(each.intervals) for each in emitters)))
    for row, each in zip(intervals, emitters, strict=True):
        row[: len(each.intervals)] = each.intervals
    numbers = np.array([(e.width, e.jitter, e.pri_tolerance, e.pw_tolerance) for e in emitters])
    widths, jitters, *tolerances = numbers[labels].T
    if pri_error != "tolerance" and not 0 <= pri_error <= 0.5:
        raise SpikeportError(f"The PRI error is a share from 0 to 0.5, not {pri_error}.")
    # Past the tolerance, so that a radar at its very edge is not at the edge of what was learnt.
    shares = 1.25 * np.array(tolerances) if pri_error == "tolerance" else [[pri_error], [0]]
    stretch, widen = 1 + shares * rng.uniform(-1, 1, (2, len(labels)))
    return Radars(intervals[labels] * stretch[:, None], widths * widen, jitters)


def receive(
    rng: np.random.Generator, radars: Radars, receiver: Receiver, pulses: int, labels: np.ndarray
) -> PulseTrains:
    trains = len(radars.widths)
    missing, spurious = (rng.uniform(np.min(x), np.max(x), (trains, 1)) for x in receiver[:2])
    # Draw the real pulses that arrive; a geometric number were emitted from each to the next.
    emitted = rng.geometric(1 - missing, (trains, pulses + 1))
    lengths = np.count_nonzero(radars.intervals, axis=1, keepdims=True)
    cycles, place = np.divmod(np.cumsum(emitted, axis=1) + rng.integers(lengths), lengths)
    offsets = np.pad(np.cumsum(radars.intervals, axis=1), ((0, 0), (1, 0)))
    times = cycles * offsets[:, -1:] + np.take_along_axis(offsets, place, axis=1)
    if (jittery := radars.jitters > 0).any():
        counts = emitted[jittery]
        sums = np.add.reduceat(rng.uniform(-1, 1, counts.sum()), counts.cumsum() - counts.ravel())
        reach = (radars.jitters[:, None] * offsets[:, -1:] / lengths)[jittery]
        times[jittery] += np.cumsum(sums.reshape(counts.shape), axis=1) * reach

    gaps = emitted[:, 1:] if receiver.spurious_per == "emitted" else np.ones((trains, pulses))
    extra = rng.poisson(spurious * (1 - missing) * gaps)
    widths = rng.normal(radars.widths[:, None], receiver.width_error, extra.shape)
    measured = rng.normal(times, receiver.toa_error)
    return replace(
        with_spurious(rng, measured, widths, extra, receiver.spurious_widths), labels=labels
    )


def with_spurious(
    rng: np.random.Generator,
    times: np.ndarray,
    widths: np.ndarray,
    extra: np.ndarray,
    width_range: tuple[float, float],
) -> PulseTrains:
    """Put `extra` pulses into each gap of `times`, and keep as many pulses as there are gaps."""
    trains, pulses = extra.shape
    # Gaps that lie past the last pulse to be kept need none.
    extra = extra * (np.cumsum(extra + 1, axis=1) - extra <= pulses + 1)
    gap = np.repeat(np.arange(extra.size), (extra + 1).ravel())
    is_spurious = np.diff(gap, prepend=-1) == 0
    begin, end = times[:, :-1].ravel()[gap], times[:, 1:].ravel()[gap]
    arrivals = np.where(is_spurious, begin + (end - begin) * rng.random(gap.size), begin)
    sizes = np.where(is_spurious, rng.uniform(*width_range, gap.size), widths.ravel()[gap])
    train = gap // pulses
    first = np.searchsorted(train, np.arange(trains))
    kept = np.lexsort((arrivals, train))[first[:, None] + np.arange(pulses)]
    return PulseTrains(
        arrivals[kept] - arrivals[kept[:, :1]],
        sizes[kept],
        is_spurious[kept],
        np.zeros(trains, int),
    )
