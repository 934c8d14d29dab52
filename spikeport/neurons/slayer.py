"""SLAYER's neurons in its own integers, for the layers that no stock process computes exactly.

Input is `(sum + input_bias) * input_factor`, rounded toward zero. A decay runs from 0, which keeps
all, to 4096. With `graded`, a spike carries the value that crossed the threshold.
"""

import functools
from collections.abc import Callable

from spikeport.neurons.definition import Neuron, Sends
from spikeport.neurons.lif import DECAY_BITS, DECAY_UNITY, STATE_LIMIT
from spikeport.neurons.resonate_and_fire import turned
from spikeport.neurons.symbols import State, Value, decay, neuron, saturate, where

FACTOR_BITS = 16
_ONE = 1 << FACTOR_BITS
_LEAKY: dict[str, float] = {
    "current_decay": 0,
    "voltage_decay": 0,
    "input_bias": 0,
    "input_factor": _ONE,
}
_ADAPTIVE_STATES: dict[str, float] = {"adaptation": 0, "refractory": 0}
_ADAPTIVE: dict[str, float] = {"jump": 0, "adaptation_decay": 0, "refractory_decay": 0}


def _kept(value: Value, lost: Value) -> Value:
    return decay(value, DECAY_UNITY - lost, DECAY_BITS)


def _scaled(value: Value, bias: Value, factor: Value) -> Value:
    return decay(value + bias, factor, FACTOR_BITS)


def _integrate(n: State, drive: Value) -> Value:
    entering = _scaled(drive, n.input_bias, n.input_factor)
    n.current = saturate(_kept(n.current, n.current_decay) + entering, STATE_LIMIT)
    feeding = _scaled(n.current, n.current_bias, n.current_factor)
    return saturate(_kept(n.voltage, n.voltage_decay) + feeding, STATE_LIMIT)


def _fire_and_adapt(n: State, fires_at: Callable[[Value], Value]) -> Value:
    adaptation = _kept(n.adaptation, n.adaptation_decay)
    refractory, threshold = _kept(n.refractory, n.refractory_decay), n.threshold + adaptation
    spike = fires_at(threshold + refractory)
    n.refractory = where(spike, refractory + (threshold << 1), refractory)
    n.adaptation = where(spike, adaptation + n.jump, adaptation)
    return spike


def _sends(graded: bool) -> Sends:
    return "events" if graded else "spikes"


@functools.cache
def leaky(adaptive: bool, graded: bool, fires: bool) -> Neuron:
    """CUBA, or ALIF if it is `adaptive`. One that never `fires` sends its voltage."""

    @neuron(
        states={"current": 0, "voltage": 0} | (_ADAPTIVE_STATES if adaptive else {}),
        parameters={"threshold": 1, "current_bias": 0, "current_factor": _ONE}
        | _LEAKY
        | (_ADAPTIVE if adaptive else {}),
        sends=_sends(graded) if fires else "values",
        name="slayer_alif" if adaptive else "slayer_cuba",
        integer=True,
    )
    def step(n: State, drive: Value) -> Value:
        n.voltage = voltage = _integrate(n, drive)
        if not fires:
            return voltage
        if adaptive:
            spike = _fire_and_adapt(n, lambda level: voltage >= level)
        else:
            spike = voltage > n.threshold
            n.voltage = where(spike, 0, voltage)
        return where(spike, voltage, 0) if graded else spike

    return step


@functools.cache
def resonator(by_phase: bool, adaptive: bool, graded: bool) -> Neuron:
    """RF, or ADRF if it is `adaptive`. Unless it fires `by_phase`, it does by Izhikevich's rule."""

    @neuron(
        states={"real": 0, "imaginary": 0} | (_ADAPTIVE_STATES if adaptive else {}),
        parameters={"cosine": 0, "sine": 1, "threshold": 1}
        | {"real_bias": 0, "real_factor": _ONE, "imaginary_bias": 0, "imaginary_factor": _ONE}
        | (_ADAPTIVE if adaptive else {}),
        sends=_sends(graded),
        name="slayer_adrf" if adaptive else "slayer_rf",
        integer=True,
    )
    def step(n: State, real_drive: Value, imaginary_drive: Value) -> Value:
        (real, imaginary), was_below = turned(n, DECAY_BITS), n.imaginary < 0
        real += _scaled(real_drive, n.real_bias, n.real_factor)
        imaginary += _scaled(imaginary_drive, n.imaginary_bias, n.imaginary_factor)
        n.real, n.imaginary = (saturate(each, STATE_LIMIT) for each in (real, imaginary))
        compared, crosses = n.real if by_phase else n.imaginary, was_below & (n.imaginary >= 0)

        def fires_at(level: Value) -> Value:
            return (compared >= level) & crosses if by_phase else compared >= level

        spike = _fire_and_adapt(n, fires_at) if adaptive else fires_at(n.threshold)
        if not (by_phase or adaptive):
            n.real, n.imaginary = where(spike, 0, n.real), where(spike, n.threshold - 1, compared)
        return where(spike, compared, 0) if graded else spike

    return step
