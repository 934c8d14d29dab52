"""Sigma-delta neurons send the changes of an activation, and add up the changes that arrive.

A network of them is `delta`, any number of `sigma_delta` layers, and `sigma`. With thresholds of
zero it computes a ReLU network on each step's input. Its weights should have no bias, which would
be added up step after step: `bias` and `initial_sigma` take that place.
"""

from spikeport.neurons.symbols import State, Value, maximum, neuron, where

_DELTA_STATES = {"activation": 0.0, "residue": 0.0}
_STATES = {"sigma": 0.0, **_DELTA_STATES}
_PARAMETERS = {"threshold": 0.0, "bias": 0.0}


def send_change(n: State, activation: Value) -> Value:
    """A change below the threshold is not lost. It waits in the residue."""
    change = activation - n.activation + n.residue
    is_sent = abs(change) >= n.threshold
    n.activation, n.residue = activation, where(is_sent, 0, change)
    return where(is_sent, change, 0)


@neuron(states={"sigma": 0.0}, sends="values")
def sigma(n: State, drive: Value) -> Value:
    n.sigma = total = n.sigma + drive
    return total


@neuron(states=_DELTA_STATES, parameters={"threshold": 0.0}, sends="events")
def delta(n: State, drive: Value) -> Value:
    return send_change(n, drive)


@neuron(states=_STATES, parameters=_PARAMETERS, sends="events")
def sigma_delta(n: State, drive: Value) -> Value:
    n.sigma = n.sigma + drive
    return send_change(n, maximum(n.sigma + n.bias, 0))


@neuron(states=_STATES, parameters=_PARAMETERS, sends="events")
def linear_sigma_delta(n: State, drive: Value) -> Value:
    n.sigma = n.sigma + drive
    return send_change(n, n.sigma + n.bias)
