"""Torch's elementwise functions in a neuron's operations. Each takes the function's arguments."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from spikeport.compile.importers.pytorch.equations.expressions import Expression

_HIGHEST_POWER = 8


def no_operation(name: str) -> str:
    return (
        f"`{name}` is not something that a synapse or a neuron can do.\n"
        "A neuron can add, multiply, compare, choose, clamp and round."
    )


def _where(condition: Expression, input: Any, other: Any) -> Expression:
    return condition.graph.make("where", condition, input, other)


def _minimum(input: Expression, other: Any) -> Expression:
    return input.graph.make("minimum", input, other)


def _maximum(input: Expression, other: Any) -> Expression:
    return input.graph.make("maximum", input, other)


def _clamp(input: Expression, min: Any = None, max: Any = None) -> Expression:
    raised = input if min is None else _maximum(input, min)
    return raised if max is None else _minimum(raised, max)


def _equal(input: Expression, other: Expression) -> Expression:
    return (input >= other) * (input <= other)


def _unequal(input: Expression, other: Any) -> Expression:
    return _maximum(input > other, input < other)


def _nonzero(input: Expression) -> Expression:
    return abs(input) > 0


def _floor_divide(input: Expression, other: Any) -> Expression:
    return input.graph.make("quotient", input, other)


def _ratio(value: Expression) -> tuple[Expression, Any]:
    """As a dividend and a divisor, so that counting thresholds takes no reciprocal."""
    if value.kind == "divide":
        return value.operands[0], value.operands[1]
    if value.kind == "multiply" and value.is_linear and np.all(value.operands[1].value > 0):
        return value.operands[0], 1 / value.operands[1].value
    return value, 1


def _floor(input: Expression) -> Expression:
    return _floor_divide(*_ratio(input))


def _truncated(input: Expression) -> Expression:
    if input.is_truth:
        return input
    value, divisor = _ratio(input)
    return _where(value >= 0, _floor_divide(value, divisor), -_floor_divide(-value, divisor))


def _round(input: Expression) -> Expression:
    """Halves go to the even number."""
    if input.function == "sigmoid":
        return input > 0.5
    return _floor_divide(input + 0.5, 2) - _floor_divide(0.5 - input, 2)


def _divide(input: Expression, other: Expression, rounding_mode: str | None = None) -> Expression:
    if rounding_mode == "floor":
        return _floor_divide(input, other)
    return _truncated(input / other) if rounding_mode else input / other


def _power(input: Expression, exponent: Expression) -> Expression:
    for count in range(1, _HIGHEST_POWER + 1):
        if exponent.equals(count):
            return reduce(Expression.__mul__, [input] * count)
    return input.graph.refused(no_operation("pow"), input, exponent)


def _two_to_the(bits: Expression) -> Expression:
    if not bits.is_constant:
        return bits.graph.refused(no_operation("pow"), bits)
    return bits.graph.constant(2**bits.value)


def _hardtanh(input: Expression, min_val: Any = -1, max_val: Any = 1, inplace: bool = False) -> Any:
    return _clamp(input, min_val, max_val)


Formulas = dict[str, Callable[..., Expression]]

LINEAR: Formulas = {
    "add": lambda input, other, alpha=1: input + other * alpha,
    "sub": lambda input, other, alpha=1: input - other * alpha,
    "mul": lambda input, other: input * other,
    "div": _divide,
    "neg": lambda input: -input,
    "lerp": lambda input, end, weight: input + (end - input) * weight,
    "addcmul": lambda input, tensor1, tensor2, value=1: input + tensor1 * tensor2 * value,
    "addcdiv": lambda input, tensor1, tensor2, value=1: input + tensor1 / tensor2 * value,
}
# A neuron fires by one of these.
STEPS: Formulas = {
    "gt": lambda input, other: input > other,
    "ge": lambda input, other: input >= other,
    "lt": lambda input, other: input < other,
    "le": lambda input, other: input <= other,
    "eq": _equal,
    "ne": _unequal,
    "heaviside": lambda input, values: (
        input >= 0 if values.equals(1) else (input > 0) + _equal(input, input * 0) * values
    ),
    "sign": lambda input: (input > 0) - (input < 0),
    "floor": _floor,
    "ceil": lambda input: -_floor(-input),
    "trunc": _truncated,
    "round": _round,
    "floor_divide": _floor_divide,
    "rounded_div": _divide,
    "nonzero_values": _nonzero,
}
_OTHERS: Formulas = {
    "where": _where,
    "masked_fill": lambda input, mask, value: _where(mask, value, input),
    "logical_and": lambda input, other: _nonzero(input) * _nonzero(other),
    "logical_or": lambda input, other: _maximum(_nonzero(input), _nonzero(other)),
    "logical_xor": lambda input, other: _unequal(_nonzero(input), _nonzero(other)),
    "logical_not": lambda input: abs(input) <= 0,
    "minimum": _minimum,
    "maximum": _maximum,
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda input, max: _clamp(input, None, max),
    "hardtanh": _hardtanh,
    "hardsigmoid": lambda input, inplace=False: _clamp(input / 6 + 0.5, 0, 1),
    "relu": lambda input, inplace=False: _maximum(input, 0),
    "relu6": lambda input, inplace=False: _clamp(input, 0, 6),
    "leaky_relu": lambda input, negative_slope=0.01, inplace=False: _where(
        input > 0, input, input * negative_slope
    ),
    "threshold": lambda input, threshold, value, inplace=False: _where(
        input > threshold, input, value
    ),
    "hardshrink": lambda input, lambd=0.5: _where(abs(input) > lambd, input, 0),
    "softshrink": lambda input, lambd=0.5: input - _clamp(input, -lambd, lambd),
    "abs": abs,
    "rshift": lambda input, other: _floor_divide(input, _two_to_the(other)),
    "lshift": lambda input, other: input * _two_to_the(other),
    "square": lambda input: input * input,
    "pow": _power,
    "remainder": lambda input, other: input - _floor_divide(input, other) * other,
    "fmod": lambda input, other: input - _truncated(input / other) * other,
    "frac": lambda input: input - _truncated(input),
}
FORMULAS = LINEAR | STEPS | _OTHERS
# No neuron has these. They are followed all the same, since a surrogate gradient may hold them.
_SMOOTH = """
    sigmoid tanh exp expm1 exp2 log log1p log2 sqrt rsqrt reciprocal atan erf erfc sin cos
    softplus softsign elu gelu silu rpow
"""
ELEMENTWISE = {*FORMULAS, *_SMOOTH.split()}
