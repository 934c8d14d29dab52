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
from spikeport.neuro_sim.engine.jit import inline
from spikeport.neuro_sim.engine.layout import (
    DIVISOR,
    FLOOR,
    INITIAL_CURRENT,
    INITIAL_VOLTAGE,
    LANES,
    NEXT,
    NOW,
    RESET_LEVEL,
    RESET_TO_VALUE,
    THRESHOLD,
    WORD,
    Memory,
    Plan,
)
from spikeport.neuro_sim.engine.vectors import bits, convert, filled, load, load_like, pointer, store, where



@inline
def start_from_rest(plan: Plan, layer: Any, memory: Memory) -> None:
    currents = pointer(memory.current, layer.state)
    voltages = pointer(memory.voltage, layer.state)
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
def _update_word(
    layer: Any, memory: Memory, parameters: Any, first: int, drive: Any, real: int, counters: Any
) -> int:
    """Update as many neurons as `drive` has lanes. Returns a bit for each that sent something."""
    store(pointer(memory.drive, 0), first, filled(drive, 0))
    currents = pointer(memory.current, layer.state + first)
    voltages = pointer(memory.voltage, layer.state + first)
    before = load_like(voltages, 0, drive)
    current = load_like(currents, 0, drive)
    current, voltage = integrate(drive, current, before, layer, parameters, real, counters)
    if layer.keeps_current or memory.traces.shape[2]:
        store(currents, 0, current)
    if layer.simple:
        spikes = voltage > load_like(parameters, THRESHOLD, drive)
        store(voltages, 0, where(spikes, load_like(parameters, RESET_LEVEL, drive), voltage))
        return bits(spikes) & real
    messages, voltage = _fire(layer, before, voltage, parameters)
    store(voltages, 0, voltage)
    store(pointer(memory.messages, 0), first, messages)
    return bits(messages != 0) & real


@inline
def update(plan: Plan, layer: Any, memory: Memory, neurons: Any, end: int, counters: Any) -> int:
    """Consume `memory.drive`, append who sent something to `neurons`, and return the new end.

    Unless the layer is `simple`, what each neuron sent is left in `memory.messages`.
    """
    drives = pointer(memory.drive, 0)
    parameters = pointer(plan.parameters, layer.parameters)
    first = 0
    while first < layer.size:
        left = layer.size - first
        real = -1 if left >= WORD else (1 << left) - 1
        if left > LANES:
            drive = load(drives, first, WORD)
            word = _update_word(layer, memory, parameters, first, drive, real, counters)
        else:
            few = load(drives, first, LANES)
            word = _update_word(layer, memory, parameters, first, few, real, counters)
        end = append_set_bits(word, first, neurons, end)
        parameters = pointer(parameters, layer.parameter_stride)
        first += WORD
    return end
