"""Any float neuron as an integer one: each value gets a power-of-two scale that holds its peak."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from spikeport.neurons.arithmetic import FLOAT, evaluate
from spikeport.neurons.bounds import Interval
from spikeport.neurons.definition import MAX_COUNT, Neuron, initial, varying
from spikeport.neurons.simplify import Bounded, Simplifier
from spikeport.neurons.symbols import Listing
from spikeport.support.errors import ModelError

# Values stop here, so that the sum of two cannot leave 32 bits.
_WORKING_LIMIT = 2**29
# Scales lie this many bits apart, so that most values share one and need no shift between them.
_SCALE_SPACING = 3
_MOST_SHIFT = 61
_COMPARING = ("greater", "at_least", "minimum", "maximum")


@dataclass(frozen=True)
class Widths:
    state_limit: int
    sum_limit: int
    constant_bits: int
    toward_zero: bool  # products are rounded so, and otherwise to nearest


class FixedPoint(NamedTuple):
    """A scale is the integer that stands for a float value of one."""

    neuron: Neuron
    parameters: dict[str, np.ndarray]
    state_scales: dict[str, float]
    message_scale: float


def in_fixed_point(
    neuron: Neuron,
    parameters: Mapping[str, np.ndarray],
    peaks: Sequence[float],
    gain: float,
    widths: Widths,
    message_scale: float | None = None,
) -> FixedPoint:
    """`peaks` is the size that each operation must hold, and `gain` the scale of the ports' sums.

    With a `message_scale`, a power of two, a graded message is sent at that scale in 16 bits.
    """
    return _Lowering(neuron, parameters, peaks, gain, widths).run(message_scale)


def _is_whole(values: np.ndarray) -> bool:
    return bool(np.all(np.abs(values) <= MAX_COUNT) and np.all(values == np.rint(values)))


def _whole_operations(
    neuron: Neuron, constants: Mapping[int, np.ndarray], parameters: Mapping[str, np.ndarray]
) -> list[bool]:
    """Which operations give only whole numbers. Those, counters among them, are never scaled."""
    counters = {name for name in neuron.states if _is_whole(parameters[initial(name)])}
    while True:
        whole: list[bool] = []
        for number, (kind, operands, argument) in enumerate(neuron.operations):
            if number in constants:
                whole.append(_is_whole(constants[number]))
            elif kind == "read":
                whole.append(argument in counters)
            else:
                terms = operands[1:] if kind == "where" else operands
                always = kind in ("greater", "at_least", "quotient")
                whole.append(always or all(whole[each] for each in terms))
        still = {name for name, at in zip(neuron.states, neuron.updates, strict=True) if whole[at]}
        if counters <= still:
            return whole
        counters &= still


class _Scaled(NamedTuple):
    """A value times 2^exponent."""

    integer: Bounded
    exponent: int


class _Lowering:
    def __init__(
        self,
        neuron: Neuron,
        parameters: Mapping[str, np.ndarray],
        peaks: Sequence[float],
        gain: float,
        widths: Widths,
    ) -> None:
        self.neuron, self.given, self.gain, self.widths = neuron, parameters, gain, widths
        with np.errstate(all="ignore"):
            at_rest = dict.fromkeys(neuron.names, np.float64(0)) | dict(parameters)
            values = evaluate(neuron.operations, FLOAT, at_rest)
        varies = varying(neuron.operations, (*neuron.ports, *neuron.states))
        self.constants = {at: np.asarray(x, float) for at, x in enumerate(values) if not varies[at]}
        self.whole = _whole_operations(neuron, self.constants, parameters)
        self.peaks = [max(peak, 1.0 * whole) for peak, whole in zip(peaks, self.whole, strict=True)]
        for number, constant in self.constants.items():
            self.peaks[number] = float(np.abs(constant[np.isfinite(constant)]).max(initial=0))
        real = [x for at, x in enumerate(self.peaks) if varies[at] and not self.whole[at]]
        self.coarsest = self._finest(max(real, default=0) or 1)
        self.listing = Listing(integer=True)
        self.simplifier = Simplifier(self.listing)
        self.parameters: dict[str, np.ndarray] = {}
        self.values: dict[int, _Scaled] = {}

    def run(self, message_scale: float | None) -> FixedPoint:
        neuron = self.neuron
        updates = dict(zip(neuron.states, neuron.updates, strict=True))
        self.exponents = {name: self._state_exponent(name, at) for name, at in updates.items()}
        for name, exponent in self.exponents.items():
            self._parameter(initial(name), self.given[initial(name)], exponent)
        for number in range(len(neuron.operations)):
            if number not in self.constants:
                self.values[number] = self._operation(number)
        limit = self.widths.state_limit
        results = [
            self.simplifier.record("saturate", self._at(number, self.exponents[name]), limit)
            for name, number in updates.items()
        ]
        message, exponent = self._message(message_scale)
        operations, (*after, sent) = self.listing.pruned([x.value for x in (*results, message)])
        integers = Neuron(
            neuron.name,
            neuron.ports,
            neuron.states,
            tuple(self.parameters),
            operations,
            tuple(after),
            sent,
            neuron.sends,
            integer=True,
        )
        scales = {name: 2.0**exponent for name, exponent in self.exponents.items()}
        return FixedPoint(integers, self.parameters, scales, 2.0**exponent)

    def _finest(self, peak: float) -> int:
        return math.floor(math.log2(self.widths.state_limit / peak))

    def _exponent(self, peak: float) -> int:
        """A value that was always zero gets the coarsest scale, since it may come to anything."""
        spare = self._finest(peak) - self.coarsest if peak else 0
        return self.coarsest + (spare - spare % _SCALE_SPACING if spare > 0 else spare)

    def _state_exponent(self, name: str, update: int) -> int:
        start = self.given[initial(name)]
        if self.whole[update] and _is_whole(start):
            return 0
        return self._exponent(max(self.peaks[update], float(np.abs(start).max())))

    def _message(self, scale: float | None) -> _Scaled:
        number = self.neuron.message
        if self.neuron.sends not in ("events", "values"):
            return _Scaled(self._at(number, 0), 0)
        if scale is None:
            exponent = self._natural(number)
            return _Scaled(self._at(number, exponent), exponent)
        exponent = round(math.log2(scale))
        sent = self.simplifier.record("saturate", self._at(number, exponent), MAX_COUNT)
        return _Scaled(sent, exponent)

    def _natural(self, number: int) -> int:
        """The exponent that an operation has; or, for a constant, one that suits it."""
        if number in self.values:
            return self.values[number].exponent
        return 0 if self.whole[number] else self._exponent(self.peaks[number])

    def _record(self, kind: str, *given: Bounded | int) -> Bounded:
        result = self.simplifier.record(kind, *given)
        return self.simplifier.record("saturate", result, _WORKING_LIMIT)

    def _parameter(self, name: str, values: np.ndarray, exponent: int) -> Bounded:
        integers = np.rint(np.clip(values * 2.0**exponent, -_WORKING_LIMIT, _WORKING_LIMIT))
        integers = integers.astype(np.int64)
        taken = {*self.neuron.ports, *self.neuron.states}
        while name in taken or not np.array_equal(
            self.parameters.setdefault(name, integers), integers
        ):
            name += "_"
        return Bounded(self.listing.read(name), Interval.of(integers))

    def _at(self, number: int, exponent: int) -> Bounded:
        """An operation's value, times 2^exponent."""
        if number in self.constants:
            kind, _, argument = self.neuron.operations[number]
            if kind == "constant":
                scaled = round(argument * 2.0**exponent)
                return self.simplifier.constant(min(max(scaled, -_WORKING_LIMIT), _WORKING_LIMIT))
            name = argument if kind == "read" else f"constant_{number}"
            return self._parameter(name, self.constants[number], exponent)
        value, own = self.values[number]
        while own < exponent:
            more = min(exponent - own, 29)
            value, own = self._product(value, self.simplifier.constant(2**more), 0), own + more
        return self._product(value, self.simplifier.constant(1), own - exponent)

    def _product(self, left: Bounded, right: Bounded, bits: int) -> Bounded:
        kind = "decay" if self.widths.toward_zero else "product"
        return self._record(kind, left, right, min(bits, _MOST_SHIFT))

    def _operation(self, number: int) -> _Scaled:
        kind, operands, argument = self.neuron.operations[number]
        if kind == "read" and argument in self.exponents:
            within = Interval.within(self.widths.state_limit)
            return _Scaled(Bounded(self.listing.read(argument), within), self.exponents[argument])
        if kind == "read":
            total = Bounded(self.listing.read(argument), Interval.within(self.widths.sum_limit + 1))
            unit = np.asarray(1 / self.gain)
            return self._times(_Scaled(total, 0), f"{argument}_unit", unit, self.peaks[number])
        if kind in ("multiply", "decay"):
            return self._multiplied(number, kind, *operands)
        if kind == "quotient" and not np.all(self.constants.get(operands[1], 1) > 0):
            raise ModelError(f"{self.neuron.name} divides by a parameter that is not positive.")

        condition = [self._at(operands[0], self._natural(operands[0]))] if kind == "where" else []
        terms = operands[len(condition) :]
        exponent = self._shared_exponent(number, kind, terms)
        result = self._record(kind, *condition, *(self._at(each, exponent) for each in terms))
        return _Scaled(result, 0 if self.whole[number] else exponent)

    def _shared_exponent(self, number: int, kind: str, terms: tuple[int, ...]) -> int:
        if all(self.whole[each] for each in terms):
            return 0
        # A constant that is only compared may be clipped: a threshold of 1e9 is never reached.
        sized = [x for x in terms if x not in self.constants or kind not in _COMPARING]
        peak = max(self.peaks[each] for each in (*sized, *([] if self.whole[number] else [number])))
        own = [self._natural(x) for x in sized if x in self.values and not self.whole[x]]
        return min([self._exponent(peak), *own])

    def _multiplied(self, number: int, kind: str, left: int, right: int) -> _Scaled:
        for truth, other in ((left, right), (right, left)):
            if self.neuron.truths[truth] and not self.neuron.truths[other]:
                exponent, zero = self._natural(other), self.simplifier.constant(0)
                chosen = self._record("where", self._at(truth, 0), self._at(other, exponent), zero)
                return _Scaled(chosen, exponent)
        if self.whole[number]:
            both = self.neuron.truths[number]
            pair = self._at(left, 0), self._at(right, 0)
            return _Scaled(self._record("multiply", *pair) if both else self._product(*pair, 0), 0)
        if left in self.constants:
            left, right = right, left
        value = self.values[left]
        if right not in self.constants:
            factor = self.values[right]
            exact = value.exponent + factor.exponent
            exponent = min(self._exponent(self.peaks[number]), exact)
            return _Scaled(self._product(value.integer, factor.integer, exact - exponent), exponent)
        if kind == "decay" and self.peaks[right] <= 1 and not self.whole[left]:
            bits = self.widths.constant_bits - 1
            kept = self._record("decay", value.integer, self._at(right, bits), bits)
            return _Scaled(kept, value.exponent)
        is_named = self.neuron.operations[right].kind == "read"
        name = self.neuron.operations[right].argument if is_named else f"constant_{right}"
        # What was seen says little of the range, where only some neurons have a large factor.
        peak = max(self.peaks[number], self.peaks[left] * self.peaks[right] / 16)
        if self.whole[left]:
            exponent = self._exponent(peak)
            return _Scaled(self._product(value.integer, self._at(right, exponent), 0), exponent)
        return self._times(value, name, self.constants[right], peak)

    def _times(self, value: _Scaled, name: str, factor: np.ndarray, peak: float) -> _Scaled:
        """The factor gets all of the bits that a constant has."""
        exponent = self._exponent(peak)
        room = (2 ** (self.widths.constant_bits - 1) - 1) / (float(np.abs(factor).max()) or 1)
        bits = min(max(value.exponent + math.floor(math.log2(room)) - exponent, 0), _MOST_SHIFT)
        scaled = self._parameter(name, factor, exponent + bits - value.exponent)
        return _Scaled(self._product(value.integer, scaled, bits), exponent)
