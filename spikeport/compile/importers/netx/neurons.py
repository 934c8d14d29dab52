"""A netx layer's neurons. CUBA ones go in the chip's registers, which hold less than slayer's."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from spikeport.compile.importers.netx.slayer_layers import RESONATORS, Norm, SlayerLayer
from spikeport.compile.importers.netx.synapses import IMAGE_KINDS, flat
from spikeport.compile.importers.stored import Table, number, numbers, sizes, text
from spikeport.graph import Firing, GeneralIntegerPopulation, IntegerNeurons, IntegerPopulation
from spikeport.graph.program import DECAY_UNITY, MAX_BIAS_EXPONENT, MAX_THRESHOLD, STATE_SHIFT
from spikeport.support.errors import ModelError
from spikeport.support.schema import entry

# What netx puts behind weights that come without neurons: their running sum.
_INTEGRATOR = {"type": "CUBA", "iDecay": 0, "vDecay": DECAY_UNITY, "vThMant": MAX_THRESHOLD + 1}
GRADED_SCALE = 2.0**12  # the message for a float one, in netx and by slayer's default
_NORM_EXPONENT_LIMIT = 3  # slayer's WgtScaleBatchNorm clamps to this, but exports the raw value


@dataclass(frozen=True)
class Layer:
    """`weight_exponent` applies to all its synapses.

    With an `integrator`, the synapses end there, and it passes their running sum on to `neurons`.
    """

    neurons: IntegerNeurons
    weight_exponent: int
    notes: tuple[str, ...]
    integrator: IntegerPopulation | None = None

    @property
    def receiver(self) -> IntegerNeurons:
        return self.integrator or self.neurons


def read_layer(name: str, kind: str, table: Table, is_last: bool, source_scale: float) -> Layer:
    """`source_scale` is what a float one arrives as, where netx itself cannot run the layer."""
    neuron = entry(table, "neuron", dict, _INTEGRATOR)
    if number(neuron, "wgtExp", 0):
        raise ModelError(
            "netx ignores its wgtExp, which changes the model.\n"
            "Multiply the weights by 2^wgtExp, and set it to 0."
        )
    shape = sizes(table, "shape")
    shape = shape if kind in ("input", *IMAGE_KINDS) else flat(shape)
    is_cuba = text(neuron, "type") in ("CUBA", "LOIHI")
    if is_cuba and source_scale == 1 and not number(neuron, "gradedSpike", 0):
        return _cuba_layer(name, kind, table, shape, is_last)
    return _slayer_layer(name, kind, table, shape, source_scale)


def _slayer_layer(
    name: str, kind: str, table: Table, shape: tuple[int, ...], source_scale: float
) -> Layer:
    neuron = entry(table, "neuron", dict, _INTEGRATOR)
    model, exponent = text(neuron, "type"), _norm_exponent(neuron)
    norms = Norm(np.ravel(_bias(kind, table, shape)), exponent), Norm()
    fires = model == "SDNN" or numbers(neuron, "vThMant").min() < MAX_THRESHOLD
    layer = SlayerLayer(name, shape, neuron, source_scale, norms=norms, fires=fires)
    if model == "SDNN":
        if not number(neuron, "messageBits", 1):
            raise ModelError("with messageBits of 0, netx would take its changes for spikes.")
        layer = replace(layer, source_scale=GRADED_SCALE)
    if kind == "input" and model in RESONATORS:
        raise ModelError("an input layer of resonators is not supported.")
    neurons = layer.delta() if (kind, model) == ("input", "SDNN") else layer.population()
    omitted = {
        "adapts its threshold": model.startswith("ADRF"),
        "sends graded spikes": number(neuron, "gradedSpike", 0),
        "scales its input": exponent,
    }
    notes = (f"{name} {x}, as in slayer. netx omits that." for x, holds in omitted.items() if holds)
    if neurons.graded:  # as from any netx layer, the output is Lava's integers
        unit = "message_scale" if isinstance(neurons, GeneralIntegerPopulation) else "scale"
        neurons = replace(neurons, **{unit: 1.0})  # type: ignore[arg-type]
    return Layer(neurons, 0, tuple(notes))


def sends_graded_spikes(table: Table) -> bool:
    return bool(number(entry(table, "neuron", dict, {}), "gradedSpike", 0))


def _cuba_layer(name: str, kind: str, table: Table, shape: tuple[int, ...], is_last: bool) -> Layer:
    neuron = entry(table, "neuron", dict, _INTEGRATOR)
    threshold = numbers(neuron, "vThMant")
    notes = []
    if "neuron" not in table:
        notes.append(f"{name} has no neurons. As in netx, it gives the running sum of its input.")
    fires = not is_last or threshold.min() < MAX_THRESHOLD
    if not fires:
        notes.append(
            f"{name} cannot fire, so the output is its voltage. --readout says how to score it."
        )
    elif threshold.min() > MAX_THRESHOLD:
        raise ModelError("it cannot fire, so nothing reaches the layers after it.")

    # slayer divides the current and the bias by 2^exponent. Raising one side loses no bits.
    exponent = _norm_exponent(neuron)
    if exponent:
        notes.append(
            f"{name}: its input is scaled by {2.0**-exponent:g}, as in slayer. netx omits that."
        )
    raised, lowered = max(-exponent, 0), max(exponent, 0)
    bias_exponent = min(STATE_SHIFT + raised, MAX_BIAS_EXPONENT)
    neurons = IntegerPopulation(
        name,
        shape,
        Firing() if fires else None,
        threshold=threshold * 2**lowered if fires else 1,
        bias_mantissa=_bias(kind, table, shape) * 2 ** (STATE_SHIFT + raised - bias_exponent),
        bias_exponent=bias_exponent,
        scale=number(table, "scale", 1.0) * 2**lowered,
    )
    # An input layer is driven through its bias, so its current stays empty.
    current_decay = np.asarray(DECAY_UNITY) if kind == "input" else numbers(neuron, "iDecay")
    return _with_decays(
        Layer(neurons, raised, tuple(notes)), current_decay, numbers(neuron, "vDecay")
    )


def _norm_exponent(neuron: Table) -> int:
    stored = number(neuron, "weight_exp", 0)
    return int(np.clip(stored, -_NORM_EXPONENT_LIMIT, _NORM_EXPONENT_LIMIT))


def _bias(kind: str, table: Table, shape: tuple[int, ...]) -> np.ndarray:
    bias = np.zeros(()) if kind == "input" else numbers(table, "bias", 0.0)
    if kind not in IMAGE_KINDS or bias.size == 1:
        return bias
    if bias.shape not in (shape[:1], shape[::-1]):
        raise ModelError(f"a bias of shape {bias.shape} does not fit neurons of {shape}.")
    return np.broadcast_to(bias, shape[::-1]).T  # Lava's axes are (x, y, channel)


def _with_decays(layer: Layer, current_decay: np.ndarray, voltage_decay: np.ndarray) -> Layer:
    """No register holds a current that never decays, or a voltage that decays at once."""
    neurons = layer.neurons
    assert isinstance(neurons, IntegerPopulation)
    if np.all(voltage_decay == DECAY_UNITY):
        return _without_voltage_memory(layer, current_decay)
    neurons = replace(neurons, voltage_decay=voltage_decay)
    if np.any(current_decay):
        return replace(layer, neurons=replace(neurons, current_decay=current_decay - 1))
    integrator = IntegerPopulation(
        f"{neurons.name}.current", neurons.shape, None, message_shift=STATE_SHIFT
    )
    note = f"{neurons.name}: its current never decays, so the layer {integrator.name} holds it."
    return replace(layer, neurons=neurons, integrator=integrator, notes=(*layer.notes, note))


def _without_voltage_memory(layer: Layer, current_decay: np.ndarray) -> Layer:
    """The voltage is the current plus the bias, and a reset has no effect."""
    neurons = layer.neurons
    assert isinstance(neurons, IntegerPopulation)
    has_current = np.all(current_decay < DECAY_UNITY)
    threshold = neurons.threshold - (neurons.bias >> STATE_SHIFT)
    if has_current and (threshold.min() >= 0 if neurons.firing else not neurons.bias.any()):
        # The voltage register plays the current, and the bias moves into the threshold.
        firing = neurons.firing and Firing(reset="none")
        neurons = replace(
            neurons,
            firing=firing,
            threshold=threshold,
            bias_mantissa=0,
            voltage_decay=current_decay,
        )
        return replace(layer, neurons=neurons)
    if not neurons.firing:
        note = f"{neurons.name}: its voltage keeps 1/4096 a step, the least that the chip can."
        layer = replace(layer, notes=(*layer.notes, note))
        return _with_decays(layer, current_decay, np.asarray(DECAY_UNITY - 1))
    if np.all(current_decay == DECAY_UNITY) and neurons.threshold.max() < DECAY_UNITY - 1:
        # Between 0 and the threshold, what is left after a step is less than one unit of input.
        neurons = replace(
            neurons,
            firing=Firing(inclusive=True),
            threshold=neurons.threshold + 1,
            voltage_decay=DECAY_UNITY - 1,
            floor=0,
        )
        return replace(layer, neurons=neurons)
    raise ModelError(
        "with these biases and thresholds, the chip cannot hold a voltage decay of 4096.\n"
        "In slayer, keep voltage_decay at or below 4095 / 4096, and export again."
    )
