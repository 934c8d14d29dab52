"""Add to each lane of a vector the dot product of two 32-bit words of small integers."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from spikeport.support.jit import inline
from spikeport.support.vectors import filled, has_feature, shuffled

HAS_BYTE_PRODUCTS = has_feature("avx512vnni")
TILE = 64 if has_feature("avx512f") else 16  # six of these leave registers for the weights
_WORD = ir.IntType(32)


def _by_register(name: str, lanes: int, bits: int, accumulates: bool) -> Callable[..., Any]:
    """From the processor's instruction `name`, which takes `lanes` words of `bits`-bit values."""
    result = ir.VectorType(_WORD, lanes)
    operand = ir.VectorType(ir.IntType(bits), lanes * 32 // bits)
    kind = ir.FunctionType(result, [result] * accumulates + [operand, operand])

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        function = cgutils.get_or_insert_function(builder.module, kind, name)
        parts = []
        for first in range(0, values[0].type.count, lanes):
            total, *pair = (shuffled(builder, x, x, range(first, first + lanes)) for x in values)
            factors = [builder.bitcast(each, operand) for each in pair]
            added = builder.call(function, [total, *factors] if accumulates else factors)
            parts.append(added if accumulates else builder.add(total, added))
        while len(parts) > 1:
            both = range(2 * parts[0].type.count)
            parts = [shuffled(builder, *x, both) for x in zip(parts[::2], parts[1::2], strict=True)]
        return parts[0]

    @intrinsic
    def add_products(typing: Any, total: Any, inputs: Any, weights: Any) -> Any:
        return total(total, inputs, weights), emit

    return add_products


@inline
def _add_pairs_anywhere(total: Any, inputs: Any, weights: Any) -> Any:
    lows = (inputs << 16 >> 16) * (weights << 16 >> 16)
    return total + lows + (inputs >> 16) * (weights >> 16)


if has_feature("avx512bw"):
    _add_pairs = _by_register("llvm.x86.avx512.pmaddw.d.512", 16, 16, accumulates=False)
elif has_feature("avx2"):
    _add_pairs = _by_register("llvm.x86.avx2.pmadd.wd", 8, 16, accumulates=False)
else:
    _add_pairs = _add_pairs_anywhere

if HAS_BYTE_PRODUCTS:
    _add_fours = _by_register("llvm.x86.avx512.vpdpbusd.512", 16, 32, accumulates=True)
else:
    _add_fours = _add_pairs  # never reached, but a kernel that could call it must compile


@inline
def add_products(total: Any, word: int, weights: Any, group: int) -> Any:
    """A `group` of 2 is int16 on both sides. One of 4 is unsigned bytes times signed weights."""
    if group == 4:
        return _add_fours(total, filled(total, word), weights)
    return _add_pairs(total, filled(total, word), weights)
