"""The quantizer's rules for any neuron, in general fixed point. See `NeuronRules`."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np

from spikeport.compile.quantize.bounds import DriveBound, Peaks
from spikeport.compile.quantize.grids import Grid
from spikeport.graph import FloatNeurons, GeneralIntegerPopulation, GeneralPopulation, Target
from spikeport.graph.program import MAX_WEIGHT_EXPONENT, sum_bits
from spikeport.neuro_sim.layerwise import step_values
from spikeport.neuro_sim.result import Trace
from spikeport.neurons.arithmetic import FLOAT, evaluate
from spikeport.neurons.bounds import Interval, lasting_bounds, overflows
from spikeport.neurons.definition import Neuron, Operation, initial
from spikeport.neurons.fixed_point import Widths, in_fixed_point
from spikeport.neurons.simplify import simplified
from spikeport.support.errors import ModelError

_TRIAL_STEPS = 256
_ROOM_TO_GROW = 8  # more, for a state on which no bound is known, as one that never leaks


class GeneralRules:
    """Its peaks are "drive", and one for each of the neuron's operations by number."""

    scales_states_apart = True

    def __init__(self, population: FloatNeurons, target: Target) -> None:
        self.population, self._target = population, target
        parameters = population.parameters
        # A correction may yet change the biases, so no zero among them is simplified away.
        corrected = population.with_drive(1).parameters
        fixed = [name for name, x in parameters.items() if np.array_equal(x, corrected[name])]
        shared = ((name, parameters[name].item()) for name in fixed if not parameters[name].ndim)
        self._neuron = simplified(population.neuron, tuple(shared))
        self.sum_limit = target.sum_limit
        self.lowest_exponent = -MAX_WEIGHT_EXPONENT if target.weight_exponents else 0
        self.takes_drive = len(population.neuron.ports) == 1
        self.constant_drive = next(x for name, x in parameters.items() if name not in fixed)
        self.biased = bool(self.takes_drive and self.constant_drive.any())

    @cached_property
    def decay_factors(self) -> tuple[float, ...]:
        """That of the first state that decays, which as a rule is the one that input reaches."""
        neuron = self._neuron
        values = self._values(dict.fromkeys((*neuron.ports, *neuron.states), np.zeros(())))
        factors = (values[each.operands[1]] for each in neuron.operations if each.kind == "decay")
        return (float(np.mean(np.abs(next(factors, bool(neuron.states))))),)

    def bound(self, drive: DriveBound, steps: int | None) -> Peaks:
        """Infinite, where none is known."""
        reach = Interval(-float(drive.down.max()), float(drive.up.max()))
        values = lasting_bounds(self._neuron, _ranges(self.population, reach))
        sizes = (
            [each.size for each in values] if values else [math.inf] * len(self._neuron.operations)
        )
        return _peaks(reach.size, sizes)

    def observed(self, run: Callable[[FloatNeurons], Trace]) -> Peaks:
        own, neuron = self.population, self._neuron
        watching = _keeping_sums(neuron)
        unset = dict.fromkeys(watching.parameters, 0.0)
        trace = run(GeneralPopulation(own.name, own.shape, watching, unset | dict(own.parameters)))
        recorded = [each.reshape(*each.shape[:2], -1) for each in trace.states.values()]
        sums = np.stack(recorded[len(neuron.states) :], axis=2)
        simple, sizes = GeneralPopulation(own.name, own.shape, neuron, own.parameters), []
        for sample in range(len(sums)):  # one at a time, since every operation's values are kept
            states = {name: trace.states[name][sample, None] for name in neuron.states}
            sizes.append(
                _sizes(step_values(simple, Trace(trace.output, states), sums[sample, None]))
            )
        return _peaks(float(np.abs(sums).max()), np.max(sizes, axis=0))

    def _values(self, given: dict[str, np.ndarray]) -> list[np.ndarray]:
        parameters = {name: x.astype(np.float32) for name, x in self.population.parameters.items()}
        with np.errstate(all="ignore"):
            return list(evaluate(self._neuron.operations, FLOAT, parameters | given))

    def gain(self, grids: list[Grid], peaks: Peaks, most: float) -> float:
        """The states have scales of their own, so the sums only need to fit."""
        steps = [grid.step for grid in grids]
        safe = (self.sum_limit - len(grids)) / peaks["drive"] if peaks["drive"] else math.inf
        gain = 1 / min(steps)
        while gain > min(safe, most, 2**MAX_WEIGHT_EXPONENT / max(steps) * (1 + 1e-6)):
            gain /= 2
        return gain

    def lasting_gain(self, peaks: Peaks, steps: int) -> float:
        return math.inf

    def snap(self, gain: float) -> float:
        return 1.0

    def integers(
        self,
        gain: float,
        exact: bool,
        drive: np.ndarray | float,
        peaks: Peaks,
        message_peak: int,
        message_scale: float | None = None,
    ) -> GeneralIntegerPopulation:
        neuron, target = self._neuron, self._target
        sizes = np.array([peaks[str(number)] for number in range(len(neuron.operations))])
        if not np.isfinite(sizes).all():
            sizes = self._sizes_in_trials(peaks["drive"])
        if message_peak and message_scale is None:
            message_scale = 2.0 ** math.floor(
                math.log2(message_peak / (sizes[neuron.message] or 1))
            )
        if not self._is_bounded:
            sizes = sizes * _ROOM_TO_GROW
        source = self.population.with_drive(drive)
        toward_zero = target.rounding == "toward zero"
        widths = Widths(target.state_limit, target.sum_limit, target.constant_bits, toward_zero)
        fixed = in_fixed_point(
            neuron, source.parameters, sizes.tolist(), gain, widths, message_scale
        )
        return GeneralIntegerPopulation(
            source.name,
            source.shape,
            fixed.neuron,
            fixed.parameters,
            gain,
            fixed.message_scale,
            fixed.state_scales,
            source,
        )

    @cached_property
    def _is_bounded(self) -> bool:
        return lasting_bounds(self._neuron, _ranges(self.population, Interval(-1, 1))) is not None

    def _sizes_in_trials(self, drive: float) -> np.ndarray:
        """With neither data nor a bound: what steady and random input of that size bring about."""
        neuron, own = self._neuron, self.population
        noise = np.random.default_rng(0).uniform(-drive, drive, (_TRIAL_STEPS, len(neuron.ports)))
        given = {name: own.parameters[initial(name)].astype(np.float32) for name in neuron.states}
        sizes = np.zeros(len(neuron.operations))
        for row in noise:
            sums = (np.array([[drive], [-drive], [each]], np.float32) for each in row)
            values = self._values(given | dict(zip(neuron.ports, sums, strict=True)))
            if not all(np.isfinite(values[number]).all() for number in neuron.updates):
                raise ModelError(
                    f"{own.name}: its state grows without bound under the strongest input that it "
                    "could get.\nCompile with calibration data."
                )
            given = {
                name: values[at] for name, at in zip(neuron.states, neuron.updates, strict=True)
            }
            sizes = np.maximum(sizes, _sizes(values))
        return sizes

    def sent_peak(self, integers: GeneralIntegerPopulation, peaks: Peaks) -> float | None:
        return None

    def is_too_coarse(self, integers: GeneralIntegerPopulation) -> bool:
        return False

    def input_fits(self, integers: GeneralIntegerPopulation, drive: DriveBound) -> bool:
        return bool(drive.size.max() <= self.sum_limit)

    def saturation_matters(self, trace: Trace) -> bool:
        return True


def never_overflows(integers: GeneralIntegerPopulation, drive: DriveBound, target: Target) -> bool:
    reach = Interval(-math.ceil(drive.down.max()), math.ceil(drive.up.max()))
    values = lasting_bounds(integers.neuron, _ranges(integers, reach))
    return (
        reach.size < 1 << sum_bits(integers, target) - 1
        and values is not None
        and not overflows(integers.neuron, values)
    )


def _ranges(
    population: FloatNeurons | GeneralIntegerPopulation, drive: Interval
) -> dict[str, Interval]:
    parameters = {name: Interval.of(values) for name, values in population.parameters.items()}
    return parameters | dict.fromkeys(population.neuron.ports, drive)


def _peaks(drive: float, sizes: Iterable[float]) -> Peaks:
    return {"drive": drive} | {str(number): float(size) for number, size in enumerate(sizes)}


def _sizes(values: Iterable[np.ndarray]) -> list[float]:
    return [float(np.abs(each).max(initial=0, where=np.isfinite(each))) for each in values]


def _keeping_sums(neuron: Neuron) -> Neuron:
    """The same neuron with a further state for each port, so that a trace shows its sums."""
    kept = tuple(f"sum_at_{port}_" for port in neuron.ports)
    reads = tuple(Operation("read", (), port) for port in neuron.ports)
    first = len(neuron.operations)
    return replace(
        neuron,
        states=neuron.states + kept,
        parameters=neuron.parameters + tuple(map(initial, kept)),
        operations=neuron.operations + reads,
        updates=neuron.updates + tuple(range(first, first + len(reads))),
    )
