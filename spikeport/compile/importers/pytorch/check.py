"""Prove an import: each layer, fed what the module's own layers sent, must answer as it did.

Feeding each layer separately pins a difference on one layer, and keeps a rounding tie in one
neuron from spreading through the rest. The readout of the last must give what the module returned.
"""

from dataclasses import replace

import numpy as np

from spikeport.compile.importers.circuit import CLOCK, LayerError
from spikeport.compile.importers.pytorch.activity import Activity
from spikeport.compile.importers.pytorch.answer import Place
from spikeport.graph import FloatNeurons, GeneralPopulation, Network
from spikeport.neuro_sim.layerwise import respond, step_values, sums_of
from spikeport.neuro_sim.run import run

_TOLERANCE = 1e-4  # of the layer's voltage range; float32 sums in another order differ by less
_NUDGE = 2e-5  # of a neuron's largest input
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
    for population in sorted(network.populations, key=lambda each: each.name != CLOCK):
        if missing := {x.source for x in network.incoming(population.name)} - sent.keys():
            # The module does not show what these send, and they come later in a loop.
            traces = run(network, frames, record="all").traces
            sent |= {name: traces[name].output.reshape(*frames.shape[:2], -1) for name in missing}
        sums = sums_of(network, population.name, sent)
        trace = respond(population, sums)
        ours = trace.output.reshape(*frames.shape[:2], -1)
        theirs = sent.setdefault(population.name, ours)
        differs = _differences(population, ours, theirs)
        if differs.any():
            differs &= differs.cumsum(axis=1) == 1
            differs &= ~_too_close_to_call(population, step_values(population, trace, sums))
        if differs.any():
            differs &= ~_unsteady(population, sums, ours)
        if differs.any():
            step, sample, neuron = np.argwhere(differs.transpose(1, 0, 2))[0]
            at = sample, step, neuron
            raise LayerError(
                f"{population.name}: neuron {neuron} gives {theirs[at]:g} at step {step} in torch, "
                f"but {ours[at]:g} once imported.{_HINT}"
            )
    return sent


def _differences(population: FloatNeurons, ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    if not population.graded:
        return np.asarray(ours != theirs)
    peak = np.abs(theirs).max(initial=0, where=np.isfinite(theirs))
    return ~np.isclose(ours, theirs, rtol=0, atol=10 * _TOLERANCE * peak, equal_nan=True)


def _unsteady(population: FloatNeurons, sums: np.ndarray, ours: np.ndarray) -> np.ndarray:
    """From where on a neuron's own answer turns on the last digits of its input.

    A tie may show only some steps later, and a chaotic neuron makes much of any rounding.
    """
    nudge = _NUDGE * np.abs(sums).max(axis=1, keepdims=True)
    noise = np.random.default_rng(0).choice([-1, 1], sums.shape)
    changed = np.zeros(ours.shape, bool)
    # Equations of its own may round terms that are far larger than a neuron's input.
    harder = (10 * noise, -10 * noise) if isinstance(population, GeneralPopulation) else ()
    for direction in (1, -1, noise, -noise, *harder):
        other = respond(population, (sums + direction * nudge).astype(np.float32)).output
        changed |= _differences(population, other.reshape(ours.shape), ours)
    return np.logical_or.accumulate(changed, axis=1)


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


def _too_close_to_call(population: FloatNeurons, values: list[np.ndarray]) -> np.ndarray:
    """Where rounding could have turned one of the neuron's comparisons the other way."""
    close = np.zeros((), bool)
    for kind, operands, _ in population.neuron.operations:
        if kind not in ("greater", "at_least", "quotient"):
            continue
        left, right = np.broadcast_arrays(*(values[each] for each in operands))
        # Counters are exact.
        if left.ndim < 3 or not (np.any(left % 1) or np.any(right % 1)):
            continue
        nearest = np.rint(left / right) * right if kind == "quotient" else right
        size = np.ptp(left - right, axis=1, keepdims=True) + np.minimum(abs(left), abs(right))
        close = close | (np.abs(left - nearest) <= _TOLERANCE * size) & (left != 0)
    return close
