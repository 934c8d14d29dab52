"""Lava's Sigma, Delta and SigmaDelta.

SigmaDelta drops the low bits of each message, so its readers' sums sink as messages go by. With
`carry` those bits wait in the residue instead, which takes microcode.
"""

import functools
from typing import Any

import numpy as np

from spikeport.neurons import Neuron, State, Value, maximum, neuron, where
from spikeport.neurons import sigma_delta as in_float
from spikeport.neurons.lif import STATE_LIMIT
from spikeport.neurons.symbols import saturate
from spikeport.targets.native.base import (
    ABSENT,
    STATE,
    Conversion,
    LavaProcess,
    Native,
    Parameters,
    Register,
    first_states,
)

_THRESHOLD = Register(0, STATE_LIMIT)
_DELTA_VARIABLES = {"activation": "act", "residue": "residue"}
_VARIABLES = {"sigma": "sigma", **_DELTA_VARIABLES}
_STATES = dict.fromkeys(_VARIABLES, 0)
_DEFAULTS = {"threshold": 0, "bias": 0, "message_shift": 0, "carry": 0}


def _add_up(n: State, drive: Value) -> Value:
    """Lava's CPU model goes on past 24 bits, and so do we. A chip cannot, so it is counted."""
    total = n.sigma + drive
    n.sigma = total = where(abs(total) > STATE_LIMIT, total, saturate(total, STATE_LIMIT))
    return total


def _send_shifted_change(n: State, activation: Value) -> Value:
    change = in_float.send_change(n, activation)
    message = change >> n.message_shift
    n.residue = n.residue + where(n.carry, change - (message << n.message_shift), 0)
    return message


@neuron(states={"sigma": 0}, parameters={"message_shift": 0}, sends="values", integer=True)
def sigma(n: State, drive: Value) -> Value:
    return _add_up(n, drive) >> n.message_shift


@neuron(
    states=dict.fromkeys(_DELTA_VARIABLES, 0),
    parameters={"threshold": 0},
    sends="events",
    integer=True,
)
def delta(n: State, drive: Value) -> Value:
    return in_float.send_change(n, drive)


@neuron(states=_STATES, parameters=_DEFAULTS, sends="events", integer=True)
def sigma_delta(n: State, drive: Value) -> Value:
    return _send_shifted_change(n, maximum(_add_up(n, drive) + n.bias, 0))


@neuron(states=_STATES, parameters=_DEFAULTS, sends="events", integer=True)
def linear_sigma_delta(n: State, drive: Value) -> Value:
    return _send_shifted_change(n, _add_up(n, drive) + n.bias)


def _delta_integers(parameters: Parameters, gain: float) -> dict[str, Any]:
    threshold = np.ceil(np.round(np.maximum(parameters["threshold"], 0) * gain, 3))
    return first_states(parameters, gain) | {"threshold": threshold}


def _sigma_delta_integers(parameters: Parameters, gain: float) -> dict[str, Any]:
    return _delta_integers(parameters, gain) | {"bias": np.rint(parameters["bias"] * gain)}


def _with_bias_as_first_change(parameters: Parameters) -> dict[str, Any]:
    start = parameters["initial_activation"] - parameters["drive_bias"]
    return {**parameters, "drive_bias": 0.0, "initial_activation": start}


def _delta_process(parameters: Parameters) -> LavaProcess:
    return LavaProcess("sdn", "Delta", {"vth": int(parameters["threshold"])}, _DELTA_VARIABLES)


def _sigma_delta_process(rectified: bool, parameters: Parameters) -> LavaProcess:
    shift = int(parameters["message_shift"])
    arguments = {
        "vth": int(parameters["threshold"]) / 2**shift,
        "state_exp": shift,
        "act_mode": int(rectified),
    }
    biases = {"bias": parameters["bias"]}
    return LavaProcess("sdn", "SigmaDelta", arguments, _VARIABLES, biases=biases)


def _drift(parameters: Parameters) -> str | None:
    if parameters["carry"].all() or not parameters["message_shift"].any():
        return None
    return (
        "Lava's SigmaDelta rounds its messages down, which adds up over thousands of steps without "
        "a reset. For such a stream, calibrate on one as long, or compile for the target generic. "
        "The neurons then keep those bits, in microcode."
    )


def _sigma_delta(definition: Neuron, step: Neuron, rectified: bool) -> Native:
    return Native(
        "sigma_delta",
        step,
        {"threshold": _THRESHOLD, "bias": STATE, "message_shift": Register(0, 7), "carry": ABSENT},
        functools.partial(_sigma_delta_process, rectified),
        Conversion(
            definition,
            _sigma_delta_integers,
            guarded=step.states,
            accumulates=True,
            sends_changes=True,
            portable=True,
        ),
        wide=True,
        caveat=_drift,
    )


SIGMA = Native(
    "sigma",
    sigma,
    {"message_shift": ABSENT},
    lambda parameters: LavaProcess("sdn", "Sigma", {}, {"sigma": "sigma"}),
    Conversion(in_float.sigma, first_states, guarded=sigma.states, accumulates=True, portable=True),
    wide=True,
)
DELTA = Native(
    "delta",
    delta,
    {"threshold": _THRESHOLD},
    _delta_process,
    Conversion(
        in_float.delta,
        _delta_integers,
        _with_bias_as_first_change,
        sends_changes=True,
        portable=True,
    ),
    wide=True,
)
SIGMA_DELTA = _sigma_delta(in_float.sigma_delta, sigma_delta, rectified=True)
LINEAR_SIGMA_DELTA = _sigma_delta(in_float.linear_sigma_delta, linear_sigma_delta, rectified=False)
