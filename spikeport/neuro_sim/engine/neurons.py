"""The neuron update: one step of one layer, whatever its weights and firing rule."""

from typing import Any

import numpy as np

from spikeport.neuro_sim.engine.arithmetic import (
    at_least,
    at_most,
    cap_voltage,
    integrate,
    shift_down,
)
from spikeport.neuro_sim.engine.events import append_set_bits
from spikeport.neuro_sim.engine.layout import (
    CURRENT,
    CURRENTS,
    DIVISOR,
    DRIVE,
    FLOOR,
    INITIAL_CURRENT,
    INITIAL_VOLTAGE,
    LANES,
    MESSAGES,
    NEXT,
    NOW,
    RESET_LEVEL,
    RESET_TO_VALUE,
    SPIKES,
    THRESHOLD,
    VOLTAGE,
    VOLTAGES,
    WORD,
    Events,
    Memory,
    Plan,
)
from spikeport.support.jit import inline
from spikeport.support.vectors import (
    bits,
    convert,
    filled,
    has_feature,
    lanes_of,
    load,
    load_like,
    pointer,
    row_of,
    store,
    viewed_as,
    where,
)

_PLAIN = True, False, False  # simple, keeps its current, traced
_HALF = WORD // 2
# As many neurons as keep their state in registers.
_AT_ONCE = WORD if has_feature("avx512f") else _HALF


@inline
def start_from_rest(plan: Plan, layer: Any, memory: Memory) -> None:
    currents = pointer(row_of(memory.state, CURRENT), layer.state)
    voltages = pointer(row_of(memory.state, VOLTAGE), layer.state)
    parameters = pointer(plan.parameters, layer.parameters)
    for first in range(0, layer.size, WORD):
        store(currents, first, load(parameters, INITIAL_CURRENT, WORD))
        store(voltages, first, load(parameters, INITIAL_VOLTAGE, WORD))
        parameters = pointer(parameters, layer.parameter_stride)


@inline
def _reset(layer: Any, voltage: Any, spikes: Any, level: Any) -> Any:
    if layer.reset == RESET_TO_VALUE:
        return where(spikes != 0, level, voltage)
    return voltage - spikes * level


@inline
def _fire(layer: Any, before: Any, voltage: Any, parameters: Any) -> tuple[Any, Any]:
    """Any firing rule. Returns what the neurons send, and their new voltage."""
    floor = load_like(parameters, FLOOR, voltage)
    if layer.graded:
        voltage = at_least(voltage, floor)
        return shift_down(voltage, layer.message_shift), voltage

    threshold = load_like(parameters, THRESHOLD, voltage)
    level = load_like(parameters, RESET_LEVEL, voltage)
    none = filled(voltage, 0)
    compared = voltage
    if layer.timing != NOW:
        compared = _reset(layer, voltage, where(before > threshold, 1, none), level)
    spikes = where(compared > threshold, 1, none)
    if layer.max_spikes > 1:
        # Exact for integers too: under 2^23, a quotient cannot round up to a whole number.
        divisor = convert(load_like(parameters, DIVISOR, voltage), np.float32)
        quotient = at_most(at_least(convert(compared, np.float32) / divisor, 0), layer.max_spikes)
        spikes = convert(convert(quotient, np.int32), voltage)
    voltage = compared if layer.timing == NEXT else _reset(layer, voltage, spikes, level)
    return spikes, cap_voltage(at_least(voltage, floor))


@inline
def _keep_bits(word: Any, first: int, like: Any, sent: int) -> None:
    if lanes_of(like) == _HALF:
        viewed_as(word, np.uint32)[first // _HALF % 2] = sent
    else:
        word[0] = sent


@inline
def _update_word(
    layer: Any,
    memory: Memory,
    parameters: Any,
    first: int,
    like: Any,
    rows: int,
    form: tuple[bool, bool, bool],
    counters: Any,
) -> None:
    """Take as many neurons as `like` has lanes through `rows` steps, their state in registers."""
    left = layer.size - first
    real = -1 if left >= WORD else (1 << max(left, 0)) - 1
    simple, keeps_current, traced = form
    dynamics = layer.calm, keeps_current, layer.leaks != 0, real
    pitch = layer.pitch
    currents = pointer(row_of(memory.state, CURRENT), layer.state + first)
    voltages = pointer(row_of(memory.state, VOLTAGE), layer.state + first)
    current = load_like(currents, 0, like)
    voltage = load_like(voltages, 0, like)
    drives = pointer(row_of(memory.sums, DRIVE), first)
    words = pointer(memory.words, first // WORD * rows)
    for row in range(rows):
        drive = load_like(drives, row * pitch, like)
        store(drives, row * pitch, filled(like, 0))
        before = voltage
        current, voltage = integrate(drive, current, voltage, dynamics, parameters, counters)
        if simple:
            spikes = voltage > load_like(parameters, THRESHOLD, like)
            voltage = where(spikes, load_like(parameters, RESET_LEVEL, like), voltage)
            _keep_bits(pointer(words, row), first, like, bits(spikes) & real)
        else:
            messages, voltage = _fire(layer, before, voltage, parameters)
            store(pointer(row_of(memory.blocks, MESSAGES), first), row * pitch, messages)
            _keep_bits(pointer(words, row), first, like, bits(messages != 0) & real)
        if traced:
            store(row_of(memory.blocks, CURRENTS), row * pitch + first, current)
            store(row_of(memory.blocks, VOLTAGES), row * pitch + first, voltage)
    if keeps_current:
        store(currents, 0, current)
    store(voltages, 0, voltage)


@inline
def update(plan: Plan, index: int, memory: Memory, rows: int, counters: Any) -> None:
    """Consume the DRIVE block. Who sent something is left in `memory.words`, a bit each."""
    layer = plan.layers[np.uint64(index)]
    skipped = layer.first // WORD * layer.parameter_stride
    parameters = pointer(plan.parameters, layer.parameters + skipped)
    form = layer.simple != 0, layer.keeps_current != 0, row_of(memory.outputs, index)[1] != 0
    if layer.first < layer.size <= LANES:
        few = load(parameters, 0, LANES)
        _update_word(layer, memory, parameters, 0, few, rows, form, counters)
        return
    like = load(parameters, 0, _AT_ONCE)
    for word in range(layer.first, layer.end, WORD):
        for lane in range(0, WORD, _AT_ONCE):
            own = pointer(parameters, lane)
            # The commonest form gets a copy of its own, in which the other cases fold away.
            if form == _PLAIN:
                _update_word(layer, memory, own, word + lane, like, rows, _PLAIN, counters)
            else:
                _update_word(layer, memory, own, word + lane, like, rows, form, counters)
        parameters = pointer(parameters, layer.parameter_stride)


@inline
def emit(
    plan: Plan, index: int, events: Events, memory: Memory, first_row: int, rows: int, counters: Any
) -> None:
    """Turn what `update` left into the layer's events."""
    layer = plan.layers[np.uint64(index)]
    size = layer.size
    place = index * events.starts.shape[1] + first_row
    starts = pointer(events.starts, place)
    neurons = pointer(events.neurons, 0)
    plain = layer.max_spikes == 1
    end = starts[0]
    for row in range(rows):
        words = pointer(memory.words, row)
        first = 0
        while first < size:
            end = append_set_bits(words[0], first, neurons, end)
            words = pointer(words, rows)
            first += WORD
        starts[row + 1] = end
        pointer(events.plain, place)[row] = plain
    if plain:
        counters[SPIKES] += end - starts[0]
        return

    values = pointer(events.values, 0)
    spikes = 0
    for row in range(rows):
        messages = pointer(row_of(memory.blocks, MESSAGES), row * layer.pitch)
        for event in range(starts[row], starts[row + 1]):
            values[event] = messages[neurons[event]]
            spikes += int(values[event])
    counters[SPIKES] += 0 if layer.graded else spikes
