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
from spikeport.neuro_sim.engine.layout import (
    BIAS,
    CURRENT_BIAS,
    CURRENT_DECAY,
    SATURATIONS,
    VOLTAGE_DECAY,
    WIDE_SUMS,
    WRAPS,
)
from spikeport.support.jit import by_arithmetic, inline
from spikeport.support.vectors import (
    anywhere,
    bits,
    convert,
    count_ones,
    likely,
    load_like,
    where,
)

_NEGLIGIBLE = 1e-30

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
def _lost(state: Any, decay: Any, negative: Any) -> Any:
    """state * decay / 4096, rounded away from zero and negated. The product must fit 32 bits."""
    product = state * decay
    return where(negative, product + (DECAY_UNITY - 1), product) >> DECAY_BITS


@inline
def _decay_any(state: Any, decay: Any) -> Any:
    """The state's high and low bits decay separately, so that neither product overflows."""
    high = (state >> DECAY_BITS) * decay
    return state + high + _lost(state & (DECAY_UNITY - 1), decay, state < 0)


def _integrate_integers(
    drive: Any, current: Any, voltage: Any, dynamics: Any, parameters: Any, counters: Any
) -> tuple[Any, Any]:
    calm, keeps_current, leaks, real = dynamics  # `real` has a bit for each lane with a neuron
    arriving = drive << STATE_SHIFT
    sizes = (arriving + calm) | (voltage + calm)
    if keeps_current:
        sizes |= current + calm
    if likely(not anywhere(sizes, -2 * calm)):
        if keeps_current:
            arriving += current + _lost(
                current, load_like(parameters, CURRENT_DECAY, drive), current < 0
            )
        if leaks:
            voltage += _lost(voltage, load_like(parameters, VOLTAGE_DECAY, drive), voltage < 0)
        return arriving, voltage + arriving + load_like(parameters, BIAS, drive)

    if keeps_current:
        arriving += _decay_any(current, load_like(parameters, CURRENT_DECAY, drive))
    above = arriving > STATE_LIMIT + 1
    below = arriving < -STATE_LIMIT
    current = where(above, arriving - 2**24, where(below, arriving + 2**24, arriving))
    if leaks:
        voltage = _decay_any(voltage, load_like(parameters, VOLTAGE_DECAY, drive))
    voltage += current + load_like(parameters, BIAS, drive)
    counters[WIDE_SUMS] += count_ones(
        bits(_outside(drive, -SYNAPTIC_LIMIT - 1, SYNAPTIC_LIMIT)) & real
    )
    counters[WRAPS] += count_ones(bits(above | below) & real)
    counters[SATURATIONS] += count_ones(bits(_outside(voltage, -STATE_LIMIT, STATE_LIMIT)) & real)
    return current, at_most(at_least(voltage, -STATE_LIMIT), STATE_LIMIT)


@inline
def _decay_float(state: Any, keep: Any) -> Any:
    # Left alone, idle state decays into denormal numbers, which are a hundred times slower.
    return where((state < _NEGLIGIBLE) & (state > -_NEGLIGIBLE), 0.0, state) * keep


def _integrate_floats(
    drive: Any, current: Any, voltage: Any, dynamics: Any, parameters: Any, counters: Any
) -> tuple[Any, Any]:
    _, keeps_current, leaks, _ = dynamics
    drive += load_like(parameters, CURRENT_BIAS, drive)
    if keeps_current:
        drive += _decay_float(current, load_like(parameters, CURRENT_DECAY, drive))
    if leaks:
        voltage = _decay_float(voltage, load_like(parameters, VOLTAGE_DECAY, drive))
    return drive, voltage + drive + load_like(parameters, BIAS, drive)


integrate = by_arithmetic(_integrate_integers, _integrate_floats)
