"""Write a neuron as a Python function. It is called once, on symbols that record what it does."""

from __future__ import annotations

import inspect
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NoReturn

from spikeport.neurons.definition import (
    MAX_COUNT,
    Neuron,
    Operation,
    Sends,
    bias,
    initial,
    needed_by,
)
from spikeport.support.errors import ModelError, check_choice

State = SimpleNamespace  # a step function's first argument: its states and parameters


class Listing:
    """The operations recorded so far. One that is asked for again is not repeated."""

    def __init__(self, integer: bool) -> None:
        self.integer = integer
        self._numbers: dict[Operation, int] = {}

    @property
    def operations(self) -> tuple[Operation, ...]:
        return tuple(self._numbers)

    def record(self, kind: str, *operands: Value | float, argument: Any = None) -> Value:
        operation = Operation(kind, tuple(self.value(x).number for x in operands), argument)
        return Value(self, self._numbers.setdefault(operation, len(self._numbers)))

    def read(self, name: str) -> Value:
        return self.record("read", argument=name)

    def value(self, given: Value | float) -> Value:
        if isinstance(given, Value):
            return given
        if not isinstance(given, numbers.Real):
            raise ModelError(
                f"A step function works on its states, parameters, ports and plain numbers, not on "
                f"a {type(given).__name__}.\nDeclare values that differ by neuron as parameters."
            )
        whole = self.integer and isinstance(given, numbers.Integral)
        return self.record("constant", argument=int(given) if whole else float(given))

    def pruned(self, results: list[Value | float]) -> tuple[tuple[Operation, ...], list[int]]:
        """Only the operations that `results` need, and the results' numbers among them."""
        wanted = [self.value(each).number for each in results]
        operations = self.operations
        numbers = {old: new for new, old in enumerate(needed_by(operations, wanted))}
        kept = (
            Operation(kind, tuple(numbers[each] for each in operands), argument)
            for kind, operands, argument in (operations[old] for old in numbers)
        )
        return tuple(kept), [numbers[each] for each in wanted]


def _binary(kind: str, swapped: bool = False) -> Callable[[Value, Value | float], Value]:
    def record(own: Value, other: Value | float) -> Value:
        return own.listing.record(kind, *((other, own) if swapped else (own, other)))

    return record


@dataclass(frozen=True, eq=False)
class Value:
    """One number for each neuron. A comparison gives 0 or 1, and `&`, `|` and `~` combine those."""

    listing: Listing
    number: int

    __add__, __radd__ = _binary("add"), _binary("add", swapped=True)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", swapped=True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", swapped=True)
    __gt__, __lt__ = _binary("greater"), _binary("greater", swapped=True)
    __ge__, __le__ = _binary("at_least"), _binary("at_least", swapped=True)
    __and__, __or__ = _binary("multiply"), _binary("maximum")
    __floordiv__ = _binary("quotient")
    __lshift__, __rshift__ = _binary("shift_left"), _binary("shift_right")
    __array_ufunc__ = None  # or a numpy number on the left would take over

    def __eq__(self, other: Any) -> Value:  # type: ignore[override]
        return (self >= other) & (self <= other)

    def __ne__(self, other: Any) -> Value:  # type: ignore[override]
        return (self > other) | (self < other)

    def __neg__(self) -> Value:
        return 0 - self

    def __abs__(self) -> Value:
        return self.listing.record("absolute", self)

    def __invert__(self) -> Value:
        return self < 1

    def __truediv__(self, divisor: float) -> Value:
        if isinstance(divisor, Value):
            raise ModelError(
                "A step function divides only by plain numbers.\n"
                "Multiply by a parameter that holds the reciprocal."
            )
        return self * (1 / divisor)

    def __bool__(self) -> NoReturn:
        raise ModelError(
            "A step function cannot branch on a value, since all neurons take the same steps.\n"
            "Use where, minimum, maximum, & and | in place of if, min, max, and, or."
        )


def _record(kind: str, *operands: Value | float, argument: int | None = None) -> Value:
    symbols = [each for each in operands if isinstance(each, Value)]
    if not symbols:
        raise ModelError(f"`{kind}` needs a state, a parameter or a port among its operands.")
    return symbols[0].listing.record(kind, *operands, argument=argument)


def where(condition: Value, chosen: Value | float, otherwise: Value | float) -> Value:
    """`chosen` where the condition is not zero."""
    return _record("where", condition, chosen, otherwise)


def minimum(left: Value | float, right: Value | float) -> Value:
    return _record("minimum", left, right)


def maximum(left: Value | float, right: Value | float) -> Value:
    return _record("maximum", left, right)


def clip(value: Value, least: Value | float, most: Value | float) -> Value:
    return minimum(maximum(value, least), most)


def decay(value: Value, factor: Value | float, bits: int | None = None) -> Value:
    """value * factor, for a factor of -1 to 1. Integers round it toward zero, and so come to rest.

    In an integer neuron, a factor of one is 2^bits.
    """
    return _record("decay", value, factor, argument=bits)


def product(left: Value | float, right: Value | float, bits: int) -> Value:
    """Integers only: left * right / 2^bits, rounded to nearest."""
    return _record("product", left, right, argument=bits)


def saturate(value: Value, limit: int) -> Value:
    """Integers only: stop at +-limit. The engine counts each time that it does."""
    return _record("saturate", value, argument=limit)


def fold(value: Value, bits: int) -> Value:
    """Integers only: wrap around once, toward (-2^(bits - 1), 2^(bits - 1)]. That is counted."""
    return _record("fold", value, argument=bits)


def neuron(
    *,
    states: Mapping[str, float] | None = None,
    parameters: Mapping[str, float] | None = None,
    sends: Sends = "spikes",
    name: str | None = None,
    integer: bool = False,
) -> Callable[[Callable[..., Value]], Neuron]:
    """Define a neuron by its step function. `states` and `parameters` come with their defaults.

    The function's first argument holds the states and parameters, and each further one is an input
    port. It assigns the states' next values, and returns what the neuron sends:

    - "spikes": a comparison. "signed spikes": -1, 0 or 1. "counts": a whole number of spikes.
    - "events": a real value that is mostly zero. "values": a real value at every step.
    """
    at_rest = dict(states or {})
    named = dict(parameters or {}) | {initial(state): x for state, x in at_rest.items()}

    def define(step: Callable[..., Value]) -> Neuron:
        listing = Listing(integer)
        ports = tuple(inspect.signature(step).parameters)[1:]
        defaults = named if integer else dict.fromkeys(map(bias, ports), 0.0) | named
        before = {each: listing.read(each) for each in (*at_rest, *defaults)}
        sums = [listing.read(x) if integer else listing.read(x) + before[bias(x)] for x in ports]
        own = State(**before)
        try:
            message = listing.value(step(own, *sums))
        except AttributeError as error:
            if error.obj is own:
                check_choice(f"state or parameter of {step.__name__}", error.name, before)
            raise
        if sends in ("signed spikes", "counts"):
            message = clip(message // 1, *((0, MAX_COUNT) if sends == "counts" else (-1, 1)))
        for assigned, value in vars(own).items():
            if assigned not in at_rest and value is not before.get(assigned):
                raise ModelError(f"{step.__name__} assigns {assigned}, which is not a state of it.")
        operations, (*updates, sent) = listing.pruned(
            [*(getattr(own, x) for x in at_rest), message]
        )
        return Neuron(
            name or step.__name__,
            ports,
            tuple(at_rest),
            tuple(defaults),
            operations,
            tuple(updates),
            sent,
            sends,
            integer,
            tuple(defaults.values()),
        )

    return define
