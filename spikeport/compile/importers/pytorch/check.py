"""Prove an import: each layer, fed what the module's own layers sent, must answer as it did.

Feeding each layer separately pins a difference on one layer, and keeps a rounding tie in one
neuron from spreading through the rest.
"""

from typing import Any

import numpy as np

from spikeport.compile.importers.circuit import CLOCK, LayerError
from spikeport.compile.importers.pytorch.run import Activity
from spikeport.compile.importers.pytorch.tape import Operand
from spikeport.graph import Network, Population
from spikeport.neuro_sim.layerwise import drive_of, respond

_TOLERANCE = 1e-4  # of the layer's voltage range; float32 sums in another order differ by less
_HINT = (
    "\nThe module does something that the import does not reproduce, such as changing state or "
    "parameters between steps, adding noise, or overriding the neuron's equations."
)


def check_import(network: Network, frames: np.ndarray, activity: Activity) -> dict[str, np.ndarray]:
    """Raise at the first layer that differs. Returns what every layer sent."""
    sent = {network.input.name: frames}
    for population in network.populations:
        seen = activity.voltages if population.graded else {}
        if (
            observed := seen.get(population.name, activity.outputs.get(population.name))
        ) is not None:
            sent[population.name] = observed
    # The clock is ours, so the module cannot say what it sent.
    for population in sorted(network.populations, key=lambda each: each.name != CLOCK):
        trace = respond(population, drive_of(network, population.name, sent))
        ours = trace.output.reshape(*frames.shape[:2], -1)
        theirs = sent.setdefault(population.name, ours)
        if population.graded:
            differs = ~(np.abs(ours - theirs) <= 10 * _TOLERANCE * np.abs(theirs).max())
        else:
            differs = ours != theirs
            differs &= differs.cumsum(axis=1) == 1
            differs &= ~_too_close_to_call(population, trace).reshape(differs.shape)
        if differs.any():
            step, sample, neuron = np.argwhere(differs.transpose(1, 0, 2))[0]
            at = sample, step, neuron
            raise LayerError(
                f"{population.name}: neuron {neuron} gives {theirs[at]:g} at step {step} in torch, "
                f"but {ours[at]:g} once imported.{_HINT}"
            )
    return sent


def check_result(name: str, sent: np.ndarray, returned: Operand) -> None:
    """The output layer against what the module returned for its first sample."""
    ours = (
        sent[0].mean(axis=0) * returned.over_time if returned.over_time else sent[0, returned.step]
    )
    theirs = returned.values.ravel()
    if not np.allclose(ours, theirs, rtol=0, atol=10 * _TOLERANCE * np.abs(theirs).max() + 1e-9):
        raise LayerError(f"{name}: the imported output differs from the module's result.{_HINT}")


def _too_close_to_call(population: Population, trace: Any) -> np.ndarray:
    """Where the voltage was within rounding of a level at which the number of spikes changes."""
    assert population.firing is not None
    current, voltage = (
        each.reshape(*each.shape[:2], -1) for each in (trace.current, trace.voltage)
    )
    rest = np.broadcast_to(population.initial_voltage, voltage[:, :1].shape)
    before = np.concatenate([rest, voltage[:, :-1]], axis=1)
    reached = population.voltage_keep * before + current + population.voltage_bias
    threshold = population.threshold
    margin = np.abs(reached - threshold)
    if population.firing.max_spikes > 1:
        margin = np.abs(reached - np.maximum(np.rint(reached / threshold), 1) * threshold)
    elif population.firing.timing != "now":
        margin = np.minimum(margin, np.abs(reached - population.reset_level - threshold))
    return np.asarray(margin <= _TOLERANCE * np.abs(reached).max(axis=1, keepdims=True))
