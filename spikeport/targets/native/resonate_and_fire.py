"""Lava's RF and RF_IZ. They have no bias, and a period of four steps or more."""

import functools
import math
from typing import Any

import numpy as np

from spikeport.neurons import Neuron, State, Value, neuron
from spikeport.neurons import resonate_and_fire as resonators
from spikeport.neurons.lif import DECAY_BITS, DECAY_UNITY, STATE_LIMIT, STATE_SHIFT
from spikeport.neurons.symbols import saturate
from spikeport.targets.native.base import (
    Conversion,
    LavaProcess,
    Native,
    Parameters,
    Register,
    first_states,
)
from spikeport.targets.native.lif import STATE_GAIN

STATES = {"real": 0, "imaginary": 0}
DEFAULTS = {"cosine": 0, "sine": 1, "threshold": 1}


def resonate(n: State, real_drive: Value, imaginary_drive: Value) -> tuple[Value, Value]:
    real, imaginary = resonators.turned(n, DECAY_BITS)
    return (
        saturate(real + (real_drive << STATE_SHIFT), STATE_LIMIT),
        saturate(imaginary + (imaginary_drive << STATE_SHIFT), STATE_LIMIT),
    )


@neuron(states=STATES, parameters=DEFAULTS, integer=True)
def resonate_and_fire(n: State, real_drive: Value, imaginary_drive: Value) -> Value:
    return resonators.fire_at_zero_phase(n, *resonate(n, real_drive, imaginary_drive))


@neuron(states=STATES, parameters=DEFAULTS, integer=True)
def resonate_and_reset(n: State, real_drive: Value, imaginary_drive: Value) -> Value:
    real, imaginary = resonate(n, real_drive, imaginary_drive)
    return resonators.fire_and_reset(n, real, imaginary, n.threshold - 1)


def _integers(parameters: Parameters, gain: float) -> dict[str, Any]:
    factors = {name: np.rint(parameters[name] * DECAY_UNITY) for name in ("cosine", "sine")}
    threshold = np.rint(parameters["threshold"] * gain * STATE_GAIN)
    return first_states(parameters, gain * STATE_GAIN) | factors | {"threshold": threshold}


def _process(name: str, parameters: Parameters) -> LavaProcess:
    cosine, sine, threshold = (int(parameters[each]) for each in DEFAULTS)
    return LavaProcess(
        name.lower(),
        name,
        {
            "period": math.tau / math.atan2(sine, cosine),
            "alpha": 1 - math.hypot(sine, cosine) / DECAY_UNITY,
            "vth": threshold / STATE_GAIN,
            "state_exp": STATE_SHIFT,
            "decay_bits": DECAY_BITS,
        },
        states={"real": "real", "imaginary": "imag"},
        ports=("a_real_in", "a_imag_in"),
        # From the period, Lava would round both factors down.
        constants={"cos_decay": cosine, "sin_decay": sine},
    )


def _native(process: str, definition: Neuron, step: Neuron) -> Native:
    registers = {
        "cosine": Register(0, DECAY_UNITY - 1),
        "sine": Register(1, DECAY_UNITY - 1),
        "threshold": Register(1, STATE_LIMIT // 2),
    }
    conversion = Conversion(definition, _integers, None, STATE_GAIN, step.states)
    return Native(step.name, step, registers, functools.partial(_process, process), conversion)


RESONATE_AND_FIRE = _native("RF", resonators.resonate_and_fire, resonate_and_fire)
RESONATE_AND_RESET = _native("RF_IZ", resonators.resonate_and_reset, resonate_and_reset)
