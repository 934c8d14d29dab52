"""Put one layer together: choose its gain so that it is precise and nothing overflows."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from spikeport.compile import linear
from spikeport.compile.quantizer import registers
from spikeport.compile.quantizer.grids import Grid
from spikeport.errors import ModelError
from spikeport.graph import IntegerPopulation, Population, Projection
from spikeport.graph.program import DECAY_UNITY, MAX_WEIGHT_EXPONENT, STATE_LIMIT, SYNAPTIC_LIMIT

_THRESHOLD_UNITS = 256  # rounding then moves a threshold by 0.2% at most
_SPARE_ROOM = 4
_MESSAGE_PEAK = 2**11  # a voltage that other layers read is cut down to this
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
    """A projection whose weights are whole multiples of its grid's step, per integer sent."""

    projection: Projection
    grid: Grid


@dataclass(frozen=True)
class Peaks:
    """The largest sizes that a layer reaches, in float units."""

    drive: float
    current: float
    voltage: float


@dataclass(frozen=True)
class IntegerLayer:
    population: IntegerPopulation
    projections: tuple[Projection, ...]
    sender: Sender


def assumed_sender(population: Population) -> Sender:
    if population.firing is None:
        return Sender(1.0, _MESSAGE_PEAK, signed=True)
    return Sender(1.0, min(population.firing.max_spikes, _ASSUMED_BURST), signed=False)


def bound_peaks(
    population: Population, parts: list[Rounded], senders: Mapping[str, Sender]
) -> Peaks:
    """What no input within the senders' peaks can exceed."""
    up, down = np.zeros((2, population.size))
    for part in parts:
        weights, sender = part.projection.weights, senders[part.projection.source]
        peaks = np.full(weights.shape[1], sender.peak * part.grid.step, np.float32)
        excites, inhibits = (
            linear.apply(replace(weights, values=np.maximum(sign * weights.values, 0)), peaks)
            for sign in (1, -1)
        )
        up += excites + inhibits * sender.signed
        down += inhibits + excites * sender.signed
    drive = np.maximum(up, down)
    settled = np.abs(registers.settled_current(population))
    current = drive * DECAY_UNITY / (registers.current_decay(population) + 1) + settled
    memory = DECAY_UNITY / np.maximum(
        registers.voltage_decay(population), DECAY_UNITY / _ASSUMED_STEPS
    )
    voltage = (current + np.abs(population.voltage_bias)) * memory + np.abs(
        population.initial_voltage
    )
    return Peaks(float(drive.max()), float(current.max()), float(voltage.max()))


def assemble(
    population: Population, parts: list[Rounded], peaks: Peaks, is_read: bool
) -> IntegerLayer:
    """`is_read`: another layer takes this one's output."""
    gain = _choose_gain(population, [part.grid.step for part in parts], peaks)
    projections = tuple(_with_exponent(part, gain) for part in parts)
    exact = all(part.grid.exact for part in parts)
    integers = registers.integer_population(population, gain, exact)
    if population.firing and np.any(
        (population.threshold > 0) & (population.threshold * gain < 0.5)
    ):
        raise ModelError(
            f"{population.name}: its threshold is too small beside its weights and biases to be "
            "told from zero.\nRaise the threshold, or compile with calibration data."
        )
    sender = assumed_sender(population)
    if population.graded and is_read:
        octaves = math.log2(max(peaks.voltage * integers.scale / _MESSAGE_PEAK, 1))
        integers = replace(integers, message_shift=math.ceil(octaves))
        sender = replace(sender, scale=integers.message_scale)
    return IntegerLayer(integers, projections, sender)


def _choose_gain(population: Population, steps: list[float], peaks: Peaks) -> float:
    state_room = STATE_LIMIT / registers.FINER
    rooms = [(SYNAPTIC_LIMIT - len(steps), peaks.drive), (state_room, peaks.current)]
    if population.graded:
        rooms.append((state_room, peaks.voltage))
    safe = min((room / peak for room, peak in rooms if peak), default=math.inf)
    allowed = min(registers.largest_gain(population), 2**MAX_WEIGHT_EXPONENT / max(steps))

    # With no exponent below zero, no sum is floored. Go higher only where there is room to spare.
    gain = 1 / min(steps)
    thresholds = population.threshold[population.threshold > 0] if population.firing else []
    wanted = _THRESHOLD_UNITS / min(thresholds) if len(thresholds) else math.inf
    while gain < wanted and 2 * gain <= min(allowed, safe / _SPARE_ROOM):
        gain *= 2
    while gain > min(allowed * (1 + 1e-9), safe):
        gain /= 2
    return gain


def _with_exponent(part: Rounded, gain: float) -> Projection:
    exponent = round(math.log2(part.grid.step * gain))
    weights = part.projection.weights
    if exponent < -MAX_WEIGHT_EXPONENT:
        coarser = np.rint(weights.values * 2.0 ** (exponent + MAX_WEIGHT_EXPONENT))
        weights, exponent = replace(weights, values=coarser), -MAX_WEIGHT_EXPONENT
    return replace(part.projection, weights=weights, exponent=exponent)
