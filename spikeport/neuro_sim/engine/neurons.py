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
from spikeport.neuro_sim.engine.vectors import bits, convert, filled, load, pointer, store, where

_ALL_LANES = 2**LANES - 1


@inline
def start_from_rest(plan: Plan, layer: Any, memory: Memory) -> None:
    currents = pointer(memory.current, layer.state)
    voltages = pointer(memory.voltage, layer.state)
    parameters = pointer(plan.parameters, layer.parameters)
    for first in range(0, layer.size, LANES):
        store(currents, first, load(parameters, INITIAL_CURRENT, LANES))
        store(voltages, first, load(parameters, INITIAL_VOLTAGE, LANES))
        parameters = pointer(parameters, layer.parameter_stride)


@inline
def _reset(layer: Any, voltage: Any, spikes: Any, level: Any) -> Any:
    if layer.reset == RESET_TO_VALUE:
        return where(spikes != 0, level, voltage)
    return voltage - spikes * level


@inline
def _fire(layer: Any, before: Any, voltage: Any, parameters: Any) -> tuple[Any, Any]:
    """Any firing rule. Returns what the neurons send, and their new voltage."""
    floor = load(parameters, FLOOR, LANES)
    if layer.graded:
        voltage = at_least(voltage, floor)
        return shift_down(voltage, layer.message_shift), voltage

    threshold = load(parameters, THRESHOLD, LANES)
    level = load(parameters, RESET_LEVEL, LANES)
    none = filled(voltage, 0)
    compared = voltage
    if layer.timing != NOW:
        compared = _reset(layer, voltage, where(before > threshold, 1, none), level)
    spikes = where(compared > threshold, 1, none)
    if layer.max_spikes > 1:
        # Exact for integers too: under 2^23, a quotient cannot round up to a whole number.
        divisor = convert(load(parameters, DIVISOR, LANES), np.float32)
        quotient = at_most(at_least(convert(compared, np.float32) / divisor, 0), layer.max_spikes)
        spikes = convert(convert(quotient, np.int32), voltage)
    voltage = compared if layer.timing == NEXT else _reset(layer, voltage, spikes, level)
    return spikes, cap_voltage(at_least(voltage, floor))


@inline
def update(
    plan: Plan, layer: Any, memory: Memory, neurons: Any, end: int, counters: Any, simple: bool
) -> int:
    """Consume `memory.drive`, append who sent something to `neurons`, and return the new end.

    Unless the layer is `simple`, what each neuron sent is left in `memory.messages`.
    """
    size = layer.size
    keeps_current = layer.keeps_current != 0
    leaks = layer.leaks != 0
    stride = layer.parameter_stride
    drives = pointer(memory.drive, 0)
    currents = pointer(memory.current, layer.state)
    voltages = pointer(memory.voltage, layer.state)
    parameters = pointer(plan.parameters, layer.parameters)

    for word_start in range(0, size, WORD):
        word = 0
        for first in range(word_start, min(word_start + WORD, size), LANES):
            real_lanes = _ALL_LANES >> max(first + LANES - size, 0)
            drive = load(drives, first, LANES)
            store(drives, first, filled(drive, 0))
            current = load(currents, first, LANES)
            before = load(voltages, first, LANES)
            current, voltage = integrate(
                drive, current, before, parameters, keeps_current, leaks, real_lanes, counters
            )
            if simple:
                sends = voltage > load(parameters, THRESHOLD, LANES)
                voltage = where(sends, load(parameters, RESET_LEVEL, LANES), voltage)
            else:
                messages, voltage = _fire(layer, before, voltage, parameters)
                store(pointer(memory.messages, 0), first, messages)
                sends = messages != 0
            if keeps_current or not simple:
                store(currents, first, current)
            store(voltages, first, voltage)
            word |= bits(sends) << (first - word_start)
            parameters = pointer(parameters, stride)
        if size - word_start < WORD:
            word &= (1 << (size - word_start)) - 1
        end = append_set_bits(word, word_start, neurons, end)
    return end
