"""Lava's LIF, and the current, voltage and bias that its variants share with it."""

from typing import Any

import numpy as np

from spikeport.graph.program import MAX_BIAS_MANTISSA, REGISTERS
from spikeport.neurons.lif import DECAY_UNITY, STATE_LIMIT, STATE_SHIFT, Firing, integer_lif
from spikeport.targets.native.base import (
    ABSENT,
    LavaProcess,
    Native,
    Parameters,
    Register,
    first_states,
)

STATE_GAIN = 2**STATE_SHIFT
DECAY = Register(0, DECAY_UNITY - 1)
THRESHOLD = Register(*REGISTERS["threshold"])
LEAKY_DEFAULTS = {
    "current_decay": DECAY_UNITY - 1,
    "voltage_decay": 0,
    "bias_mantissa": 0,
    "bias_exponent": 0,
}
LEAKY_REGISTERS = {
    "current_decay": DECAY,
    "voltage_decay": DECAY,
    "bias_mantissa": Register(*REGISTERS["bias_mantissa"], per_neuron=True),
    "bias_exponent": Register(*REGISTERS["bias_exponent"], per_neuron=True),
}


def decay_register(keep: np.ndarray) -> np.ndarray:
    """The chip cannot forget at once, so a `keep` of zero keeps 1 / 4096."""
    decay = np.rint((1 - keep) * DECAY_UNITY)
    return np.where(decay == DECAY_UNITY, DECAY_UNITY - 1, decay)


def with_bias_on_voltage(parameters: Parameters) -> dict[str, Any]:
    """A bias takes the current to a settled level. Count it from there, and add that instead."""
    keep, bias = parameters["current_keep"], parameters["drive_bias"]
    settled = bias / np.where(keep == 1, np.inf, 1 - keep)
    return {
        **parameters,
        "drive_bias": bias * (keep == 1),
        "bias": parameters["bias"] + settled,
        "initial_current": (parameters["initial_current"] - settled) * (keep != 0),
    }


def leaky_integers(parameters: Parameters, gain: float) -> dict[str, Any]:
    bias = parameters["bias"] * gain * STATE_GAIN
    exponent = np.ceil(np.log2(np.maximum(np.abs(bias) / MAX_BIAS_MANTISSA, 1)))
    return first_states(parameters, gain * STATE_GAIN) | {
        "current_decay": np.rint((1 - parameters["current_keep"]) * DECAY_UNITY) - 1,
        "voltage_decay": decay_register(parameters["keep"]),
        "bias_mantissa": np.rint(bias / 2**exponent),
        "bias_exponent": exponent,
    }


def leaky_process(name: str, parameters: Parameters, **arguments: int) -> LavaProcess:
    shared = {
        "du": int(parameters["current_decay"]),
        "dv": int(parameters["voltage_decay"]),
        "bias_exp": parameters["bias_exponent"],
    }
    return LavaProcess(
        "lif",
        name,
        shared | arguments,
        states={"current": "u", "voltage": "v"},
        biases={"bias_mant": parameters["bias_mantissa"]},
    )


LIF = Native(
    "lif",
    integer_lif(Firing()),
    LEAKY_REGISTERS
    | {
        "threshold": THRESHOLD,
        "reset_level": ABSENT,
        "floor": Register(-STATE_LIMIT, -STATE_LIMIT),
    },
    lambda parameters: leaky_process("LIF", parameters, vth=int(parameters["threshold"])),
)
