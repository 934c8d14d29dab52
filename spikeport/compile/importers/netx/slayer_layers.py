"""SLAYER's neurons as populations: on a stock process where that is exact, else in microcode.

Both a .net file and a torch block give SLAYER's `device_params`, as the table `neuron`.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from spikeport.compile.importers.stored import Table, number, numbers, text
from spikeport.graph import Firing, GeneralIntegerPopulation, IntegerNeurons, IntegerPopulation
from spikeport.neurons import Neuron, slayer
from spikeport.neurons.lif import STATE_LIMIT, STATE_SHIFT
from spikeport.support.errors import ModelError
from spikeport.targets.native import lif, sigma_delta
from spikeport.targets.native.atrlif import ATRLIF
from spikeport.targets.native.base import WIDE_BITS, Native
from spikeport.targets.native.graded_relu import GRADED_RELU
from spikeport.targets.native.resonate_and_fire import RESONATE_AND_FIRE, RESONATE_AND_RESET

RESONATORS = ("RF_PHASE", "RF_IZHIKEVICH", "ADRF_PHASE", "ADRF_IZHIKEVICH")
_ACTIVATIONS = {"relu": sigma_delta.SIGMA_DELTA, "identity": sigma_delta.LINEAR_SIGMA_DELTA}


class Norm(NamedTuple):
    """(x + bias) / 2^exponent, with the bias in the weights' units."""

    bias: Any = 0.0
    exponent: int = 0

    @property
    def is_plain(self) -> bool:
        return not (np.any(self.bias) or self.exponent)


@dataclass(frozen=True)
class SlayerLayer:
    """A float one is `weight_scale` in a weight or threshold, and `source_scale` in what arrives.

    `norms` has one for each port. A layer that never `fires` sends its voltage. `input_bias` is
    that of an Input block, in the weights' units.
    """

    name: str
    shape: tuple[int, ...]
    neuron: Table
    source_scale: float = 1.0
    weight_scale: float = 64.0
    norms: tuple[Norm, Norm] = (Norm(), Norm())
    fires: bool = True
    input_bias: float = 0.0

    def population(self) -> IntegerNeurons:
        kind = text(self.neuron, "type")
        if kind == "SDNN":
            return self._sigma() if "sigma_output" in self.neuron else self._sigma_delta()
        if kind in RESONATORS and self.fires:
            return self._resonator(by_phase="PHASE" in kind, adaptive="ADRF" in kind)
        if kind in ("CUBA", "LOIHI", "ALIF"):
            return self._alif() if kind == "ALIF" else self._cuba()
        raise ModelError(
            f"{kind} neurons{'' if self.fires else ' that never fire'} are not supported. "
            f"These are: CUBA, ALIF, SDNN, {', '.join(RESONATORS)}."
        )

    def delta(self) -> IntegerNeurons:
        """The first layer of a sigma-delta network. Its sums have the scale of a state."""
        threshold = np.ceil(self._by_channel("vThMant") * lif.STATE_GAIN)
        start = -np.rint(np.multiply(self.norms[0].bias, lif.STATE_GAIN))
        parameters = {"threshold": threshold, "initial_activation": start}
        return self._native(sigma_delta.DELTA, parameters, self._state_scale, self._state_scale)

    @property
    def _sum_scale(self) -> float:
        return self.source_scale * self.weight_scale

    @property
    def _state_scale(self) -> float:
        return self.weight_scale * lif.STATE_GAIN

    @property
    def _threshold(self) -> np.ndarray:
        return numbers(self.neuron, "vThMant") * lif.STATE_GAIN

    @property
    def _graded(self) -> bool:
        return bool(number(self.neuron, "gradedSpike", 0))

    @property
    def _is_as_on_the_chip(self) -> bool:
        return self.source_scale == 1 and not (self._graded or self.input_bias)

    def _by_channel(self, key: str) -> np.ndarray:
        values = numbers(self.neuron, key).ravel()
        is_by_channel = values.size == self.shape[0]
        return values.repeat(math.prod(self.shape[1:])) if is_by_channel else values

    def _native(
        self, native: Native, parameters: dict[str, Any], state_scale: float, message_scale: float
    ) -> IntegerNeurons:
        return native.population(
            self.name,
            self.shape,
            parameters,
            gain=self._sum_scale,
            message_scale=message_scale,
            state_scales=dict.fromkeys(native.neuron.states, state_scale),
        )

    def _microcode(self, neuron: Neuron, parameters: dict[str, Any]) -> IntegerNeurons:
        return GeneralIntegerPopulation(
            self.name,
            self.shape,
            neuron,
            parameters,
            self._sum_scale,
            1.0 if neuron.sends == "spikes" else self._state_scale,
            dict.fromkeys(neuron.states, self._state_scale),
            sum_bits=WIDE_BITS,
        )

    def _entering(self, prefix: str, norm: Norm, scale: float) -> dict[str, Any]:
        """The parameters that take a value at `scale` through `norm` to the scale of a state."""
        factor = 2.0 ** (slayer.FACTOR_BITS - norm.exponent) * self._state_scale / scale
        if factor % 1:
            raise ModelError(f"its input has a scale of {scale:g}, which integers cannot undo.")
        bias = np.rint(norm.bias * scale / self.weight_scale)
        return {f"{prefix}_bias": bias, f"{prefix}_factor": factor}

    def _decays(self) -> dict[str, np.ndarray]:
        return {
            "current_decay": self._by_channel("iDecay"),
            "voltage_decay": self._by_channel("vDecay"),
        }

    def _stock_decays(self) -> dict[str, np.ndarray]:
        return self._decays() | {"current_decay": self._by_channel("iDecay") - 1}

    def _adaptation(self) -> dict[str, np.ndarray]:
        return {
            "jump": numbers(self.neuron, "vThStep") * lif.STATE_GAIN,
            "adaptation_decay": self._by_channel("thDecay"),
            "refractory_decay": self._by_channel("refDecay"),
        }

    def _cuba(self) -> IntegerNeurons:
        """Its norm comes between the current and the voltage."""
        norm, threshold = self.norms[0], self._threshold if self.fires else 0
        registers: dict[str, Any] = self._stock_decays() | {
            "threshold": threshold / lif.STATE_GAIN,
            "bias_mantissa": norm.bias,
            "bias_exponent": STATE_SHIFT,
        }
        # Values that differ by neuron still make a LIF, though not a stock one.
        ends = ({k: end(x) for k, x in registers.items()} for end in (np.min, np.max))
        if self._is_as_on_the_chip and not norm.exponent and all(map(lif.LIF.holds, ends)):
            firing = Firing() if self.fires else None
            return IntegerPopulation(
                self.name, self.shape, firing, scale=self._state_scale, **registers
            )
        parameters = self._decays() | self._entering(
            "input", Norm(self.input_bias), self._sum_scale
        )
        parameters |= self._entering("current", norm, self._state_scale) | {"threshold": threshold}
        return self._microcode(slayer.leaky(False, self._graded, self.fires), parameters)

    def _alif(self) -> IntegerNeurons:
        """Its norm comes before the current."""
        norm = self.norms[0]._replace(bias=self.norms[0].bias + self.input_bias)
        parameters = self._decays() | self._entering("input", norm, self._sum_scale)
        if not self.fires:
            if norm.is_plain:
                return replace(self, neuron={**self.neuron, "type": "CUBA"}).population()
            return self._microcode(slayer.leaky(False, False, False), parameters)
        adaptation = self._adaptation() | {"threshold": self._threshold}
        levels = {name: adaptation[name] / lif.STATE_GAIN for name in ("threshold", "jump")}
        if self._is_as_on_the_chip and norm.is_plain and not np.any(levels["jump"] % 1):
            registers = self._stock_decays() | adaptation | levels
            return self._native(ATRLIF, registers, self._state_scale, 1.0)
        return self._microcode(slayer.leaky(True, self._graded, True), parameters | adaptation)

    def _resonator(self, by_phase: bool, adaptive: bool) -> IntegerNeurons:
        parameters = {
            "cosine": self._by_channel("cosDecay"),
            "sine": self._by_channel("sinDecay"),
            "threshold": self._threshold,
        }
        if self._is_as_on_the_chip and not adaptive and all(x.is_plain for x in self.norms):
            native = RESONATE_AND_FIRE if by_phase else RESONATE_AND_RESET
            return self._native(native, parameters, self._state_scale, 1.0)
        for part, norm in zip(("real", "imaginary"), self.norms, strict=True):
            parameters |= self._entering(part, norm, self._sum_scale)
        parameters |= self._adaptation() if adaptive else {}
        return self._microcode(slayer.resonator(by_phase, adaptive, self._graded), parameters)

    def _sigma(self) -> IntegerNeurons:
        return self._native(sigma_delta.SIGMA, {}, self._sum_scale, self._sum_scale)

    def _sigma_delta(self) -> IntegerNeurons:
        """The norm's division only moves the point at which a message is cut off."""
        activation, norm = text(self.neuron, "activation", "relu").lower(), self.norms[0]
        if activation not in _ACTIVATIONS:
            raise ModelError(
                f"its activation is {activation}, and a sigma-delta neuron has a ReLU or none."
            )
        scale = self._sum_scale * 2.0**norm.exponent
        shift = max(math.log2(scale / self._state_scale), 0)
        if shift % 1:
            raise ModelError("sigma-delta neurons need a `scale` that is a power of two.")
        parameters = {
            "threshold": np.ceil(self._by_channel("vThMant") * scale / self.weight_scale),
            "bias": np.rint(norm.bias * self.source_scale),
            "message_shift": shift,
        }
        return self._native(_ACTIVATIONS[activation], parameters, scale, scale / 2**shift)


def relay(name: str, shape: tuple[int, ...], scale: float) -> IntegerNeurons:
    """Neurons that send their sum as it is, in which a float one is `scale`."""
    parameters = {"threshold": -STATE_LIMIT}
    return GRADED_RELU.population(name, shape, parameters, gain=scale, message_scale=scale)
