"""What each operation computes, in numpy. It needs nothing else, so that an export can carry it."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

Rules = Mapping[str, Callable[..., Any]]
LARGEST = 2**31 - 1


def evaluate(operations: Iterable[Sequence[Any]], rules: Rules, given: Mapping[str, Any]) -> Any:
    """The value of each operation. `given` holds the ports, states and parameters by name.

    A rule takes its operation's operands, and then its argument if it has one.
    """
    values: list[Any] = []
    for kind, operands, argument in operations:
        if kind == "read":
            values.append(given[argument])
        else:
            extra = () if argument is None else (argument,)
            values.append(rules[kind](*(values[each] for each in operands), *extra))
    return values


def _choices(library: Any) -> Rules:
    return {
        "minimum": library.minimum,
        "maximum": library.maximum,
        "where": lambda condition, one, other: library.where(condition != 0, one, other),
    }


FLOAT: Rules = {
    **_choices(np),
    "constant": np.float32,
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "decay": operator.mul,
    "absolute": np.abs,
    "quotient": lambda value, divisor: np.floor(value / divisor),
    "greater": lambda left, right: np.float32(left > right),
    "at_least": lambda left, right: np.float32(left >= right),
}


def wrapped(value: Any) -> Any:
    """To 32 bits."""
    return (value + 2**31 & 2**32 - 1) - 2**31


def _fold(value: Any, bits: int) -> Any:
    half = 1 << bits - 1
    return value - 2 * half * (value > half) + 2 * half * (value <= -half)


def integer_rules(library: Any, as_int64: Callable[[Any], Any]) -> Rules:
    """For numpy or torch. Values have 32 bits, and are held in 64."""

    def product(left: Any, right: Any, bits: int) -> Any:
        return library.clip(left * right + (1 << bits >> 1) >> bits, -LARGEST - 1, LARGEST)

    def decay(value: Any, factor: Any, bits: int) -> Any:
        exact = value * factor
        return library.clip(library.sign(exact) * (abs(exact) >> bits), -LARGEST - 1, LARGEST)

    return {
        **_choices(library),
        "constant": as_int64,
        "add": lambda left, right: wrapped(left + right),
        "subtract": lambda left, right: wrapped(left - right),
        "multiply": lambda left, right: wrapped(left * right),
        "product": product,
        "decay": decay,
        "absolute": lambda value: wrapped(abs(value)),
        "quotient": lambda value, divisor: value // library.clip(divisor, 1, LARGEST),
        "greater": lambda left, right: as_int64(left > right),
        "at_least": lambda left, right: as_int64(left >= right),
        "shift_left": lambda value, bits: wrapped(value << library.clip(bits, 0, 31)),
        "shift_right": lambda value, bits: value >> library.clip(bits, 0, 31),
        "low_bits": lambda value, bits: value & (1 << bits) - 1,
        "saturate": lambda value, limit: library.clip(value, -limit, limit),
        "fold": _fold,
    }


INTEGER = integer_rules(np, np.int64)
