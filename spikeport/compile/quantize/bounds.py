"""How large a layer's synaptic input can get, whatever its sources do."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from spikeport.graph import Input, Network, Neurons, Projection, linear
from spikeport.neurons.bounds import ANY_FLOAT, ANY_INTEGER, FLOAT_BOUNDS, INTEGER_BOUNDS

HEADROOM = 4  # over what the calibration data reached
MESSAGE_PEAK = 2**10  # a voltage that other layers read is cut down to this
_ASSUMED_BURST = 8  # for neurons that may spike any number of times in a step

# The largest size that the synaptic input and each state reach, by name, in float units.
Peaks = Mapping[str, float]


@dataclass(frozen=True)
class Sender:
    """What a projection's source sends: `scale` for a float value of one, and `peak` at most."""

    scale: float
    peak: float
    signed: bool
    graded: bool

    @classmethod
    def of_port(cls, port: Input) -> "Sender":
        return cls(float(np.max(port.scale)), port.peak, port.graded or port.signed, port.graded)

    @classmethod
    def assumed(cls, neurons: Neurons) -> "Sender":
        if neurons.graded:
            return cls(1.0, MESSAGE_PEAK, signed=True, graded=True)
        return cls(1.0, min(_most_spikes(neurons), _ASSUMED_BURST), neurons.signed, graded=False)


def _most_spikes(neurons: Neurons) -> float:
    neuron = neurons.neuron
    rules, anything = (INTEGER_BOUNDS, ANY_INTEGER) if neuron.integer else (FLOAT_BOUNDS, ANY_FLOAT)
    return float(neuron.step(rules, dict.fromkeys(neuron.names, anything))[0].size)


def voltages_in_loops(network: Network) -> list[str]:
    place = {name: index for index, name in enumerate(network.nodes)}
    backward = (each for each in network.projections if place[each.source] >= place[each.target])
    return [each.source for each in backward if network.node(each.source).graded]


class DriveBound(NamedTuple):
    """Each neuron's synaptic input in one step lies between -`down` and `up`."""

    down: np.ndarray
    up: np.ndarray

    @property
    def size(self) -> np.ndarray:
        return np.asarray(np.maximum(self.down, self.up))


def bound_drive(projections: Iterable[Projection], senders: Mapping[str, Sender]) -> DriveBound:
    up = down = np.zeros(())
    for projection in projections:
        weights, sender = projection.weights, senders[projection.source]
        peaks = np.full(weights.shape[1], sender.peak * 2.0**projection.exponent, np.float32)
        excites, inhibits = (
            linear.apply(replace(weights, values=np.maximum(sign * weights.values, 0)), peaks)
            for sign in (1, -1)
        )
        falls = inhibits + excites * sender.signed
        up = up + excites + inhibits * sender.signed
        down = down + (np.ceil(falls) if projection.exponent < 0 else falls)  # the sum is floored
    return DriveBound(down, up)
