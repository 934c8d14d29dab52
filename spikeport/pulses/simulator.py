"""Intercepted pulse trains: the pulse paper's Eq. 2 and Table 1. Times are in microseconds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from spikeport.errors import SpikeportError, check_choice

TOA_ERROR = 2.0
WIDTH_ERROR = 0.1
SPURIOUS_WIDTHS = (1.7, 3.3)

Rate = float | tuple[float, float]


@dataclass(frozen=True)
class Emitter:
    """A radar that steps through `intervals` in turn."""

    name: str
    intervals: tuple[float, ...]
    width: float


PAPER_EMITTERS = (
    Emitter("1", (175,), 2),
    Emitter("2", (200,), 2),
    Emitter("3", (175, 200), 2),
    Emitter("4", (175, 200), 3),
    Emitter("5", (175, 200, 220), 3),
    Emitter("6", (175, 200, 220, 250), 3),
    Emitter("7", (175, 200, 220, 250, 320), 3),
)


@dataclass(frozen=True, eq=False)
class PulseTrains:
    """Arrival times, widths and whether each pulse is spurious, shaped (trains, pulses)."""

    arrivals: np.ndarray
    widths: np.ndarray
    spurious: np.ndarray
    labels: np.ndarray


def simulate_trains(
    trains: int,
    pulses: int = 40,
    missing: Rate = 0.0,
    spurious: Rate = 0.0,
    *,
    seed: int | np.random.Generator | None = None,
    emitters: Sequence[Emitter] = PAPER_EMITTERS,
    spurious_per: Literal["emitted", "received"] = "emitted",
) -> PulseTrains:
    """Trains of `pulses` received pulses, from emitters drawn at random.

    A rate given as (least, most) is drawn anew for each train. Each gap gets a Poisson number of
    spurious pulses with mean spurious * (1 - missing). The paper leaves open whether gaps lie
    between emitted or received pulses; between emitted ones is the harder reading.
    """
    check_choice("spurious_per", spurious_per, ("emitted", "received"))
    if trains < 1 or pulses < 1:
        raise SpikeportError("The numbers of trains and of pulses must be at least 1.")
    if not (
        0 <= np.min(missing) <= np.max(missing) <= 0.99
        and 0 <= np.min(spurious) <= np.max(spurious) <= 100
    ):
        raise SpikeportError("The missing rate must be 0 to 0.99, and the spurious rate 0 to 100.")
    rng = np.random.default_rng(seed)
    labels = rng.integers(len(emitters), size=trains)
    missing_rate, spurious_rate = (
        rng.uniform(np.min(rate), np.max(rate), (trains, 1)) for rate in (missing, spurious)
    )

    # Draw the real pulses that arrive; a geometric number were emitted from each to the next.
    emitted = rng.geometric(1 - missing_rate, (trains, pulses + 1))
    numbers = np.cumsum(emitted, axis=1)
    cycle_lengths = np.array([len(each.intervals) for each in emitters])[labels, None]
    numbers += rng.integers(cycle_lengths)
    real_times = np.empty(numbers.shape)
    for label, emitter in enumerate(emitters):
        cycles, place = np.divmod(numbers[labels == label], len(emitter.intervals))
        offsets = np.cumsum([0, *emitter.intervals])
        real_times[labels == label] = cycles * offsets[-1] + offsets[place]

    gaps = emitted[:, 1:] if spurious_per == "emitted" else np.ones((trains, pulses))
    extra = rng.poisson(spurious_rate * (1 - missing_rate) * gaps)
    return _received(rng, real_times, extra, np.array([e.width for e in emitters])[labels], labels)


def _received(
    rng: np.random.Generator,
    real_times: np.ndarray,
    extra: np.ndarray,
    real_widths: np.ndarray,
    labels: np.ndarray,
) -> PulseTrains:
    """Put `extra` spurious pulses into each gap, add measurement error, and keep the earliest."""
    trains, pulses = extra.shape
    gap = np.repeat(np.arange(extra.size), (extra + 1).ravel())
    is_spurious = np.diff(gap, prepend=-1) == 0
    begin, end = real_times[:, :-1].ravel()[gap], real_times[:, 1:].ravel()[gap]
    train = gap // pulses
    times = np.where(is_spurious, rng.uniform(begin, end), rng.normal(begin, TOA_ERROR))
    widths = np.where(
        is_spurious,
        rng.uniform(*SPURIOUS_WIDTHS, gap.size),
        rng.normal(real_widths[train], WIDTH_ERROR),
    )
    first = np.searchsorted(train, np.arange(trains))
    kept = np.lexsort((times, train))[first[:, None] + np.arange(pulses)]
    return PulseTrains(times[kept] - times[kept[:, :1]], widths[kept], is_spurious[kept], labels)
