"""A Population as a NIR neuron, with the constants that the frameworks' importers agree on."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from spikeport.compile.importers.nir.neurons import off_the_tie
from spikeport.compile.importers.nir.structure import Node
from spikeport.compile.model_record import RECORD, stored_fields
from spikeport.graph import Population
from spikeport.support.errors import ModelError

_NO_LEAK = 2.0**-40  # float32 cannot tell it from none
_RESIDUE = 1e-3  # of the threshold; less than quantization moves it
_ONLY_FOR_US = (
    "\nWith --reader spikeport the file records this, but other importers will misread it."
)


class NeuronNode(NamedTuple):
    """The weights before the node must add `bias`, and multiply the whole by `gain`."""

    node: Node
    gain: np.ndarray | float
    bias: np.ndarray


def neuron_node(population: Population, dt: float, reader: str | None) -> NeuronNode:
    population = _without_rounding_residue(_resting_at_zero(population))
    if reader != "spikeport":
        _check_portable(population)
    kind, fields, gain = _dynamics(population, dt, reader)
    # With a synapse, the voltage's own bias has to stay in v_leak.
    bias = population.current_bias + (0 if kind == "CubaLI" else population.voltage_bias)
    record: dict[str, object] = {
        name: getattr(population, name) for name in ("initial_voltage", "floor", "reset_level")
    }
    if firing := population.firing:
        kind += "F"
        fields["v_threshold"] = off_the_tie(population.threshold, firing.inclusive)
        fields["v_reset"] = population.reset_level if firing.reset == "value" else 0
        record["firing"] = stored_fields(firing)
    node: Node = {"type": kind, "metadata": {RECORD: record}}
    for field, values in fields.items():
        node[field] = (
            np.broadcast_to(values, population.size).reshape(population.shape).astype(float)
        )
    return NeuronNode(node, gain, np.broadcast_to(bias, population.size))


def _resting_at_zero(population: Population) -> Population:
    """Neurons that start at their reset level give the same spikes with that level as zero."""
    firing, level = population.firing, population.reset_level
    resets_to_level = firing and firing.reset == "value" and firing.max_spikes == 1
    if not resets_to_level or np.any(population.initial_voltage != level):
        return population
    bias = population.voltage_bias - level * (1 - population.voltage_keep)
    return replace(
        population,
        threshold=population.threshold - level,
        floor=population.floor - level,
        voltage_bias=np.where(np.abs(bias) < 1e-6 * np.abs(level), 0, bias),
        reset_level=0,
        initial_voltage=0,
    )


def _without_rounding_residue(population: Population) -> Population:
    """A Program holds a current's bias in two rounded registers, whose difference would be v_leak.

    No importer takes that. On the current it settles at the same voltage, a little later.
    """
    bias, keep = population.voltage_bias, population.current_keep
    largest_lag = np.abs(bias) * keep / np.maximum(1 - keep, _NO_LEAK)
    if not population.firing or np.any(largest_lag > _RESIDUE * np.abs(population.threshold)):
        return population
    current_bias = population.current_bias + bias * (1 - keep)
    return replace(population, current_bias=current_bias, voltage_bias=0)


def _check_portable(population: Population) -> None:
    firing = population.firing
    if firing and (firing.reset, firing.timing, firing.max_spikes) != ("value", "now", 1):
        raise ModelError(
            "NIR's neurons spike once and reset to a value at once, and these do not."
            + _ONLY_FOR_US
        )
    if np.isfinite(population.floor).any() or population.initial_voltage.any():
        raise ModelError(f"NIR has no voltage floor, and no initial voltage.{_ONLY_FOR_US}")


def _dynamics(
    population: Population, dt: float, reader: str | None
) -> tuple[str, dict[str, np.ndarray | float], np.ndarray | float]:
    """The node's type and constants, and the gain that is left to the weights."""
    has_synapse = population.current_keep.any()
    if not has_synapse and np.all(population.voltage_keep == 1) and reader != "snntorch":
        return "I", {"r": 1 / dt}, 1.0
    leak, current_leak = (
        np.maximum(1 - keep, _NO_LEAK)
        for keep in (population.voltage_keep, population.current_keep)
    )
    if has_synapse:
        times = {"tau_mem": dt / leak, "tau_syn": dt / current_leak}
        gains = {"r": 1 / leak, "w_in": 1 / current_leak}
        return "CubaLI", {**times, **gains, "v_leak": population.voltage_bias / leak}, 1.0
    # Norse ignores r. snnTorch moves r dt / tau into the threshold, and needs one value for that.
    if reader == "snntorch" or (leak.ndim and reader != "norse"):
        return "LI", {"tau": dt / leak, "r": 1 / leak, "v_leak": 0.0}, 1.0
    return "LI", {"tau": dt / leak, "r": 1.0, "v_leak": 0.0}, 1 / leak
