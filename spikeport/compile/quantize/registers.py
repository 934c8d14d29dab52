"""A float population's parameters as integers, at a given gain.

The gain is the synaptic input that stands for a float voltage of one. The state is 64 times finer.
"""

from dataclasses import replace

import numpy as np

from spikeport.graph import Firing, IntegerPopulation, Population
from spikeport.graph.program import (
    DECAY_UNITY,
    MAX_BIAS_EXPONENT,
    MAX_BIAS_MANTISSA,
    MAX_THRESHOLD,
    STATE_LIMIT,
    STATE_SHIFT,
)
from spikeport.support.errors import ModelError

FINER = 2**STATE_SHIFT


def shift_voltage(population: Population) -> Population:
    """The same spikes from a voltage with another zero, which suits the chip better.

    Its threshold cannot be negative, and its stock neuron resets to zero.
    """
    firing = population.firing
    if firing is None or firing.max_spikes > 1:
        return population
    to_value = firing.reset == "value"
    zero = np.minimum(population.threshold, population.reset_level if to_value else 0)
    return replace(
        population,
        threshold=population.threshold - zero,
        reset_level=population.reset_level - zero * to_value,
        floor=population.floor - zero,
        initial_voltage=population.initial_voltage - zero,
        voltage_bias=population.voltage_bias - zero * (1 - population.voltage_keep),
    )


def current_decay(population: Population) -> np.ndarray:
    return np.clip(np.rint((1 - population.current_keep) * DECAY_UNITY) - 1, 0, DECAY_UNITY - 1)


def voltage_decay(population: Population) -> np.ndarray:
    return np.minimum(np.rint((1 - population.voltage_keep) * DECAY_UNITY), DECAY_UNITY - 1)


def settled_current(population: Population) -> np.ndarray:
    """Where a bias on the current takes it in the end.

    The chip's bias feeds the voltage. Adding this much there, and starting the current this far
    below zero, gives the same rise as the float model.
    """
    leak = 1 - population.current_keep
    if np.any((leak == 0) & (population.current_bias != 0)):
        raise ModelError(
            f"{population.name}: a bias feeds a current that never decays, so it grows forever.\n"
            "Remove the bias, or let the current decay."
        )
    return np.asarray(population.current_bias / np.where(leak == 0, 1, leak))


def largest_gain(population: Population, exponents: bool = True) -> float:
    """The gain up to which every parameter fits its register."""
    settled = settled_current(population)
    floor = np.where(np.isfinite(population.floor), population.floor, 0)
    most_bias = MAX_BIAS_MANTISSA << (MAX_BIAS_EXPONENT if exponents else STATE_SHIFT)
    needs = [
        (population.voltage_bias + settled, most_bias / FINER),
        (settled, STATE_LIMIT / FINER / 2),
        (population.initial_voltage, STATE_LIMIT / FINER),
        (floor, STATE_LIMIT / FINER),
    ]
    if population.firing:
        # Half, so that the voltage has room above the threshold.
        needs += [
            (population.threshold, MAX_THRESHOLD / 2),
            (population.reset_level, MAX_THRESHOLD / 2),
        ]
    return min(
        (room / size for values, room in needs if (size := np.abs(values).max())), default=np.inf
    )


def integer_population(
    population: Population, gain: float, exact: bool, exponents: bool = True
) -> IntegerPopulation:
    """`exact` says that no weight was rounded, so a voltage equal to the threshold stays so.

    Without `exponents`, that of the bias is fixed at 6.
    """
    scale = gain * FINER
    settled = settled_current(population)
    bias = (population.voltage_bias + settled) * scale
    exponent = np.ceil(np.log2(np.maximum(np.abs(bias) / MAX_BIAS_MANTISSA, 1)) - 1e-5)
    exponent = exponent if exponents else np.full_like(exponent, STATE_SHIFT)
    decay = current_decay(population)
    integers = IntegerPopulation(
        population.name,
        population.shape,
        None,
        current_decay=decay,
        voltage_decay=voltage_decay(population),
        bias_mantissa=np.rint(bias / 2**exponent),
        bias_exponent=exponent,
        floor=np.maximum(np.rint(population.floor * scale), -STATE_LIMIT),
        initial_current=np.rint(-settled * scale) * (decay < DECAY_UNITY - 1),
        initial_voltage=np.rint(population.initial_voltage * scale),
        scale=scale,
    )
    if population.firing is None:
        return integers

    firing = population.firing
    threshold = np.round(population.threshold * gain, 3)  # float32 noise must not decide a tie
    rounded = (
        (np.ceil if firing.inclusive else np.floor)(threshold) if exact else np.rint(threshold)
    )
    level = np.rint(population.reset_level * scale) * (firing.reset != "none")
    if firing.reset == "subtract" and not exact:
        level = np.where(population.reset_level == population.threshold, rounded * FINER, level)
    if firing == Firing(inclusive=True) and rounded.min() >= 16:
        # The stock neuron compares strictly. One unit lower is the same on whole inputs.
        firing, rounded = Firing(), rounded - exact
    if firing.max_spikes > 1:
        rounded = np.maximum(rounded, 1)
    return replace(integers, firing=firing, threshold=rounded, reset_level=level)
