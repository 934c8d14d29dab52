"""Resonate-and-fire neurons: a complex state that turns and fades, with a port for each part.

Each step multiplies the state by `cosine` + i `sine`. For a period in steps and a share that is
kept, those are keep * cos(2 pi / period) and keep * sin(2 pi / period).
"""

import math

from spikeport.neurons.symbols import State, Value, decay, neuron, where

_STATES = {"real": 0.0, "imaginary": 0.0}
_PARAMETERS = {
    "cosine": 0.95 * math.cos(math.tau / 10),
    "sine": 0.95 * math.sin(math.tau / 10),
    "threshold": 1.0,
}


def turned(n: State, bits: int | None = None) -> tuple[Value, Value]:
    return (
        decay(n.real, n.cosine, bits) - decay(n.imaginary, n.sine, bits),
        decay(n.real, n.sine, bits) + decay(n.imaginary, n.cosine, bits),
    )


def fire_at_zero_phase(n: State, real: Value, imaginary: Value) -> Value:
    spike = (real >= n.threshold) & (imaginary >= 0) & (n.imaginary < 0)
    n.real, n.imaginary = real, imaginary
    return spike


def fire_and_reset(n: State, real: Value, imaginary: Value, level: Value) -> Value:
    spike = imaginary >= n.threshold
    n.real, n.imaginary = where(spike, 0, real), where(spike, level, imaginary)
    return spike


@neuron(states=_STATES, parameters=_PARAMETERS)
def resonate_and_fire(n: State, real_drive: Value, imaginary_drive: Value) -> Value:
    """It spikes as its state crosses the real axis beyond the threshold, and is not reset."""
    real, imaginary = turned(n)
    return fire_at_zero_phase(n, real + real_drive, imaginary + imaginary_drive)


@neuron(states=_STATES, parameters=_PARAMETERS)
def resonate_and_reset(n: State, real_drive: Value, imaginary_drive: Value) -> Value:
    """Izhikevich's rule: it spikes at a threshold on the imaginary part, and goes on from there."""
    real, imaginary = turned(n)
    return fire_and_reset(n, real + real_drive, imaginary + imaginary_drive, n.threshold)
