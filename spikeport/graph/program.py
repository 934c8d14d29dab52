"""The integer graph: what a Loihi core would hold. No Program exists outside these ranges."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from spikeport.graph.arrays import frozen, set_fields
from spikeport.graph.structure import Firing, Graph, Neurons, Projection, check_model
from spikeport.support.errors import ModelError
from spikeport.support.files import PathLike

DECAY_BITS = 12
DECAY_UNITY = 1 << DECAY_BITS
STATE_SHIFT = 6  # synaptic input and thresholds enter the state multiplied by 64
STATE_LIMIT = 2**23 - 1
SYNAPTIC_LIMIT = 2**15 - 1
MAX_THRESHOLD = 2**17 - 1
MAX_BIAS_MANTISSA = 2**12 - 1
MAX_BIAS_EXPONENT = 7
MAX_WEIGHT_EXPONENT = 7

REGISTERS = {
    "threshold": (0, MAX_THRESHOLD),
    "current_decay": (0, DECAY_UNITY - 1),
    "voltage_decay": (0, DECAY_UNITY - 1),
    "bias_mantissa": (-MAX_BIAS_MANTISSA - 1, MAX_BIAS_MANTISSA),
    "bias_exponent": (0, MAX_BIAS_EXPONENT),
    "reset_level": (-STATE_LIMIT, STATE_LIMIT),
    "floor": (-STATE_LIMIT, STATE_LIMIT),
    "initial_current": (-STATE_LIMIT, STATE_LIMIT),
    "initial_voltage": (-STATE_LIMIT, STATE_LIMIT),
}


@dataclass(frozen=True, eq=False)
class IntegerPopulation(Neurons):
    """Loihi's fixed-point neuron. With `a` the synaptic input, and trunc rounding toward zero:

    u = trunc(u * (4095 - current_decay) / 4096) + 64 a, folded once by 2^24 toward (-2^23, 2^23]
    v = trunc(v * (4096 - voltage_decay) / 4096) + u + (bias_mantissa << bias_exponent)
    v saturates at +-(2^23 - 1); it is compared with 64 * threshold and reset as `firing` says,
    then kept between `floor` and 2^23 - 1.

    Neurons that do not spike send v >> message_shift. `scale` is the v that stands for a
    voltage of one in the float model.
    """

    threshold: Any = 1
    current_decay: Any = DECAY_UNITY - 1
    voltage_decay: Any = 0
    bias_mantissa: Any = 0
    bias_exponent: Any = 0
    reset_level: Any = 0
    floor: Any = -STATE_LIMIT
    initial_current: Any = 0
    initial_voltage: Any = 0
    message_shift: int = 0
    scale: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        for register, (least, most) in REGISTERS.items():
            values = self._per_neuron(register)
            _check_range(self.name, register, values, least, most)
            set_fields(self, **{register: frozen(values, np.int32)})
        _check_range(self.name, "message_shift", np.asarray(self.message_shift), 0, 23)
        set_fields(self, message_shift=int(self.message_shift), scale=float(self.scale))
        if not 0 < self.scale < math.inf:
            raise ModelError(f"{self.name}: its scale must be positive, not {self.scale}.")
        self._check_divisor(self.threshold)
        # Spikes times the reset level must fit 32 bits.
        most = self.threshold.astype(np.int64) << (STATE_SHIFT + 7)
        if self.firing and not self.binary and np.any(abs(self.reset_level) > most):
            raise ModelError(f"{self.name}: the reset level is over 128 times the threshold.")

    @property
    def bias(self) -> np.ndarray:
        return self.bias_mantissa << self.bias_exponent

    @property
    def message_scale(self) -> float:
        """The integer sent for a float output of one."""
        return self.scale / 2**self.message_shift if self.graded else 1.0

    @property
    def stock(self) -> bool:
        """Whether Lava's own LIF process expresses these neurons within its documented ranges."""
        return bool(
            self.firing == Firing()
            and self.threshold.ndim == self.current_decay.ndim == self.voltage_decay.ndim == 0
            and not self.reset_level.any()
            and np.all(self.floor == -STATE_LIMIT)
        )


@dataclass(frozen=True, eq=False, repr=False)
class Program(Graph[IntegerPopulation]):
    """A spiking network in Loihi's integers.

    A projection's weights are 8 bits: -128 to 127, or up to 255 in size if they share one sign.
    """

    def __post_init__(self) -> None:
        set_fields(self, projections=[_as_integer(each) for each in self.projections])
        super().__post_init__()

    def save(self, path: PathLike) -> None:
        """Write a .spk file. An existing file is replaced only by a whole new one."""
        from spikeport.graph.spk import write_program

        write_program(self, path)


def has_both_signs(weights: np.ndarray) -> bool:
    return bool(weights.min(initial=0) < 0 < weights.max(initial=0))


def _as_integer(projection: Projection) -> Projection:
    values = projection.weights.values
    limits = (-128, 127) if has_both_signs(values) else (-255, 255)
    _check_range(projection.label, "weight", values, *limits)
    exponent = np.asarray(projection.exponent)
    _check_range(projection.label, "exponent", exponent, -MAX_WEIGHT_EXPONENT, MAX_WEIGHT_EXPONENT)
    return replace(projection, weights=replace(projection.weights, values=frozen(values, np.int16)))


def _check_range(where: str, what: str, values: np.ndarray, least: int, most: int) -> None:
    if values.dtype.kind not in "iub" and not np.array_equal(values, np.round(values)):
        raise ModelError(f"{where}: each {what} must be a whole number. Quantize the model first.")
    for value in (values.min(initial=0), values.max(initial=0)):
        if not least <= value <= most:
            raise ModelError(
                f"{where}: {what} {value:.0f} is outside the chip's range of {least} to {most}.\n"
                "Let `quantize` choose the integers, or scale the layer down."
            )


def check_program(model: object, purpose: str) -> Program:
    check_model(model)
    if not isinstance(model, Program):
        raise ModelError(f"{purpose} needs an integer Program. Quantize the float Network first.")
    return model
