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


_SHARED: Rules = {
    "minimum": np.minimum,
    "maximum": np.maximum,
    "where": lambda condition, chosen, otherwise: np.where(condition != 0, chosen, otherwise),
}

FLOAT: Rules = {
    **_SHARED,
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


def _wrapped(value: Any) -> Any:
    return (value + 2**31 & 2**32 - 1) - 2**31


def _product(left: Any, right: Any, bits: int) -> Any:
    return np.clip(left * right + (1 << bits >> 1) >> bits, -LARGEST - 1, LARGEST)


def _decay(value: Any, factor: Any, bits: int) -> Any:
    exact = value * factor
    return np.clip(np.sign(exact) * (np.abs(exact) >> bits), -LARGEST - 1, LARGEST)


def _fold(value: Any, bits: int) -> Any:
    half = 1 << bits - 1
    return value - 2 * half * (value > half) + 2 * half * (value <= -half)


# Values have 32 bits, and are held in int64.
INTEGER: Rules = {
    **_SHARED,
    "constant": np.int64,
    "add": lambda left, right: _wrapped(left + right),
    "subtract": lambda left, right: _wrapped(left - right),
    "multiply": lambda left, right: _wrapped(left * right),
    "product": _product,
    "decay": _decay,
    "absolute": lambda value: _wrapped(np.abs(value)),
    "quotient": lambda value, divisor: value // np.maximum(divisor, 1),
    "greater": lambda left, right: np.int64(left > right),
    "at_least": lambda left, right: np.int64(left >= right),
    "shift_left": lambda value, bits: _wrapped(value << np.clip(bits, 0, 31)),
    "shift_right": lambda value, bits: value >> np.clip(bits, 0, 31),
    "low_bits": lambda value, bits: value & (1 << bits) - 1,
    "saturate": lambda value, limit: np.clip(value, -limit, limit),
    "fold": _fold,
}
