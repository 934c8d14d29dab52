"""Lava's ATRLIF. Its `theta` is our threshold plus the adaptation."""

from typing import Any

import numpy as np

from spikeport.neurons import State, Value, decay, neuron, where
from spikeport.neurons.atrlif import atrlif
from spikeport.neurons.lif import DECAY_BITS, DECAY_UNITY, STATE_SHIFT, integrate_in_integers
from spikeport.targets.native import lif
from spikeport.targets.native.base import Conversion, LavaProcess, Native, Parameters, Register

_MOST_THRESHOLD = 2**12 - 1


@neuron(
    states={"current": 0, "voltage": 0, "adaptation": 0, "refractory": 0},
    parameters={
        "threshold": 1,
        "jump": 0,
        "adaptation_decay": 0,
        "refractory_decay": 0,
        **lif.LEAKY_DEFAULTS,
    },
    name="atrlif",
    integer=True,
)
def _step(n: State, drive: Value) -> Value:
    n.voltage = integrate_in_integers(n, drive)
    adaptation = decay(n.adaptation, DECAY_UNITY - n.adaptation_decay, DECAY_BITS)
    refractory = decay(n.refractory, DECAY_UNITY - n.refractory_decay, DECAY_BITS)
    threshold = (n.threshold << STATE_SHIFT) + adaptation
    spike = n.voltage - refractory >= threshold
    n.refractory = where(spike, refractory + (threshold << 1), refractory)
    n.adaptation = where(spike, adaptation + (n.jump << STATE_SHIFT), adaptation)
    return spike


def _integers(parameters: Parameters, gain: float) -> dict[str, Any]:
    return lif.leaky_integers(parameters, gain) | {
        "threshold": np.rint(parameters["threshold"] * gain),
        "jump": np.rint(parameters["jump"] * gain),
        "adaptation_decay": lif.decay_register(parameters["adaptation_keep"]),
        "refractory_decay": lif.decay_register(parameters["refractory_keep"]),
    }


def _process(parameters: Parameters) -> LavaProcess:
    decays = {"i": "current", "v": "voltage", "theta": "adaptation", "r": "refractory"}
    threshold = int(parameters["threshold"])
    return LavaProcess(
        "atrlif",
        "ATRLIF",
        {
            **{
                f"delta_{k}": int(parameters[f"{x}_decay"]) / DECAY_UNITY for k, x in decays.items()
            },
            "theta_0": threshold,
            "theta_step": int(parameters["jump"]),
            "bias_exp": parameters["bias_exponent"],
        },
        states={state: variable for variable, state in decays.items()},
        offsets={"adaptation": threshold << STATE_SHIFT},
        biases={"bias_mant": parameters["bias_mantissa"]},
    )


ATRLIF = Native(
    "atrlif",
    _step,
    lif.LEAKY_REGISTERS
    | {
        "threshold": Register(1, _MOST_THRESHOLD),
        "jump": Register(0, _MOST_THRESHOLD),
        "adaptation_decay": lif.DECAY,
        "refractory_decay": lif.DECAY,
    },
    _process,
    Conversion(atrlif, _integers, lif.with_bias_on_voltage, lif.STATE_GAIN, ("current", "voltage")),
)
