"""Fit a neuron's step to one layer: drop what its parameters make needless, and find a quick form.

While states and sums are small, nothing can overflow and most products fit 32 bits. The quick form
of an integer step relies on that, and the careful form takes over wherever it does not hold.
"""

import functools
import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from spikeport.graph import Neurons, Target
from spikeport.graph.program import sum_bits
from spikeport.neuro_sim.engine.layout import LANES, WORD
from spikeport.neurons.arithmetic import FLOAT, INTEGER, evaluate
from spikeport.neurons.bounds import (
    ANY_FLOAT,
    ANY_INTEGER,
    INTEGER_BOUNDS,
    Interval,
    overflows,
    times,
)
from spikeport.neurons.definition import Neuron, Operation, initial, varying
from spikeport.neurons.simplify import Bounded, Simplifier
from spikeport.neurons.symbols import Listing, Value, where
from spikeport.support.vectors import has_feature

# As many neurons as keep their state in registers.
_AT_ONCE = WORD if has_feature("avx512f") else WORD // 2
_LEAST_QUICK_SUM = 2**6
_MOST_NARROW_SHIFT = 30
_SPLIT = 15  # the low bits of a value, whose product with a 16-bit factor fits

Ranges = tuple[tuple[str, Interval], ...]


@dataclass(frozen=True)
class Step:
    """`careful` and `quick` number the operations that give the next states, then the message.

    The operations `constants` depend on parameters alone. The quick form holds for states and sums
    from minus their bounds to just below them, which are powers of two.
    """

    operations: tuple[Operation, ...]
    constants: tuple[int, ...]
    careful: tuple[int, ...]
    quick: tuple[int, ...] = ()
    state_bound: int = 0
    sum_bound: int = 0


@dataclass(frozen=True)
class Update:
    """All that decides a layer's machine code. `shared`: its neurons have the same parameters."""

    step: Step
    ports: tuple[str, ...]
    states: tuple[str, ...]
    binary: bool
    sum_limit: int | None  # None in float
    shared: bool
    lanes: int


def specialize(population: Neurons, target: Target | None) -> tuple[Update, list[np.ndarray]]:
    """Also gives the layer's rows of parameters: its initial states, then the step's constants."""
    neuron = population.neuron
    dtype, rules = (np.int64, INTEGER) if neuron.integer else (np.float32, FLOAT)
    with np.errstate(all="ignore"):
        parameters = {name: x.astype(dtype) for name, x in population.parameters.items()}
        ranges = tuple((name, Interval.of(values)) for name, values in parameters.items())
        widths = (target.state_bits, sum_bits(population, target)) if target else None
        step = _step(neuron, ranges, widths)
        at_rest = dict.fromkeys(neuron.names, dtype(0))
        values = evaluate(step.operations, rules, at_rest | parameters)
    rows = [parameters[initial(name)] for name in neuron.states]
    rows += [np.asarray(values[number]) for number in step.constants]
    update = Update(
        step,
        neuron.ports,
        neuron.states,
        population.binary,
        (1 << widths[1] - 1) - 1 if widths else None,
        shared=all(row.ndim == 0 for row in rows),
        lanes=LANES if population.size <= LANES else _AT_ONCE,
    )
    return update, rows


@functools.lru_cache(1024)
def _step(neuron: Neuron, ranges: Ranges, widths: tuple[int, int] | None) -> Step:
    listing = Listing(neuron.integer)
    simplifier = (_In32Bits if neuron.integer else Simplifier)(listing)
    anything = dict.fromkeys(neuron.names, ANY_INTEGER if neuron.integer else ANY_FLOAT)
    results = simplifier.step(neuron, anything | dict(ranges))
    count = len(results)
    bounds = _quick_bounds(neuron, ranges, *widths) if widths else None
    if bounds:
        results += simplifier.step(neuron, _within(neuron, ranges, *bounds))
    operations, numbers = listing.pruned(results)

    varies = varying(operations, (*neuron.ports, *neuron.states))
    used = {number for each in itertools.compress(operations, varies) for number in each.operands}
    constants = tuple(
        number
        for number in sorted(used.union(numbers))
        if not varies[number] and operations[number].kind != "constant"
    )
    careful, quick = tuple(numbers[:count]), tuple(numbers[count:])
    return Step(operations, constants, careful, quick, *(bounds or ()))


def _within(
    neuron: Neuron, ranges: Ranges, state_bound: int, sum_bound: int
) -> dict[str, Interval]:
    states = dict.fromkeys(neuron.states, Interval.within(state_bound))
    return states | dict.fromkeys(neuron.ports, Interval.within(sum_bound)) | dict(ranges)


def _quick_bounds(
    neuron: Neuron, ranges: Ranges, state_bits: int, sum_bits: int
) -> tuple[int, int] | None:
    """The quantizer leaves fourfold room, so a quarter of a state's range is where it works."""
    for state_bound in (1 << state_bits - 3, 1 << state_bits - 4):
        sum_bound = 1 << sum_bits - 1
        while sum_bound >= _LEAST_QUICK_SUM:
            given = _within(neuron, ranges, state_bound, sum_bound)
            if not overflows(neuron, evaluate(neuron.operations, INTEGER_BOUNDS, given)):
                return state_bound, sum_bound
            sum_bound //= 2
    return None


class _In32Bits(Simplifier):
    """Spells products out in 32-bit operations where it can, since vectors have twice as many."""

    def spelt_out(self, kind: str, operands: list[Bounded], argument: Any) -> Value:
        if kind in ("product", "decay"):
            left, right = operands
            if (narrow := self._narrow(kind, left, right, argument)) is not None:
                return narrow
        return super().spelt_out(kind, operands, argument)

    def _narrow(self, kind: str, left: Bounded, right: Bounded, bits: int) -> Value | None:
        if kind == "product" and left.range.size < right.range.size:
            left, right = right, left
        (value, values), (factor, factors), one = left, right, 1 << bits
        if bits > _MOST_NARROW_SHIFT:
            return None

        def shifted(exact: Value) -> Value:
            if kind == "product":
                return (exact + one // 2) >> bits
            negative = value < 0 if factors.low >= 0 else where(factor < 0, value > 0, value < 0)
            return where(negative, exact + (one - 1), exact) >> bits

        def fits(size: int) -> bool:
            return bool(size + one <= ANY_INTEGER.high)

        if fits(values.size * factors.size):
            return shifted(value * factor)
        # A slow decay loses little, and the loss is the smaller product.
        if fits(values.size * Interval(factors.low - one, factors.high - one).size):
            return value + shifted(value * (factor - one))
        least, most = times(values, factors)
        if fits(one * factors.size) and ANY_INTEGER.holds(
            Interval(least >> bits, -(-most >> bits))
        ):
            low = self.listing.record("low_bits", value, argument=bits)
            return (value >> bits) * factor + shifted(low * factor)
        narrow = fits(factors.size << _SPLIT) and fits(max(-least, most) >> _SPLIT - 1)
        if kind == "product" and bits > _SPLIT and narrow:
            low = self.listing.record("low_bits", value, argument=_SPLIT)
            high = (value >> _SPLIT) * factor + (low * factor >> _SPLIT)
            return high + (one >> _SPLIT + 1) >> bits - _SPLIT
        return None
