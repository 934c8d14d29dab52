"""Prove an import: each layer, fed what the module's own layers sent, must answer as it did.

Feeding each layer separately pins a difference on one layer, and keeps a rounding tie in one
neuron from spreading through the rest. The readout of the last must give what the module returned.
"""

from dataclasses import replace

import numpy as np

from spikeport.compile.importers.circuit import CLOCK, LayerError
from spikeport.compile.importers.pytorch.answer import Place
from spikeport.compile.importers.pytorch.run import Activity
from spikeport.graph import Network, Population
from spikeport.neuro_sim.layerwise import drive_of, respond
from spikeport.neuro_sim.result import Trace

_TOLERANCE = 1e-4  # of the layer's voltage range; float32 sums in another order differ by less
_HINT = (
    "\nThe module does something that the import does not reproduce, such as changing state or "
    "parameters between steps, adding noise, or starting from state that an earlier call left."
)


def check_import(network: Network, frames: np.ndarray, activity: Activity) -> dict[str, np.ndarray]:
    """Raise at the first layer that differs. Returns what every layer sent."""
    sent = {network.input.name: frames}
    for population in network.populations:
        sends_voltage = population.graded and population.name in activity.spiking
        seen = activity.voltages if sends_voltage else activity.outputs
        if population.name in seen:
            sent[population.name] = seen[population.name]
    # The clock is ours, so the module cannot say what it sent.
    for population in sorted(
        network.populations_of(Population, "The check"), key=lambda each: each.name != CLOCK
    ):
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


def check_answer(network: Network, output: np.ndarray, place: Place, activity: Activity) -> None:
    """The readout of what the output layer sent, against what the module returned."""
    ours = network.readout.scores(output)
    theirs = place.scores(activity.returned, *ours.shape)
    # A sum of large values can be small, and the rounding of its parts remains.
    scale = max(
        np.abs(ours).max(), np.abs(replace(network.readout, then=None).scores(output)).max()
    )
    if theirs is not None and place.is_class:
        ours, theirs = ours.max(axis=1, keepdims=True), np.take_along_axis(ours, theirs, axis=1)
    if theirs is None or not np.allclose(ours, theirs, rtol=0, atol=10 * _TOLERANCE * scale + 1e-6):
        raise LayerError(
            f"The module's result is not the readout ({network.readout}) of {network.output}, "
            "which it seemed to be.\nTo compile the network without its readout, name its last "
            "layer with output=."
        )


def _too_close_to_call(population: Population, trace: Trace) -> np.ndarray:
    """Where the voltage was within rounding of a level at which the number of spikes changes."""
    assert population.firing and trace.current is not None and trace.voltage is not None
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
