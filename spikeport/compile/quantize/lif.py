"""The quantizer's rules for Loihi's leaky integrate-and-fire neuron. See `NeuronRules`."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from spikeport.compile.quantize import registers
from spikeport.compile.quantize.bounds import DriveBound, Peaks
from spikeport.compile.quantize.grids import Grid
from spikeport.graph import FloatNeurons, IntegerPopulation, Population, Target
from spikeport.graph.program import DECAY_UNITY, MAX_WEIGHT_EXPONENT, STATE_LIMIT, SYNAPTIC_LIMIT
from spikeport.neuro_sim.result import Trace
from spikeport.support.errors import ModelError

_STATE_ROOM = STATE_LIMIT / registers.FINER
_NEAR_LIMIT = STATE_LIMIT * 7 // 8
_THRESHOLD_UNITS = 256  # rounding then moves a threshold by 0.2% at most
_PLAIN_WEIGHT = 256  # up to this, weights need no exponent, and so fit a netx file
_LONGEST_MEMORY = 64
_SPARE_ROOM = 2
# A voltage that hardly leaks has room for this many steps of the strongest input that there can be,
_WORST_STEPS = 256
# and, where that costs little precision, for this many steps of the input that was seen.
_LONG_RUN = 4096


class LifRules:
    sum_limit = SYNAPTIC_LIMIT
    scales_states_apart = False

    def __init__(self, population: Population, target: Target) -> None:
        self._exponents = target.weight_exponents
        self.population = registers.shift_voltage(population)
        keeps = population.current_keep, population.voltage_keep
        self.decay_factors = tuple(float(keep.mean()) for keep in keeps)
        self.takes_drive = bool(np.all(population.current_keep < 1))
        self.constant_drive = population.current_bias + population.voltage_bias * (1 - keeps[0])
        has_bias = population.current_bias.any() or population.voltage_bias.any()
        self.biased = bool(self.takes_drive and has_bias)
        self.lowest_exponent = -MAX_WEIGHT_EXPONENT if target.weight_exponents else 0

    def bound(self, drive: DriveBound, steps: int | None) -> Peaks:
        population = self.population
        settled = np.abs(registers.settled_current(population))
        current = drive.size * DECAY_UNITY / (registers.current_decay(population) + 1) + settled
        least_decay = DECAY_UNITY / (steps or _WORST_STEPS)
        decay = np.maximum(registers.voltage_decay(population), least_decay)
        voltage = (current + np.abs(population.voltage_bias)) * DECAY_UNITY / decay
        return _peaks(drive.size, current, voltage + np.abs(population.initial_voltage))

    def observed(self, run: Callable[[FloatNeurons], Trace]) -> Peaks:
        trace = run(self.population)
        assert trace.current is not None and trace.voltage is not None
        current = trace.current.reshape(*trace.current.shape[:2], -1)
        drive = current - self.population.current_bias.astype(np.float32)
        drive[:, 1:] -= current[:, :-1] * self.population.current_keep.astype(np.float32)
        return _peaks(drive, current, trace.voltage)

    def gain(self, grids: list[Grid], peaks: Peaks, most: float) -> float:
        population = self.population
        rooms = {"drive": SYNAPTIC_LIMIT - len(grids), "current": _STATE_ROOM}
        if population.graded:
            rooms["voltage"] = _STATE_ROOM
        safe = min((rooms[name] / peaks[name] for name in rooms if peaks[name]), default=math.inf)
        steps = [grid.step for grid in grids]
        largest_weight = max(grid.step * max(-grid.least, grid.most + 1) for grid in grids)
        plain = _PLAIN_WEIGHT / largest_weight
        allowed = 2**MAX_WEIGHT_EXPONENT / max(steps) if self._exponents else plain
        allowed = min(registers.largest_gain(population, self._exponents), allowed, most)
        allowed *= 1 + 1e-6

        # With no exponent below zero, no sum is floored. Go higher only with room to spare.
        gain = 1 / min(steps)
        wanted = max(self._needed_gain(grids, largest_weight), plain * (1 + 1e-6) / 2)
        while gain < wanted and 2 * gain <= min(allowed, safe / _SPARE_ROOM):
            gain *= 2
        while gain > min(allowed, safe):
            gain /= 2
        return gain

    def _needed_gain(self, grids: list[Grid], largest_weight: float) -> float:
        """Enough that truncated decays and rounded biases cost 0.2% of the threshold."""
        population = self.population
        if population.firing is None:
            # Where nothing decays, nothing is truncated, and the room is better kept.
            truncates = population.voltage_keep.min() < 1 or population.current_keep.any()
            return math.inf if truncates else 0.0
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

    def lasting_gain(self, peaks: Peaks, steps: int) -> float:
        if self.population.firing or not peaks["voltage"]:
            return math.inf
        keep = float(self.population.voltage_keep.max())
        later, seen = (np.sum(keep ** np.arange(each)) for each in (_LONG_RUN, steps))
        return float(_STATE_ROOM / peaks["voltage"] * seen / later)

    def snap(self, gain: float) -> float:
        units = float(self.population.threshold.max()) * gain
        return units / math.floor(units + 1e-9) if self.population.firing and units >= 1 else 1.0

    def integers(
        self,
        gain: float,
        exact: bool,
        drive: np.ndarray | float,
        peaks: Peaks,
        message_peak: int,
        message_scale: float | None = None,
    ) -> IntegerPopulation:
        population = replace(self.population, current_bias=self.population.current_bias + drive)
        integers = registers.integer_population(population, gain, exact, self._exponents)
        if population.firing or not message_peak:
            return integers
        if message_scale is not None:
            if (shift := round(math.log2(integers.scale / message_scale))) < 0:
                raise ModelError(
                    f"{population.name}: its weights are too large beside its voltage."
                )
            return replace(integers, message_shift=shift)
        octaves = math.log2(max(peaks["voltage"] * integers.scale / message_peak, 1))
        return replace(integers, message_shift=min(math.ceil(octaves), 23))

    def sent_peak(self, integers: IntegerPopulation, peaks: Peaks) -> float | None:
        return None

    def is_too_coarse(self, integers: IntegerPopulation) -> bool:
        needs_one = self.population.firing and self.population.threshold.any()
        return bool(needs_one and not integers.threshold.any())

    def input_fits(self, integers: IntegerPopulation, drive: DriveBound) -> bool:
        return currents_fit(integers, drive)

    def saturation_matters(self, trace: Trace) -> bool:
        """A neuron that stays far from its threshold spikes the same, however far that is."""
        assert trace.voltage is not None
        if not self.population.binary and (
            self.population.graded or trace.voltage.min() > -STATE_LIMIT
        ):
            return True
        by_neuron = np.moveaxis(trace.voltage, 1, -1)
        for sign, extremes in ((-1, -by_neuron.min(axis=-1)), (1, by_neuron.max(axis=-1))):
            # A trace shows the voltage after the reset, and so may stay short of the limit.
            sizes = sign * by_neuron[extremes >= _NEAR_LIMIT]
            was_there = np.maximum.accumulate(sizes >= _NEAR_LIMIT, axis=-1)
            if np.any(was_there & (sizes < STATE_LIMIT // 2)):
                return True
        return False


def _peaks(drive: np.ndarray, current: np.ndarray, voltage: np.ndarray) -> Peaks:
    named = {"drive": drive, "current": current, "voltage": voltage}
    return {name: float(max(values.max(), -values.min())) for name, values in named.items()}


def _currents(integers: IntegerPopulation, drive: DriveBound) -> tuple[np.ndarray, np.ndarray]:
    """How far down, and how far up, each current can go."""
    memory = registers.FINER * DECAY_UNITY / (integers.current_decay + 1)
    start = integers.initial_current
    return np.maximum(drive.down * memory, -start), np.maximum(drive.up * memory, start)


def currents_fit(integers: IntegerPopulation, drive: DriveBound) -> bool:
    largest = max(each.max() for each in _currents(integers, drive))
    return bool(drive.size.max() <= SYNAPTIC_LIMIT and largest <= STATE_LIMIT)


def voltages_fit(integers: IntegerPopulation, drive: DriveBound) -> bool:
    """A voltage is held by its leak, by its floor or by its reset."""
    down, up = _currents(integers, drive)
    fall, rise = np.maximum(down - integers.bias, 0), np.maximum(up + integers.bias, 0)
    # Without a leak, any push at all adds up past the limit.
    memory = DECAY_UNITY / np.maximum(integers.voltage_decay, 1 / STATE_LIMIT)
    firing, level = integers.firing, np.abs(integers.reset_level)
    start = np.maximum(np.abs(integers.initial_voltage), np.maximum(integers.floor, level))
    lowest = np.minimum(fall * memory, fall - np.minimum(integers.floor, 0))
    highest = rise * memory
    if firing and firing.reset != "none":
        taken = (
            np.inf if firing.reset == "value" else integers.reset_level * float(firing.max_spikes)
        )
        if not integers.binary:  # it spikes once for each threshold, and may take less than that
            taken = taken * np.where(level >= integers.threshold * registers.FINER, 1, 1e-9)
        # A reset that comes a step late lets a second step's input in.
        held = integers.threshold * float(registers.FINER) + rise * (
            1 if firing.timing == "now" else 2
        )
        highest = np.where(rise <= taken, np.minimum(highest, held), highest)
        if firing.reset == "subtract" and np.any(integers.reset_level < 0):
            return False
    return bool(np.max(np.maximum(lowest, highest) + start) <= STATE_LIMIT)
