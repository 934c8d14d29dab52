"""Leaky integrate-and-fire neurons, with each firing rule that the frameworks have."""

import functools
import math
import operator
from dataclasses import dataclass
from typing import Literal, get_args

from spikeport.neurons.definition import MAX_COUNT, Neuron, Sends
from spikeport.neurons.symbols import (
    State,
    Value,
    clip,
    decay,
    fold,
    maximum,
    neuron,
    saturate,
    where,
)
from spikeport.support.errors import ModelError, check_choice

DECAY_BITS = 12
DECAY_UNITY = 1 << DECAY_BITS
STATE_BITS = 24
STATE_LIMIT = 2 ** (STATE_BITS - 1) - 1
STATE_SHIFT = 6  # synaptic input and thresholds enter the state multiplied by 64

Reset = Literal["value", "subtract", "none"]
Timing = Literal["now", "next", "both"]


@dataclass(frozen=True)
class Firing:
    """When a neuron spikes, and what that does to its voltage v.

    inclusive: fire at v >= threshold, not only at v > threshold.
    reset: set v to the reset level, subtract the level once a spike, or leave v alone.
    timing: "now" resets in the step of the spike. "next" resets a step later, after that step's
        input and before its comparison. "both" resets now and, where v is still past the
        threshold, compares the next step as "next" would (snnTorch's `reset_delay=False`).
    max_spikes: above one, the neuron emits floor(v / threshold) spikes, up to this many.
    """

    inclusive: bool = False
    reset: Reset = "value"
    timing: Timing = "now"
    max_spikes: int = 1

    def __post_init__(self) -> None:
        check_choice("reset", self.reset, get_args(Reset))
        check_choice("reset timing", self.timing, get_args(Timing))
        object.__setattr__(self, "inclusive", bool(self.inclusive))
        object.__setattr__(self, "max_spikes", operator.index(self.max_spikes))
        if not 1 <= self.max_spikes <= MAX_COUNT:
            raise ModelError(f"Spikes a step must be 1 to {MAX_COUNT}, not {self.max_spikes}.")
        if self.max_spikes > 1 and (self.timing != "now" or not self.inclusive):
            raise ModelError("Several spikes a step need an inclusive threshold and timing 'now'.")


@functools.cache
def lif(firing: Firing | None) -> Neuron:
    """With `firing=None` it never spikes, and sends its voltage."""

    @neuron(
        states={"current": 0.0, "voltage": 0.0},
        parameters={
            "threshold": 1.0,
            "current_keep": 0.0,
            "voltage_keep": 1.0,
            "current_bias": 0.0,
            "voltage_bias": 0.0,
            "reset_level": 0.0,
            "floor": -math.inf,
        },
        sends=_sends(firing),
    )
    def lif(n: State, drive: Value) -> Value:
        n.current = drive + n.current_bias + decay(n.current, n.current_keep)
        voltage = decay(n.voltage, n.voltage_keep) + n.current + n.voltage_bias
        if firing is None:
            n.voltage = voltage = maximum(voltage, n.floor)
            return voltage
        spikes, voltage = _fire(firing, n.voltage, voltage, n.threshold, n.reset_level)
        n.voltage = maximum(voltage, n.floor)
        return spikes

    return lif


@functools.cache
def integer_lif(firing: Firing | None) -> Neuron:
    """In 24 bits with 12-bit decays, as the targets that have a native LIF compute it."""

    @neuron(
        states={"current": 0, "voltage": 0},
        parameters={
            "threshold": 1,
            "current_decay": DECAY_UNITY - 1,
            "voltage_decay": 0,
            "bias_mantissa": 0,
            "bias_exponent": 0,
            "reset_level": 0,
            "floor": -STATE_LIMIT,
            "message_shift": 0,
        },
        sends=_sends(firing),
        integer=True,
    )
    def lif(n: State, drive: Value) -> Value:
        voltage = integrate_in_integers(n, drive)
        if firing is None:
            n.voltage = voltage = maximum(voltage, n.floor)
            return voltage >> n.message_shift
        threshold = n.threshold << STATE_SHIFT
        spikes, voltage = _fire(firing, n.voltage, voltage, threshold, n.reset_level)
        n.voltage = clip(voltage, n.floor, STATE_LIMIT)
        return spikes

    return lif


def integrate_in_integers(n: State, drive: Value) -> Value:
    """Update the current, and give the voltage that the neuron reaches before it fires."""
    kept = decay(n.current, DECAY_UNITY - 1 - n.current_decay, DECAY_BITS)
    n.current = fold(kept + (drive << STATE_SHIFT), STATE_BITS)
    kept = decay(n.voltage, DECAY_UNITY - n.voltage_decay, DECAY_BITS)
    return saturate(kept + n.current + (n.bias_mantissa << n.bias_exponent), STATE_LIMIT)


def _sends(firing: Firing | None) -> Sends:
    if firing is None:
        return "values"
    return "spikes" if firing.max_spikes == 1 else "counts"


def _fire(
    firing: Firing, before: Value, voltage: Value, threshold: Value, level: Value
) -> tuple[Value, Value]:
    """The spikes, and the voltage that they leave. `before` is that of the last step."""

    def spikes_at(compared: Value) -> Value:
        if firing.max_spikes > 1:
            return clip(compared // threshold, 0, firing.max_spikes)
        return compared >= threshold if firing.inclusive else compared > threshold

    def reset_by(spikes: Value) -> Value:
        if firing.reset == "none":
            return voltage
        if firing.reset == "value":
            return where(spikes, level, voltage)
        if firing.max_spikes > 1:
            return voltage - spikes * level
        return where(spikes, voltage - level, voltage)

    compared = voltage if firing.timing == "now" else reset_by(spikes_at(before))
    spikes = spikes_at(compared)
    return spikes, compared if firing.timing == "next" else reset_by(spikes)
