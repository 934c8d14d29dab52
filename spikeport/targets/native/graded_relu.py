"""Lava's GradedReluVec. It has no bias, and sends its sum as it is."""

from typing import Any

import numpy as np

from spikeport.neurons import State, Value, neuron, where
from spikeport.neurons.graded_relu import graded_relu
from spikeport.neurons.lif import STATE_LIMIT
from spikeport.targets.native.base import (
    ABSENT,
    Conversion,
    LavaProcess,
    Native,
    Parameters,
    Register,
)


@neuron(
    parameters={"threshold": 0, "message_shift": 0},
    sends="events",
    name="graded_relu",
    integer=True,
)
def _step(n: State, drive: Value) -> Value:
    return where(drive > n.threshold, drive, 0) >> n.message_shift


def _integers(parameters: Parameters, gain: float) -> dict[str, Any]:
    return {"threshold": np.floor(np.round(parameters["threshold"] * gain, 3))}


def _process(parameters: Parameters) -> LavaProcess:
    return LavaProcess("graded", "GradedReluVec", {"vth": int(parameters["threshold"])}, states={})


GRADED_RELU = Native(
    "graded_relu",
    _step,
    {"threshold": Register(-STATE_LIMIT, STATE_LIMIT), "message_shift": ABSENT},
    _process,
    Conversion(graded_relu, _integers),
    wide=True,
)
