"""The few operations in which a Program (int32) and a Network (float32) differ."""

from typing import Any

import numpy as np

from spikeport.graph.program import (
    DECAY_BITS,
    DECAY_UNITY,
    STATE_LIMIT,
    STATE_SHIFT,
    SYNAPTIC_LIMIT,
)
from spikeport.neuro_sim.engine.jit import by_arithmetic, inline
from spikeport.neuro_sim.engine.layout import (
    BIAS,
    CURRENT_BIAS,
    CURRENT_KEEP,
    LANES,
    SATURATIONS,
    VOLTAGE_KEEP,
    WIDE_SUMS,
    WRAPS,
)
from spikeport.neuro_sim.engine.vectors import bits, convert, count_ones, load, where

_NEGLIGIBLE = 1e-30

widen = by_arithmetic(lambda weights: convert(weights, np.int16), lambda weights: weights)
shift_up = by_arithmetic(lambda values, by: values << by, lambda values, by: values)
shift_down = by_arithmetic(lambda values, by: values >> by, lambda values, by: values)


@inline
def at_least(values: Any, least: Any) -> Any:
    return where(values < least, least, values)


@inline
def at_most(values: Any, most: Any) -> Any:
    return where(values > most, most, values)


cap_voltage = by_arithmetic(lambda voltage: at_most(voltage, STATE_LIMIT), lambda voltage: voltage)


@inline
def _outside(values: Any, least: int, most: int) -> Any:
    return convert(values - least, np.uint32) > most - least


@inline
def _decay(state: Any, keep: Any) -> Any:
    """trunc(state * keep / 4096), split so that neither product leaves 32 bits."""
    keep = keep & (2 * DECAY_UNITY - 1)  # changes nothing, but lets LLVM multiply in 16 bits
    low = (state & (DECAY_UNITY - 1)) * keep
    low = where(state < 0, low + (DECAY_UNITY - 1), low)
    return (state >> DECAY_BITS) * keep + (low >> DECAY_BITS)


def _integrate_integers(
    drive: Any,
    current: Any,
    voltage: Any,
    parameters: Any,
    keeps_current: bool,
    leaks: bool,
    real_lanes: int,
    counters: Any,
) -> tuple[Any, Any]:
    alarm = _outside(drive, -SYNAPTIC_LIMIT - 1, SYNAPTIC_LIMIT)
    wide_sums = alarm
    if keeps_current:
        current = _decay(current, load(parameters, CURRENT_KEEP, LANES)) + (drive << STATE_SHIFT)
        alarm |= _outside(current, -STATE_LIMIT, STATE_LIMIT + 1)
    else:
        current = drive << STATE_SHIFT
    if leaks:
        # The shifts change nothing in 24 bits, but again allow a 16-bit multiply.
        voltage = _decay(voltage << 8 >> 8, load(parameters, VOLTAGE_KEEP, LANES))
    voltage += load(parameters, BIAS, LANES)
    if not bits(alarm | _outside(voltage + current, -STATE_LIMIT, STATE_LIMIT)):
        return current, voltage + current

    above = current > STATE_LIMIT + 1
    below = current < -STATE_LIMIT
    current = where(above, current - 2**24, where(below, current + 2**24, current))
    voltage += current
    saturated = _outside(voltage, -STATE_LIMIT, STATE_LIMIT)
    counters[WIDE_SUMS] += count_ones(bits(wide_sums) & real_lanes)
    counters[WRAPS] += count_ones(bits(above | below) & real_lanes)
    counters[SATURATIONS] += count_ones(bits(saturated) & real_lanes)
    return current, at_most(at_least(voltage, -STATE_LIMIT), STATE_LIMIT)


@inline
def _decay_float(state: Any, keep: Any) -> Any:
    # Left alone, idle state decays into denormal numbers, which are a hundred times slower.
    return where((state < _NEGLIGIBLE) & (state > -_NEGLIGIBLE), 0.0, state) * keep


def _integrate_floats(
    drive: Any,
    current: Any,
    voltage: Any,
    parameters: Any,
    keeps_current: bool,
    leaks: bool,
    real_lanes: int,
    counters: Any,
) -> tuple[Any, Any]:
    drive += load(parameters, CURRENT_BIAS, LANES)
    if keeps_current:
        drive += _decay_float(current, load(parameters, CURRENT_KEEP, LANES))
    if leaks:
        voltage = _decay_float(voltage, load(parameters, VOLTAGE_KEEP, LANES))
    return drive, voltage + drive + load(parameters, BIAS, LANES)


integrate = by_arithmetic(_integrate_integers, _integrate_floats)
