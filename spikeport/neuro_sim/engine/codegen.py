"""Compile a layer's update to machine code, which the kernel calls by its address.

An update takes a vector of neurons through a block of steps, with their state in registers. Only
numbers reach the compiler: the names in a neuron's definition do not.
"""

import functools
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from spikeport.neuro_sim.engine.instructions import FLOAT32, INT32, INT64, Instructions, zeros
from spikeport.neuro_sim.engine.layout import (
    FIRST_PORT,
    FIRST_STATE,
    LANES,
    MESSAGES,
    WIDE_SUMS,
    WORD,
)
from spikeport.neuro_sim.engine.specialize import Update
from spikeport.neurons.definition import needed_by
from spikeport.support.vectors import any_bits, hidden

# Left alone, idle state decays into denormal numbers, which are a hundred times slower.
_NEGLIGIBLE = 1e-30
_libraries: list[Any] = []  # they own the machine code


@intrinsic
def call_update(typing: Any, address: Any, arrays: Any, sizes: Any) -> Any:
    """`_Builder` says what the arguments are."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arguments = [x for each in values[1:] for x in cgutils.unpack_tuple(builder, each)]
        kind = ir.FunctionType(INT64, [each.type for each in arguments])
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), arguments)

    return types.int64(types.int64, arrays, sizes), emit


@functools.cache
def compiled(update: Update, traced: bool) -> int:
    """The function's address. One that is `traced` also writes its states at every step."""
    # On the main thread, Ctrl-C could land in one of LLVM's callbacks, which would swallow it.
    with ThreadPoolExecutor(1) as compiler:
        return compiler.submit(_compile, update, traced).result()


def _compile(update: Update, traced: bool) -> int:
    with global_compiler_lock:
        name = f"spikeport_update_{len(_libraries)}"
        library = cpu_target.target_context.codegen().create_library(name)
        module = library.create_ir_module(name)
        _Builder(module, name, update, traced).build()
        library.add_ir_module(module)
        _libraries.append(library)
        return int(library.get_pointer_to_function(name))


class _Builder:
    def __init__(self, module: ir.Module, name: str, update: Update, traced: bool) -> None:
        self.update, self.step, self.traced = update, update.step, traced
        element = FLOAT32 if update.sum_limit is None else INT32
        arrays = [element.as_pointer()] * 4 + [INT64.as_pointer()] * 2
        function = ir.Function(module, ir.FunctionType(INT64, [*arrays, *[INT64] * 6]), name)
        self.parameters, self.state, self.sums, self.blocks, self.words, self.counters = (
            function.args[:6]
        )
        # This thread has the neurons `begin` to `end`. A row of `sums` or `blocks` is `block` long,
        # and holds `rows` steps that lie `pitch` apart.
        self.begin, self.end, self.size, self.pitch, self.block, self.rows = function.args[6:]
        self.builder = ir.IRBuilder(function.append_basic_block())
        self.instructions = Instructions(self.builder, element, update.lanes, self._count)
        self.overflows = cgutils.alloca_once_value(self.builder, INT64(0))
        # A state that no operation reads, such as a current that is not kept, is not stored.
        self.read = {each.argument for each in self.step.operations if each.kind == "read"}

    def build(self) -> None:
        builder, lanes = self.builder, self.update.lanes
        shared = {}
        for row, number in enumerate(self.step.constants if self.update.shared else ()):
            place = builder.gep(self.parameters, [INT64((len(self.update.states) + row) * WORD)])
            shared[number] = self.instructions.broadcast(builder.load(place))
        end = self.end if lanes == LANES else self._whole_words(self.end)
        with (
            builder.if_then(builder.icmp_signed("<", self.begin, self.end)),
            cgutils.for_range_slice(builder, self.begin, end, INT64(lanes)) as (first, _),
        ):
            self._vector(first, shared)
        builder.ret(builder.load(self.overflows))

    def _whole_words(self, neurons: ir.Value) -> ir.Value:
        return self.builder.and_(self.builder.add(neurons, INT64(WORD - 1)), INT64(-WORD))

    def _at(self, array: ir.Value, first: ir.Value, row: int, length: ir.Value) -> ir.Value:
        builder = self.builder
        place = builder.gep(array, [builder.add(first, builder.mul(INT64(row), length))])
        return builder.bitcast(place, self.instructions.vector.as_pointer())

    def _vector(self, first: ir.Value, shared: dict[int, ir.Value]) -> None:
        """Take the neurons from `first` on through all rows."""
        builder, states = self.builder, self.update.states
        left = builder.sub(self.size, first)
        left = builder.select(builder.icmp_signed("<", left, INT64(0)), INT64(0), left)
        some = builder.sub(builder.shl(INT64(1), left), INT64(1))
        self.real = builder.select(builder.icmp_signed("<", left, INT64(WORD)), some, INT64(-1))

        padded_size = self._whole_words(self.size)
        homes = {
            name: self._at(self.state, first, row, padded_size)
            for row, name in enumerate(states)
            if name in self.read
        }
        held = {
            name: cgutils.alloca_once_value(builder, builder.load(home, align=1))
            for name, home in homes.items()
        }
        with cgutils.for_range(builder, self.rows) as loop:
            place = builder.add(first, builder.mul(loop.index, self.pitch))
            given = {name: self._recall(slot) for name, slot in held.items()} | self._take_sums(
                place
            )
            *after, message, sent = self._either_form(given, shared or self._constants(first))
            for row, (name, value) in enumerate(zip(states, after, strict=True)):
                if name in held:
                    builder.store(value, held[name])
                if self.traced:
                    builder.store(
                        value, self._at(self.blocks, place, FIRST_STATE + row, self.block), 1
                    )
            if not self.update.binary:
                builder.store(message, self._at(self.blocks, place, MESSAGES, self.block), 1)
            self._keep_bits(sent, first, loop.index)
        for name, home in homes.items():
            builder.store(builder.load(held[name]), home, 1)

    def _recall(self, slot: ir.Value) -> ir.Value:
        value, instructions = self.builder.load(slot), self.instructions
        if instructions.integer:
            return value
        tiny = instructions.greater(
            instructions.constant(_NEGLIGIBLE), instructions.absolute(value)
        )
        return instructions.where(tiny, instructions.constant(0), value)

    def _take_sums(self, place: ir.Value) -> dict[str, ir.Value]:
        sums = {}
        for row, name in enumerate(self.update.ports, start=FIRST_PORT):
            home = self._at(self.sums, place, row, self.block)
            sums[name] = self.builder.load(home, align=1)
            self.builder.store(zeros(self.instructions.vector), home, 1)
        return sums

    def _constants(self, first: ir.Value) -> dict[int, ir.Value]:
        """Each WORD of neurons has its rows of parameters together."""
        builder, skipped = self.builder, len(self.update.states)
        word, lane = builder.and_(first, INT64(-WORD)), builder.and_(first, INT64(WORD - 1))
        own = builder.add(builder.mul(word, INT64(skipped + len(self.step.constants))), lane)
        return {
            number: builder.load(self._at(self.parameters, own, row, INT64(WORD)), align=1)
            for row, number in enumerate(self.step.constants, start=skipped)
        }

    def _either_form(
        self, given: dict[str, ir.Value], constants: dict[int, ir.Value]
    ) -> list[ir.Value]:
        builder = self.builder
        if not self.step.quick:
            return self._careful_form(given, constants)
        with builder.if_else(self._is_large(given), likely=False) as (large, small):
            with large:
                careful, after_careful = self._careful_form(given, constants), builder.block
            with small:
                quick, after_quick = self._form(self.step.quick, given, constants), builder.block
        merged = [builder.phi(each.type) for each in quick]
        for phi, *values in zip(merged, careful, quick, strict=True):
            for value, block in zip(values, (after_careful, after_quick), strict=True):
                phi.add_incoming(value, block)
        return merged

    def _is_large(self, given: dict[str, ir.Value]) -> ir.Value:
        """Raised by its bound, a value that is within it has none of the higher bits set."""
        builder, instructions = self.builder, self.instructions
        beyond = []
        for name, value in given.items():
            bound = self.step.sum_bound if name in self.update.ports else self.step.state_bound
            raised = builder.add(value, instructions.constant(bound))
            beyond.append(builder.and_(raised, instructions.constant(-2 * bound)))
        return any_bits(builder, functools.reduce(builder.or_, beyond))

    def _careful_form(
        self, given: dict[str, ir.Value], constants: dict[int, ir.Value]
    ) -> list[ir.Value]:
        if limit := self.update.sum_limit:
            for port in self.update.ports:
                self._count(WIDE_SUMS, self.instructions.outside(given[port], -limit - 1, limit))
        return self._form(self.step.careful, given, constants)

    def _form(
        self, results: tuple[int, ...], given: dict[str, ir.Value], constants: dict[int, ir.Value]
    ) -> list[ir.Value]:
        """The next states, the message, and a bit for each neuron that sends one."""
        operations, instructions = self.step.operations, self.instructions
        values = dict(constants)
        for number in needed_by(operations, results, known=constants):
            kind, operands, argument = operations[number]
            extra = () if argument is None else (argument,)
            if kind == "read":
                values[number] = given[argument]
            else:
                values[number] = getattr(instructions, kind)(*map(values.get, operands), *extra)
        sent = self._bits(instructions.mask(values[results[-1]]))
        return [*(instructions.number(values[number]) for number in results), sent]

    def _bits(self, mask: ir.Value) -> ir.Value:
        """Without the lanes past the last neuron."""
        packed = self.builder.bitcast(mask, ir.IntType(self.update.lanes))
        return self.builder.and_(hidden(self.builder, self.builder.zext(packed, INT64)), self.real)

    def _count(self, column: int, mask: ir.Value) -> None:
        builder = self.builder
        lanes = builder.ctpop(self._bits(mask))
        for total in (builder.gep(self.counters, [INT64(column)]), self.overflows):
            builder.store(builder.add(builder.load(total), lanes), total)

    def _keep_bits(self, sent: ir.Value, first: ir.Value, row: ir.Value) -> None:
        builder = self.builder
        number = builder.add(builder.mul(builder.udiv(first, INT64(WORD)), self.rows), row)
        word = builder.gep(self.words, [number])
        if self.update.lanes == WORD // 2:
            half = builder.urem(builder.udiv(first, INT64(WORD // 2)), INT64(2))
            word = builder.gep(builder.bitcast(word, INT32.as_pointer()), [half])
            sent = builder.trunc(sent, INT32)
        builder.store(sent, word)
