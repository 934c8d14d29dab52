"""Put one layer together: choose its gain so that it is precise and nothing overflows."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from spikeport.compile.quantize import registers
from spikeport.compile.quantize.grids import Grid
from spikeport.graph import IntegerPopulation, Population, Projection, linear
from spikeport.graph.program import DECAY_UNITY, MAX_WEIGHT_EXPONENT, STATE_LIMIT, SYNAPTIC_LIMIT
from spikeport.targets.target import Target

_THRESHOLD_UNITS = 256  # rounding then moves a threshold by 0.2% at most
_PLAIN_WEIGHT = 256  # up to this, weights need no exponent, and so fit a netx file
_LONGEST_MEMORY = 64
_SPARE_ROOM = 2
MESSAGE_PEAK = 2**10  # a voltage that other layers read is cut down to this
_ASSUMED_STEPS = 4096  # for a readout that never leaks
_ASSUMED_BURST = 8  # for neurons that may spike any number of times in a step


@dataclass(frozen=True)
class Sender:
    """What a projection's source sends: `scale` for a float value of one, and `peak` at most."""

    scale: float
    peak: float
    signed: bool


@dataclass(frozen=True)
class Rounded:
    """A projection whose weights are whole multiples of its grid's step, per integer sent.

    `origin` is its place among the float layer's projections. Parted by sign, two share one.
    """

    projection: Projection
    origin: int
    grid: Grid

    @classmethod
    def of(cls, projection: Projection, origin: int, values: np.ndarray, grid: Grid) -> "Rounded":
        weights = replace(projection.weights, values=grid.nearest(values).astype(np.int16))
        return cls(replace(projection, weights=weights), origin, grid)


class Peaks(NamedTuple):
    """The largest sizes that a layer reaches, in float units."""

    drive: float
    current: float
    voltage: float

    def times(self, factor: float) -> "Peaks":
        return Peaks(*(each * factor for each in self))


@dataclass(frozen=True)
class IntegerLayer:
    """`source` is the float population with its corrections, and `parts` gave `projections`."""

    population: IntegerPopulation
    projections: tuple[Projection, ...]
    source: Population
    parts: tuple[Rounded, ...]


def assumed_sender(population: Population) -> Sender:
    if population.firing is None:
        return Sender(1.0, MESSAGE_PEAK, signed=True)
    return Sender(1.0, min(population.firing.max_spikes, _ASSUMED_BURST), signed=False)


def _bound_drive(projections: Iterable[Projection], senders: Mapping[str, Sender]) -> np.ndarray:
    up = down = np.zeros(())
    for projection in projections:
        weights, sender = projection.weights, senders[projection.source]
        peaks = np.full(weights.shape[1], sender.peak * 2.0**projection.exponent, np.float32)
        excites, inhibits = (
            linear.apply(replace(weights, values=np.maximum(sign * weights.values, 0)), peaks)
            for sign in (1, -1)
        )
        up = up + excites + inhibits * sender.signed
        down = down + inhibits + excites * sender.signed
    return np.asarray(np.maximum(up, down))


def bound_peaks(
    population: Population, projections: list[Projection], senders: Mapping[str, Sender]
) -> Peaks:
    """What no input within the senders' peaks can exceed."""
    drive = _bound_drive(projections, senders)
    settled = np.abs(registers.settled_current(population))
    current = drive * DECAY_UNITY / (registers.current_decay(population) + 1) + settled
    decay = np.maximum(registers.voltage_decay(population), DECAY_UNITY / _ASSUMED_STEPS)
    voltage = (current + np.abs(population.voltage_bias)) * DECAY_UNITY / decay
    voltage += np.abs(population.initial_voltage)
    return Peaks(float(drive.max()), float(current.max()), float(voltage.max()))


def cannot_overflow(layer: IntegerLayer, senders: Mapping[str, Sender]) -> bool:
    """Whether the integers prove that every sum fits 16 bits and that no current wraps."""
    integers = layer.population
    drive = _bound_drive(layer.projections, senders) + sum(
        p.exponent < 0 for p in layer.projections
    )
    settled = drive * registers.FINER * DECAY_UNITY / (integers.current_decay + 1)
    current = np.maximum(settled, np.abs(integers.initial_current))
    return bool(drive.max() <= SYNAPTIC_LIMIT and current.max() <= STATE_LIMIT)


def assemble(
    population: Population, parts: list[Rounded], peaks: Peaks, target: Target, message_peak: int
) -> IntegerLayer:
    """A voltage that other layers read is sent at `message_peak` at most; otherwise that is 0."""
    grids = [part.grid for part in parts]
    gain = choose_gain(population, grids, peaks, target)
    exact = all(grid.exact for grid in grids)
    integers = registers.integer_population(population, gain, exact, target.weight_exponents)
    if population.graded and message_peak:
        octaves = math.log2(max(peaks.voltage * integers.scale / message_peak, 1))
        integers = replace(integers, message_shift=min(math.ceil(octaves), 23))
    lowest = -MAX_WEIGHT_EXPONENT if target.weight_exponents else 0
    # An empty part is dropped, unless its projection has no other.
    filled = {part.origin for part in parts if part.projection.weights.values.any()}
    kept = (p for p in parts if p.projection.weights.values.any() or p.origin not in filled)
    projections = tuple(_with_exponent(part, gain, lowest) for part in kept)
    return IntegerLayer(integers, projections, population, tuple(parts))


def choose_gain(population: Population, grids: list[Grid], peaks: Peaks, target: Target) -> float:
    """The synaptic input that stands for a float one: a power of two over the grids' steps."""
    state_room = STATE_LIMIT / registers.FINER
    rooms = [(SYNAPTIC_LIMIT - len(grids), peaks.drive), (state_room, peaks.current)]
    if population.graded:
        rooms.append((state_room, peaks.voltage))
    safe = min((room / peak for room, peak in rooms if peak), default=math.inf)
    steps = [grid.step for grid in grids]
    largest_weight = max(grid.step * max(-grid.least, grid.most + 1) for grid in grids)
    plain = _PLAIN_WEIGHT / largest_weight
    allowed = 2**MAX_WEIGHT_EXPONENT / max(steps) if target.weight_exponents else plain
    allowed = min(registers.largest_gain(population, target.weight_exponents), allowed) * (1 + 1e-6)

    # With no exponent below zero, no sum is floored. Go higher only where there is room to spare.
    gain = 1 / min(steps)
    wanted = _needed_gain(population, grids, largest_weight)
    while (gain < wanted or 2 * gain <= plain * (1 + 1e-6)) and 2 * gain <= min(
        allowed, safe / _SPARE_ROOM
    ):
        gain *= 2
    while gain > min(allowed, safe):
        gain /= 2
    return gain


def _needed_gain(population: Population, grids: list[Grid], largest_weight: float) -> float:
    """Enough that truncated decays and rounded biases move the voltage by 0.2% of the threshold."""
    if population.firing is None:
        return math.inf
    current_memory, voltage_memory = (
        1 / max(1 - float(keep.max()), 1 / _LONGEST_MEMORY)
        for keep in (population.current_keep, population.voltage_keep)
    )
    inexact = population.voltage_bias.any() or population.current_bias.any()
    inexact |= population.current_keep.any() or population.voltage_keep.min() < 1
    units = 4 * current_memory * voltage_memory * inexact
    # A lone threshold is made whole by the choice of grid. Others have to be rounded.
    if population.threshold.ndim or any(grid.exact for grid in grids):
        units = max(units, _THRESHOLD_UNITS * bool(population.threshold.ndim or inexact))
    positive = population.threshold[population.threshold > 0]
    return float(max(units, 16) / (positive.min() if positive.size else largest_weight))


def _with_exponent(part: Rounded, gain: float, lowest: int) -> Projection:
    exponent = round(math.log2(part.grid.step * gain))
    weights = part.projection.weights
    if exponent < lowest:
        coarser = np.rint(weights.values * 2.0 ** (exponent - lowest))
        weights, exponent = replace(weights, values=coarser), lowest
    return replace(part.projection, weights=weights, exponent=exponent)
