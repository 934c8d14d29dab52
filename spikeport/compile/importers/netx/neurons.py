"""A netx layer's CUBA neurons in the chip's registers, whose ranges are narrower than slayer's."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from spikeport.compile.importers.stored import Table, number, numbers, sizes, text
from spikeport.graph import Firing, IntegerPopulation
from spikeport.graph.program import DECAY_UNITY, MAX_BIAS_EXPONENT, MAX_THRESHOLD, STATE_SHIFT
from spikeport.support.errors import ModelError
from spikeport.support.schema import entry

# What netx puts behind weights that come without neurons: their running sum.
_INTEGRATOR = {"type": "CUBA", "iDecay": 0, "vDecay": DECAY_UNITY, "vThMant": MAX_THRESHOLD + 1}
_NORM_EXPONENT_LIMIT = 3  # slayer's WgtScaleBatchNorm clamps to this, but exports the raw value


@dataclass(frozen=True)
class Layer:
    """`weight_exponent` applies to all its synapses.

    With an `integrator`, the synapses end there, and it passes their running sum on to `neurons`.
    """

    neurons: IntegerPopulation
    weight_exponent: int
    notes: tuple[str, ...]
    integrator: IntegerPopulation | None = None

    @property
    def receiver(self) -> IntegerPopulation:
        return self.integrator or self.neurons


def read_layer(name: str, kind: str, table: Table, is_last: bool) -> Layer:
    neuron = entry(table, "neuron", dict, _INTEGRATOR)
    _check_model(neuron)
    shape = sizes(table, "shape")
    shape = shape if kind in ("input", "conv") else (math.prod(shape),)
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


def _check_model(neuron: Table) -> None:
    kind = text(neuron, "type")
    if kind not in ("CUBA", "LOIHI"):
        known = "sigma-delta" if kind == "SDNN" else "resonate-and-fire" if "RF" in kind else kind
        raise ModelError(f"{known} neurons are not supported. CUBA neurons are.")
    if number(neuron, "gradedSpike", 0) or number(neuron, "messageBits", 0):
        raise ModelError("graded spikes are not supported.")
    if number(neuron, "wgtExp", 0):
        raise ModelError(
            "netx ignores its wgtExp, which changes the model.\n"
            "Multiply the weights by 2^wgtExp, and set it to 0."
        )


def _norm_exponent(neuron: Table) -> int:
    stored = number(neuron, "weight_exp", 0)
    return int(np.clip(stored, -_NORM_EXPONENT_LIMIT, _NORM_EXPONENT_LIMIT))


def _bias(kind: str, table: Table, shape: tuple[int, ...]) -> np.ndarray:
    bias = np.zeros(()) if kind == "input" else numbers(table, "bias", 0.0)
    if kind != "conv" or bias.size == 1:
        return bias
    if bias.shape not in (shape[:1], shape[::-1]):
        raise ModelError(f"a bias of shape {bias.shape} does not fit neurons of {shape}.")
    return np.broadcast_to(bias, shape[::-1]).T  # Lava's axes are (x, y, channel)


def _with_decays(layer: Layer, current_decay: np.ndarray, voltage_decay: np.ndarray) -> Layer:
    """No register holds a current that never decays, or a voltage that decays at once."""
    neurons = layer.neurons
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
