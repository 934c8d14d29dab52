"""The integer graph: what a chip would hold. No Program exists outside its target's widths."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from spikeport.graph.arrays import Table, frozen, set_fields
from spikeport.graph.network import FloatNeurons
from spikeport.graph.population import LifNeurons, Neurons
from spikeport.graph.structure import Graph, Projection, check_model
from spikeport.graph.target import UNSPECIFIED, Target
from spikeport.neurons.arithmetic import LARGEST
from spikeport.neurons.definition import Neuron
from spikeport.neurons.lif import DECAY_UNITY, STATE_LIMIT, STATE_SHIFT, Firing, integer_lif
from spikeport.support.errors import ModelError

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
class IntegerPopulation(LifNeurons):
    """LIF neurons in the registers of a chip that has them natively. See `integer_lif`.

    `scale` is the voltage that stands for one in the float model.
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
            values = self._per_neuron(register, getattr(self, register))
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
    def neuron(self) -> Neuron:
        return integer_lif(self.firing)

    @property
    def gain(self) -> float:
        """The sum at its port that stands for a float input of one."""
        return self.scale / 2**STATE_SHIFT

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


@dataclass(frozen=True, eq=False)
class GeneralIntegerPopulation(Neurons):
    """Neurons of any integer definition, and how they stand for the float neurons `source`.

    A float value of one is `gain` at a port, `message_scale` in a message, and its entry in
    `state_scales` in a state. `sum_bits` is for native neurons whose sums, and so messages, are
    wider than the target's others.
    """

    neuron: Neuron
    parameters: Mapping[str, Any] = field(default_factory=dict)
    gain: float = 1.0
    message_scale: float = 1.0
    state_scales: Mapping[str, float] = field(default_factory=dict)
    source: FloatNeurons | None = None
    sum_bits: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        parameters = self._checked_parameters(integer=True)
        for name, values in parameters.items():
            _check_range(self.name, name, values, -LARGEST - 1, LARGEST)
        scales = {name: float(self.state_scales.get(name, 1)) for name in self.neuron.states}
        set_fields(
            self,
            parameters=Table({name: frozen(x, np.int32) for name, x in parameters.items()}),
            gain=float(self.gain),
            message_scale=float(self.message_scale),
            state_scales=Table(scales),
        )
        if not all(
            0 < each < math.inf for each in (self.gain, self.message_scale, *scales.values())
        ):
            raise ModelError(f"{self.name}: its scales must be positive.")
        if self.sum_bits not in (None, *range(12, 25)) or isinstance(self.sum_bits, float):
            raise ModelError(f"{self.name}: its sums must have 12 to 24 bits, not {self.sum_bits}.")
        source = self.source
        if source and (source.shape, source.neuron.ports) != (self.shape, self.neuron.ports):
            raise ModelError(f"{self.name}: its float neurons have another shape, or other ports.")

    @property
    def scale(self) -> float:
        """That of the voltage, or else of the ports."""
        return self.state_scales.get("voltage", self.gain)


IntegerNeurons = IntegerPopulation | GeneralIntegerPopulation


def sum_bits(population: Neurons, target: Target) -> int:
    own = population.sum_bits if isinstance(population, GeneralIntegerPopulation) else None
    return own or target.sum_bits


@dataclass(frozen=True, eq=False, repr=False)
class Program(Graph[IntegerNeurons]):
    """A spiking network in the integers of its `target`.

    Weights of 8 bits are -128 to 127, or up to 255 in size if a projection's share one sign.
    """

    target: Target = UNSPECIFIED

    def __post_init__(self) -> None:
        for each in self.populations:
            if not isinstance(each, IntegerNeurons):
                raise ModelError(
                    f"A Program takes integer populations, not a {type(each).__name__}."
                )
        set_fields(self, projections=[_as_integer(each, self.target) for each in self.projections])
        super().__post_init__()


def has_both_signs(weights: np.ndarray) -> bool:
    return bool(weights.min(initial=0) < 0 < weights.max(initial=0))


def _as_integer(projection: Projection, target: Target) -> Projection:
    values = projection.weights.values
    half = 2 ** (target.max_weight_bits - 1)
    one_signed = min(2 * half - 1, np.iinfo(np.int16).max)
    limits = (-half, half - 1) if has_both_signs(values) else (-one_signed, one_signed)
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
