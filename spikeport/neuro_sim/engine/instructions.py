"""Each operation of a neuron as LLVM instructions on a vector of neurons."""

import functools
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from spikeport.neuro_sim.engine.layout import SATURATIONS, WRAPS
from spikeport.neurons.bounds import ANY_INTEGER

BIT, INT32, INT64 = ir.IntType(1), ir.IntType(32), ir.IntType(64)
FLOAT32 = ir.FloatType()


class Instructions:
    """A method for each kind of operation. A comparison stays a mask until a number is needed.

    `count` is told of a counter's column, and of the lanes that overflow.
    """

    def __init__(
        self, builder: ir.IRBuilder, element: ir.Type, lanes: int, count: Callable[[int, Any], None]
    ) -> None:
        self.builder, self.lanes, self.count = builder, lanes, count
        self.vector = ir.VectorType(element, lanes)
        self.integer = element == INT32

    def constant(self, value: float, kind: ir.VectorType | None = None) -> ir.Value:
        return self.broadcast((kind or self.vector).element(value))

    def broadcast(self, scalar: ir.Value) -> ir.Value:
        blank = zeros(ir.VectorType(scalar.type, self.lanes))
        first = self.builder.insert_element(blank, scalar, INT32(0))
        return self.builder.shuffle_vector(first, blank, zeros(ir.VectorType(INT32, self.lanes)))

    def number(self, value: ir.Value) -> ir.Value:
        if not _is_mask(value):
            return value
        return (self.builder.zext if self.integer else self.builder.uitofp)(value, self.vector)

    def mask(self, value: ir.Value) -> ir.Value:
        """Where it is not zero."""
        if _is_mask(value):
            return value
        compare = self.builder.icmp_signed if self.integer else self.builder.fcmp_unordered
        return compare("!=", value, zeros(self.vector))

    def _arithmetic(self, name: str, left: ir.Value, right: ir.Value) -> ir.Value:
        instruction = getattr(self.builder, name if self.integer else f"f{name}")
        return instruction(self.number(left), self.number(right))

    def _compare(self, symbol: str, left: ir.Value, right: ir.Value) -> ir.Value:
        compare = self.builder.icmp_signed if self.integer else self.builder.fcmp_ordered
        return compare(symbol, self.number(left), self.number(right))

    def add(self, left: ir.Value, right: ir.Value) -> ir.Value:
        return self._arithmetic("add", left, right)

    def subtract(self, left: ir.Value, right: ir.Value) -> ir.Value:
        return self._arithmetic("sub", left, right)

    def multiply(self, left: ir.Value, right: ir.Value) -> ir.Value:
        if _is_mask(left) and _is_mask(right):
            return self.builder.and_(left, right)
        return self._arithmetic("mul", left, right)

    def greater(self, left: ir.Value, right: ir.Value) -> ir.Value:
        return self._compare(">", left, right)

    def at_least(self, left: ir.Value, right: ir.Value) -> ir.Value:
        return self._compare(">=", left, right)

    def where(self, condition: ir.Value, chosen: ir.Value, otherwise: ir.Value) -> ir.Value:
        if chosen.type != otherwise.type:
            chosen, otherwise = self.number(chosen), self.number(otherwise)
        return self.builder.select(self.mask(condition), chosen, otherwise)

    def minimum(self, left: ir.Value, right: ir.Value) -> ir.Value:
        return self.where(self.greater(left, right), right, left)

    def maximum(self, left: ir.Value, right: ir.Value) -> ir.Value:
        if _is_mask(left) and _is_mask(right):
            return self.builder.or_(left, right)
        return self.where(self.greater(right, left), right, left)

    def _clip(self, value: ir.Value, least: int, most: int) -> ir.Value:
        value = self.number(value)
        raised = self.maximum(value, self.constant(least, value.type))
        return self.minimum(raised, self.constant(most, value.type))

    def _intrinsic(self, name: str, value: ir.Value) -> ir.Value:
        suffix = f"v{self.lanes}{value.type.element.intrinsic_name}"
        kind = ir.FunctionType(value.type, [value.type])
        function = cgutils.get_or_insert_function(
            self.builder.module, kind, f"llvm.{name}.{suffix}"
        )
        return self.builder.call(function, [value])

    def absolute(self, value: ir.Value) -> ir.Value:
        if self.integer:
            return self.maximum(value, self.subtract(self.constant(0), value))
        return self._intrinsic("fabs", self.number(value))

    def quotient(self, value: ir.Value, divisor: ir.Value) -> ir.Value:
        if not self.integer:
            return self._intrinsic("floor", self._arithmetic("div", value, divisor))
        # Vectors have no integer division. In 53 bits, no quotient rounds up to a whole number.
        doubles = ir.VectorType(ir.DoubleType(), self.lanes)
        operands = self.number(value), self.maximum(divisor, self.constant(1))
        ratio = self.builder.fdiv(*(self.builder.sitofp(each, doubles) for each in operands))
        return self.builder.fptosi(self._intrinsic("floor", ratio), self.vector)

    def product(self, left: ir.Value, right: ir.Value, bits: int) -> ir.Value:
        exact = self._wide_product(left, right)
        return self._narrowed(self.add(exact, self.constant(1 << bits >> 1, exact.type)), bits)

    def decay(self, value: ir.Value, factor: ir.Value, bits: int = 0) -> ir.Value:
        if not self.integer:
            return self.multiply(value, factor)
        exact = self._wide_product(value, factor)
        raised = self.add(exact, self.constant((1 << bits) - 1, exact.type))
        return self._narrowed(
            self.where(self.greater(zeros(exact.type), exact), raised, exact), bits
        )

    def _wide_product(self, left: ir.Value, right: ir.Value) -> ir.Value:
        wide = ir.VectorType(INT64, self.lanes)
        return self.builder.mul(*(self.builder.sext(self.number(x), wide) for x in (left, right)))

    def _narrowed(self, wide: ir.Value, bits: int) -> ir.Value:
        shifted = self.builder.ashr(wide, self.constant(bits, wide.type))
        return self.builder.trunc(self._clip(shifted, *ANY_INTEGER), self.vector)

    def shift_left(self, value: ir.Value, bits: ir.Value) -> ir.Value:
        return self.builder.shl(self.number(value), self._clip(bits, 0, 31))

    def shift_right(self, value: ir.Value, bits: ir.Value) -> ir.Value:
        return self.builder.ashr(self.number(value), self._clip(bits, 0, 31))

    def low_bits(self, value: ir.Value, bits: int) -> ir.Value:
        return self.builder.and_(self.number(value), self.constant((1 << bits) - 1))

    def outside(self, value: ir.Value, least: int, most: int) -> ir.Value:
        return self.builder.icmp_signed("!=", self.number(value), self._clip(value, least, most))

    def saturate(self, value: ir.Value, limit: int) -> ir.Value:
        self.count(SATURATIONS, self.outside(value, -limit, limit))
        return self._clip(value, -limit, limit)

    def fold(self, value: ir.Value, bits: int) -> ir.Value:
        half, span = 1 << bits - 1, self.constant(1 << bits)
        above = self.greater(value, self.constant(half))
        below = self.at_least(self.constant(-half), value)
        self.count(WRAPS, self.builder.or_(above, below))
        raised = self.where(below, self.add(value, span), value)
        return self.where(above, self.subtract(value, span), raised)


@functools.cache
def zeros(kind: ir.VectorType) -> ir.Constant:
    """Made once, since llvmlite takes longer to write out its lanes than LLVM to compile them."""
    return kind(None)


def _is_mask(value: ir.Value) -> bool:
    return bool(value.type.element == BIT)
