"""The range of each value in a step, from the ranges of what goes into it."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from spikeport.neurons.arithmetic import LARGEST, Rules, evaluate
from spikeport.neurons.definition import Neuron, initial

_WIDENING = 1.125
_MOST_WIDENINGS = 300
_AS_GOOD_AS_ENDLESS = 1e15


class Interval(NamedTuple):
    """Python numbers, so that those of an integer neuron are exact."""

    low: Any
    high: Any

    @classmethod
    def of(cls, values: np.ndarray) -> "Interval":
        return cls(values.min().item(), values.max().item())

    @classmethod
    def within(cls, size: float) -> "Interval":
        return cls(-size, size)

    @property
    def size(self) -> Any:
        return max(-self.low, self.high)

    def holds(self, other: "Interval") -> bool:
        return bool(self.low <= other.low and other.high <= self.high)

    def joined(self, other: "Interval") -> "Interval":
        return Interval(min(self.low, other.low), max(self.high, other.high))


ANY_INTEGER = Interval(-LARGEST - 1, LARGEST)
ANY_FLOAT = Interval.within(math.inf)
ZERO = Interval(0, 0)


def _by_corners(function: Callable[..., Any]) -> Callable[..., Interval]:
    """For a function of two values that takes its extremes where both are extreme."""

    def rule(left: Interval, right: Interval, *argument: int) -> Interval:
        corners = [function(x, y, *argument) for x in left for y in right]
        return ANY_FLOAT if any(x != x for x in corners) else Interval(min(corners), max(corners))

    return rule


def _comparison(holds: Callable[[Any, Any], bool]) -> Callable[..., Interval]:
    return _by_corners(lambda left, right: int(holds(left, right)))


def _where(condition: Interval, chosen: Interval, otherwise: Interval) -> Interval:
    if condition == ZERO:
        return otherwise
    return chosen.joined(otherwise) if condition.holds(ZERO) else chosen


def _absolute(value: Interval) -> Interval:
    return Interval(max(value.low, -value.high, 0), value.size)


def _float_quotient(value: Interval, divisor: Interval) -> Interval:
    if divisor.holds(ZERO):
        return ANY_FLOAT
    ratio = _by_corners(lambda x, y: x / y)(value, divisor)
    return Interval(ratio.low - 1, ratio.high)


times = _by_corners(lambda left, right: left * right if left and right else 0)

FLOAT_BOUNDS: Rules = {
    "constant": lambda value: Interval(value, value),
    "add": _by_corners(lambda left, right: left + right),
    "subtract": _by_corners(lambda left, right: left - right),
    "multiply": times,
    "decay": times,
    "absolute": _absolute,
    "quotient": _float_quotient,
    "minimum": _by_corners(min),
    "maximum": _by_corners(max),
    "greater": _comparison(lambda left, right: left > right),
    "at_least": _comparison(lambda left, right: left >= right),
    "where": _where,
}


def _wrapping(rule: Callable[..., Interval]) -> Callable[..., Interval]:
    def wrapped(*operands: Any) -> Interval:
        exact = rule(*operands)
        return exact if ANY_INTEGER.holds(exact) else ANY_INTEGER

    return wrapped


def _toward_zero(value: int, factor: int, bits: int) -> int:
    size = abs(value * factor) >> bits
    return size if value * factor > 0 else -size


def _fold(value: Interval, bits: int) -> Interval:
    half = 1 << bits - 1
    inside = Interval(1 - half, half)
    if inside.holds(value):
        return value
    return Interval(min(value.low + 2 * half, inside.low), max(value.high - 2 * half, inside.high))


def _shift(bits: int) -> int:
    return min(max(bits, 0), 31)


INTEGER_BOUNDS: Rules = {
    **FLOAT_BOUNDS,
    **{kind: _wrapping(FLOAT_BOUNDS[kind]) for kind in ("add", "subtract", "multiply", "absolute")},
    "product": _wrapping(_by_corners(lambda x, y, bits: x * y + (1 << bits >> 1) >> bits)),
    "decay": _wrapping(_by_corners(_toward_zero)),
    "quotient": _by_corners(lambda value, divisor: value // max(divisor, 1)),
    "shift_left": _wrapping(_by_corners(lambda value, bits: value << _shift(bits))),
    "shift_right": _by_corners(lambda value, bits: value >> _shift(bits)),
    "low_bits": lambda value, bits: Interval(0, (1 << bits) - 1),
    "saturate": lambda value, limit: Interval(*(min(max(x, -limit), limit) for x in value)),
    "fold": _fold,
}


def lasting_bounds(neuron: Neuron, given: Mapping[str, Interval]) -> list[Interval] | None:
    """What no operation leaves in a run of any length, with ports and parameters within `given`.

    The states' ranges are widened until a step leads back into them. None, if they never do.
    """
    states = {name: given[initial(name)] for name in neuron.states}
    rules = INTEGER_BOUNDS if neuron.integer else FLOAT_BOUNDS
    for _ in range(_MOST_WIDENINGS):
        values: list[Interval] = evaluate(neuron.operations, rules, {**given, **states})
        reached = dict(zip(states, (values[at] for at in neuron.updates), strict=True))
        if all(states[name].holds(reached[name]) for name in states):
            return values
        if max(each.size for each in reached.values()) > _AS_GOOD_AS_ENDLESS:
            break
        states = {name: _widened(states[name], reached[name], neuron.integer) for name in states}
    return None


def _widened(known: Interval, reached: Interval, integer: bool) -> Interval:
    low, high = known.joined(reached)
    extra = (high - low) * (_WIDENING - 1)
    extra = math.ceil(extra) if integer else extra
    return Interval(low - extra * (low < known.low), high + extra * (high > known.high))


def overflows(neuron: Neuron, values: list[Interval]) -> bool:
    """Whether an integer neuron might saturate or wrap, with its operations in these ranges."""
    return any(
        value == ANY_INTEGER or (kind in ("saturate", "fold") and value != values[operands[0]])
        for value, (kind, operands, _) in zip(values, neuron.operations, strict=True)
    )
