"""Lava's TernaryLIF."""

from typing import Any

import numpy as np

from spikeport.neurons import State, Value, neuron, where
from spikeport.neurons.lif import STATE_SHIFT, integrate_in_integers
from spikeport.neurons.ternary_lif import ternary_lif
from spikeport.targets.native import lif
from spikeport.targets.native.base import Conversion, LavaProcess, Native, Parameters, Register


@neuron(
    states={"current": 0, "voltage": 0},
    parameters={"threshold": 1, "lower_threshold": -1, **lif.LEAKY_DEFAULTS},
    sends="signed spikes",
    name="ternary_lif",
    integer=True,
)
def _step(n: State, drive: Value) -> Value:
    voltage = integrate_in_integers(n, drive)
    spike = (voltage > n.threshold << STATE_SHIFT) - (voltage < n.lower_threshold << STATE_SHIFT)
    n.voltage = where(spike, 0, voltage)
    return spike


def _integers(parameters: Parameters, gain: float) -> dict[str, Any]:
    # Toward zero, so that a voltage just beyond a threshold stays beyond it.
    thresholds = {x: np.trunc(parameters[x] * gain) for x in ("threshold", "lower_threshold")}
    return lif.leaky_integers(parameters, gain) | thresholds


def _process(parameters: Parameters) -> LavaProcess:
    upper, lower = int(parameters["threshold"]), int(parameters["lower_threshold"])
    return lif.leaky_process("TernaryLIF", parameters, vth_hi=upper, vth_lo=lower)


# Half of the register, so that the voltage has room beyond it.
_MOST_THRESHOLD = lif.THRESHOLD.most // 2

TERNARY_LIF = Native(
    "ternary_lif",
    _step,
    lif.LEAKY_REGISTERS
    | {
        "threshold": Register(1, _MOST_THRESHOLD),
        "lower_threshold": Register(-_MOST_THRESHOLD, -1),
    },
    _process,
    Conversion(ternary_lif, _integers, lif.with_bias_on_voltage, lif.STATE_GAIN, ("current",)),
)
