"""Drop the operations that cannot change anything, given the ranges of what goes in."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from spikeport.neurons.bounds import (
    ANY_FLOAT,
    ANY_INTEGER,
    FLOAT_BOUNDS,
    INTEGER_BOUNDS,
    ZERO,
    Interval,
)
from spikeport.neurons.definition import Neuron
from spikeport.neurons.symbols import Listing, Value


class Bounded(NamedTuple):
    value: Value
    range: Interval


class Simplifier:
    """Records in `listing` the operations that can change something."""

    def __init__(self, listing: Listing) -> None:
        self.listing = listing
        self.bounds = INTEGER_BOUNDS if listing.integer else FLOAT_BOUNDS

    def step(self, neuron: Neuron, ranges: Mapping[str, Interval]) -> list[Value | float]:
        """The states' next values, then the message."""
        given = {name: Bounded(self.listing.read(name), x) for name, x in ranges.items()}
        rules = {kind: functools.partial(self.record, kind) for kind in self.bounds}
        message, states = neuron.step(rules, given)
        return [each.value for each in (*states.values(), message)]

    def constant(self, value: float) -> Bounded:
        return Bounded(self.listing.value(value), Interval(value, value))

    def record(self, kind: str, *given: Any) -> Bounded:
        """`given` is the operands, then any argument."""
        operands = [each for each in given if isinstance(each, Bounded)]
        argument = given[-1] if len(operands) < len(given) else None
        reached = self.bounds[kind](*(each.range for each in operands), *given[len(operands) :])
        if reached == ZERO:
            return self.constant(0)
        if same := self._unchanged(kind, operands, argument):
            return same
        return Bounded(self.spelt_out(kind, operands, argument), reached)

    def spelt_out(self, kind: str, operands: list[Bounded], argument: Any) -> Value:
        """A back end may choose other operations with the same result."""
        return self.listing.record(kind, *(each.value for each in operands), argument=argument)

    def _unchanged(self, kind: str, operands: list[Bounded], argument: Any) -> Bounded | None:
        """The operand that is the result as it stands, if there is one."""
        match kind, operands:
            case "add", [left, right] if left.range == ZERO:
                return right
            case "add" | "subtract" | "shift_left" | "shift_right", [left, right]:
                return left if right.range == ZERO else None
            case "multiply" | "decay" | "product", [left, right]:
                one = (1 << (argument or 0),) * 2
                return left if right.range == one else right if left.range == one else None
            case "quotient", [left, right] if self.listing.integer and right.range == (1, 1):
                return left
            case "minimum" | "maximum", [left, right]:
                for lower, upper in ((left, right), (right, left)):
                    if lower.range.high <= upper.range.low:
                        return lower if kind == "minimum" else upper
            case "where", [condition, chosen, otherwise]:
                if condition.range == ZERO:
                    return otherwise
                return None if condition.range.holds(ZERO) else chosen
            case "saturate", [value] if value.range.size <= argument:
                return value
            case "fold", [value] if value.range.size < 1 << argument - 1:
                return value
        return None


def simplified(neuron: Neuron, numbers: tuple[tuple[str, float], ...]) -> Neuron:
    """A neuron that does the same where these parameters have these values."""
    return simplified_within(neuron, tuple((name, Interval(x, x)) for name, x in numbers))


@functools.lru_cache(256)
def simplified_within(neuron: Neuron, known: tuple[tuple[str, Interval], ...]) -> Neuron:
    listing = Listing(neuron.integer)
    ranges = dict.fromkeys(neuron.names, ANY_INTEGER if neuron.integer else ANY_FLOAT) | dict(known)
    operations, (*updates, message) = listing.pruned(Simplifier(listing).step(neuron, ranges))
    return replace(neuron, operations=operations, updates=tuple(updates), message=message)
