"""Fixed-width vectors for Numba, as target-independent LLVM operations.

LLVM splits them into whatever registers the processor has. Arithmetic keeps the element type and
wraps; a scalar beside a vector is converted and broadcast. Pointers are not bounds-checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from spikeport.support.jit import inline


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype = dtype
        self.lanes = lanes
        super().__init__(f"Vector({dtype} x {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _broadcast(context: Any, builder: Any, value: Any, given: Any, vector: Vector) -> Any:
    if isinstance(given, Vector):
        return value
    element = context.cast(builder, value, given, vector.dtype)
    blank = ir.Constant(context.get_value_type(vector), ir.Undefined)
    first = builder.insert_element(blank, element, ir.IntType(32)(0))
    everywhere = ir.Constant(ir.VectorType(ir.IntType(32), vector.lanes), None)
    return builder.shuffle_vector(first, blank, everywhere)


def _define(functions: list[Any], emit: Callable[..., Any], compares: bool = False) -> None:
    """Give binary `functions` a meaning on a vector and a like vector or a scalar."""

    def typer(left: Any, right: Any) -> Any:
        if isinstance(left, Vector) and (right == left or isinstance(right, types.Number)):
            return Vector(types.boolean, left.lanes) if compares else left
        return None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector, other = signature.args
        right = _broadcast(context, builder, values[1], other, vector)
        return emit(builder, vector.dtype, values[0], right)

    for function in functions:
        type_callable(function)(lambda context: typer)
        lower_builtin(function, Vector, Vector)(lower)
        lower_builtin(function, Vector, types.Number)(lower)


def _instruction(integer: str | None, real: str | None = None) -> Callable[..., Any]:
    def emit(builder: Any, dtype: Any, left: Any, right: Any) -> Any:
        name = real if isinstance(dtype, types.Float) else integer
        return getattr(builder, str(name))(left, right)

    return emit


def _comparison(symbol: str) -> Callable[..., Any]:
    def emit(builder: Any, dtype: Any, left: Any, right: Any) -> Any:
        if isinstance(dtype, types.Float):
            compare = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
        else:
            compare = builder.icmp_signed if dtype.signed else builder.icmp_unsigned
        return compare(symbol, left, right)

    return emit


_define([operator.add, operator.iadd], _instruction("add", "fadd"))
_define([operator.sub, operator.isub], _instruction("sub", "fsub"))
_define([operator.mul], _instruction("mul", "fmul"))
_define([operator.truediv], _instruction(None, "fdiv"))
_define([operator.xor], _instruction("xor"))
_define([operator.and_], _instruction("and_"))
_define([operator.or_, operator.ior], _instruction("or_"))
_define([operator.lshift], _instruction("shl"))
_define([operator.rshift], _instruction("ashr"))
_define([operator.gt], _comparison(">"), compares=True)
_define([operator.lt], _comparison("<"), compares=True)
_define([operator.eq], _comparison("=="), compares=True)
_define([operator.ne], _comparison("!="), compares=True)


@intrinsic
def pointer(typing: Any, array: Any, offset: Any) -> Any:
    """The address of element `offset` of a contiguous array, or past another pointer."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        base = values[0]
        if isinstance(array, types.Array):
            base = context.make_array(array)(context, builder, base).data
        return builder.gep(base, [context.cast(builder, values[1], offset, types.intp)])

    return types.CPointer(array.dtype)(array, offset), emit


@intrinsic
def item_size(typing: Any, source: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.get_constant(types.intp, source.dtype.bitwidth // 8)

    return types.intp(source), emit


@intrinsic
def lanes_of(typing: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.get_constant(types.intp, vector.lanes)

    return types.intp(vector), emit


@inline
def row_of(matrix: Any, row: int) -> Any:
    return pointer(matrix, row * matrix.shape[1])


@intrinsic
def viewed_as(typing: Any, source: Any, like: Any) -> Any:
    """The same address, as a pointer to the numpy type `like`."""
    result = types.CPointer(like.dtype)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(result))

    return result(source, like), emit


@intrinsic
def at_address(typing: Any, address: Any, like: Any) -> Any:
    """A pointer to elements of the numpy type `like`, or of that array's type."""
    result = types.CPointer(like.dtype)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(result))

    return result(types.int64, like), emit


def _address(context: Any, builder: Any, signature: Any, values: Any, vector: Vector) -> Any:
    offset = context.cast(builder, values[1], signature.args[1], types.intp)
    element = builder.gep(values[0], [offset])
    return builder.bitcast(element, context.get_value_type(vector).as_pointer())


def _loader(vector: Vector) -> Callable[..., Any]:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values, vector), align=1)

    return emit


@intrinsic(prefer_literal=True)
def load(typing: Any, source: Any, offset: Any, lanes: Any) -> Any:
    vector = Vector(source.dtype, lanes.literal_value)
    return vector(source, offset, lanes), _loader(vector)


@intrinsic
def load_like(typing: Any, source: Any, offset: Any, like: Any) -> Any:
    """Load as many elements as the vector `like` has lanes."""
    vector = Vector(source.dtype, like.lanes)
    return vector(source, offset, like), _loader(vector)


@intrinsic
def store(typing: Any, target: Any, offset: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values, vector), align=1)

    return (types.void(target, offset, vector), emit) if target.dtype == vector.dtype else None


@intrinsic
def filled(typing: Any, like: Any, value: Any) -> Any:
    """A vector of the same type as `like`, with `value` in every lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _broadcast(context, builder, values[1], value, like)

    return like(like, value), emit


@intrinsic
def convert(typing: Any, vector: Any, to: Any) -> Any:
    """Change the element type to `to`: a numpy type, or that of a vector or pointer."""
    old, new = vector.dtype, to.dtype
    converted = Vector(new, vector.lanes)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if context.get_value_type(vector) == context.get_value_type(converted):
            return values[0]
        if isinstance(new, types.Float):
            instruction = builder.sitofp
        elif isinstance(old, types.Float):
            instruction = builder.fptosi
        else:
            instruction = builder.sext if getattr(old, "signed", False) else builder.zext
        return instruction(values[0], context.get_value_type(converted))

    return converted(vector, to), emit


def shuffled(builder: Any, first: Any, second: Any, lanes: range) -> Any:
    chosen = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), list(lanes))
    return builder.shuffle_vector(first, second, chosen)


@intrinsic
def join(typing: Any, first: Any, second: Any) -> Any:
    """The lanes of `first`, then those of `second`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return shuffled(builder, values[0], values[1], range(2 * first.lanes))

    return Vector(first.dtype, 2 * first.lanes)(first, first), emit


@intrinsic(prefer_literal=True)
def head(typing: Any, vector: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return shuffled(builder, values[0], values[0], range(lanes.literal_value))

    return Vector(vector.dtype, lanes.literal_value)(vector, lanes), emit


@intrinsic
def as_pairs(typing: Any, vector: Any) -> Any:
    """Bytes, read two at a time as int16."""
    pairs = Vector(types.int16, vector.lanes // 2)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(pairs))

    return pairs(vector), emit


def has_feature(name: str) -> bool:
    """Of the processor that Numba compiles for."""
    return f"+{name}" in cpu_target.target_context.codegen().magic_tuple()[2].split(",")


@intrinsic
def set_positions(typing: Any, word: Any) -> Any:
    """The positions of a word's set bits, then filler, as 64 bytes. It needs AVX-512 VBMI2."""
    positions = Vector(types.uint8, 64)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind, mask = context.get_value_type(positions), ir.VectorType(ir.IntType(1), 64)
        compress = cgutils.get_or_insert_function(
            builder.module,
            ir.FunctionType(kind, [kind, kind, mask]),
            "llvm.x86.avx512.mask.compress.v64i8",
        )
        counting = ir.Constant(kind, list(range(64)))
        return builder.call(compress, [counting, counting, builder.bitcast(values[0], mask)])

    return positions(types.int64), emit


@intrinsic
def where(typing: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = _broadcast(context, builder, values[1], chosen, otherwise)
        return builder.select(values[0], first, values[2])

    return otherwise(mask, chosen, otherwise), emit


def hidden(builder: Any, value: Any) -> Any:
    """The same value, of whose origin LLVM then knows nothing."""
    return builder.asm(ir.FunctionType(value.type, [value.type]), "", "=r,0", [value], True)


@intrinsic
def opaque(typing: Any, source: Any) -> Any:
    """The same pointer. LLVM cannot load from it ahead of time, only to run out of registers."""
    return source(source), lambda context, builder, signature, values: hidden(builder, values[0])


@intrinsic
def bits(typing: Any, mask: Any) -> Any:
    """A comparison's lanes as the low bits of an int64."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        packed = builder.bitcast(values[0], ir.IntType(mask.lanes))
        # Without mask registers, LLVM would carry the comparison past a branch a lane at a time.
        return hidden(builder, builder.zext(packed, ir.IntType(64)))

    return types.int64(mask), emit


def any_bits(builder: Any, vector: Any) -> Any:
    """Whether any bit of an LLVM vector of integers is set."""
    register_bits = 512 if has_feature("avx512f") else 256
    while (half := vector.type.count // 2) * vector.type.element.width >= register_bits:
        low, high = (shuffled(builder, vector, vector, range(at, at + half)) for at in (0, half))
        vector = builder.or_(low, high)
    set_lanes = builder.icmp_unsigned("!=", vector, vector.type(None))
    packed = builder.bitcast(set_lanes, ir.IntType(vector.type.count))
    return builder.icmp_unsigned("!=", packed, packed.type(0))


@intrinsic
def anywhere(typing: Any, vector: Any) -> Any:
    """Whether any lane of an integer vector is not zero."""
    return types.boolean(vector), lambda context, builder, _, values: any_bits(builder, values[0])


@intrinsic
def count_ones(typing: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ctpop(values[0])

    return types.int64(types.int64), emit


@intrinsic
def lowest_one(typing: Any, word: Any) -> Any:
    """The position of the lowest set bit, or 64."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], cgutils.false_bit)

    return types.int64(types.int64), emit


@intrinsic
def prefetch(typing: Any, source: Any, offset: Any) -> Any:
    """Start to bring an element into the cache. Any address is safe."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        element = builder.gep(values[0], [context.cast(builder, values[1], offset, types.intp)])
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        read, keep_close, data = word(0), word(3), word(1)
        builder.call(
            function, [builder.bitcast(element, cgutils.voidptr_t), read, keep_close, data]
        )

    return types.void(source, offset), emit
