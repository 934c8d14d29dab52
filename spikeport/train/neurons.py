"""The neurons that come with spikeport, as torch layers. `NeuronLayer` has their common options.

Each takes the parameters of its definition in `spikeport.neurons` by name.
"""

import math
from typing import Any, Literal

import torch
from torch import Tensor, nn

from spikeport.neurons import Neuron
from spikeport.neurons.adaptive_current_lif import adaptive_current_lif
from spikeport.neurons.adaptive_threshold_lif import adaptive_threshold_lif
from spikeport.neurons.atrlif import atrlif
from spikeport.neurons.graded_relu import graded_relu
from spikeport.neurons.izhikevich import izhikevich
from spikeport.neurons.lif import Firing, lif
from spikeport.neurons.refractory_lif import refractory_lif
from spikeport.neurons.resonate_and_fire import resonate_and_fire, resonate_and_reset
from spikeport.neurons.sigma_delta import delta, linear_sigma_delta, sigma, sigma_delta
from spikeport.neurons.ternary_lif import ternary_lif
from spikeport.support.errors import ModelError, check_choice
from spikeport.train import fused
from spikeport.train.neuron_layer import NeuronLayer
from spikeport.train.surrogates import FastSigmoid, Surrogate


class _Leaky(NeuronLayer):
    def __init__(self, keep: float, current_keep: float, **options: Any) -> None:
        super().__init__(lif(None), **options)
        if not (0 <= keep <= 1 and 0 <= current_keep <= 1):
            raise ModelError(
                f"keep and current_keep must be 0 to 1, not {keep} and {current_keep}."
            )
        self.keep, self.current_keep = keep, current_keep

    def describe(self) -> tuple[Firing | None, dict[str, Any]]:
        """The firing rule and parameters of the Population that does the same."""
        return None, {"voltage_keep": self.keep, "current_keep": self.current_keep}

    def definition(self) -> tuple[Neuron, dict[str, Any]]:
        firing, parameters = self.describe()
        return lif(firing), lif(firing).with_defaults(parameters)


class LI(_Leaky):
    """A leaky integrator, for readouts: LIF neurons that never fire, and give their voltage."""

    def __init__(self, keep: float = 0.9, current_keep: float = 0.0) -> None:
        super().__init__(keep, current_keep)


class LIF(_Leaky):
    """Leaky integrate-and-fire neurons, which spike above the threshold and reset in that step.

    The voltage keeps the share `keep` each step, and the synaptic current `current_keep`. With
    reset="zero" these are Loihi's stock neurons.
    """

    def __init__(
        self,
        keep: float = 0.9,
        threshold: float = 1.0,
        *,
        current_keep: float = 0.0,
        reset: Literal["zero", "subtract"] = "zero",
        recurrent: int | nn.Module | None = None,
        surrogate: Surrogate = FastSigmoid(),  # noqa: B008 (it is frozen)
        detach_reset: bool = True,
    ) -> None:
        super().__init__(
            keep, current_keep, recurrent=recurrent, surrogate=surrogate, detach_reset=detach_reset
        )
        check_choice("reset", reset, ("zero", "subtract"))
        self.threshold, self.reset = threshold, reset

    def describe(self) -> tuple[Firing | None, dict[str, Any]]:
        subtracts = self.reset == "subtract"
        levels = {"threshold": self.threshold, "reset_level": self.threshold if subtracts else 0}
        return Firing(reset="subtract" if subtracts else "value"), super().describe()[1] | levels

    def forward(self, inputs: Tensor) -> Tensor:
        loop = self.recurrent
        numbers = all(
            isinstance(x, int | float) for x in (self.keep, self.current_keep, self.threshold)
        )
        own_rule = type(self).describe is LIF.describe and numbers
        if not (own_rule and inputs.ndim >= 3 and inputs.numel() and fused.applies(inputs)):
            return super().forward(inputs)
        if loop is not None and (inputs.ndim > 3 or not fused.is_bare_matrix(loop)):
            return super().forward(inputs)
        matrix = None if loop is None else loop.weight
        spikes: Tensor = fused.Scan.apply(inputs.flatten(2), matrix, self)
        return spikes.reshape(inputs.shape)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, reset={self.reset}"


class AdaptiveThresholdLIF(NeuronLayer):
    """ALIF: each spike raises the threshold for a while."""

    def __init__(self, **options: Any) -> None:
        super().__init__(adaptive_threshold_lif, **options)


class AdaptiveCurrentLIF(NeuronLayer):
    """adLIF: the voltage and the spikes feed a current that opposes the input."""

    def __init__(self, **options: Any) -> None:
        super().__init__(adaptive_current_lif, **options)


class RefractoryLIF(NeuronLayer):
    """LIF neurons that rest for `refractory_steps` after each spike."""

    def __init__(self, **options: Any) -> None:
        super().__init__(refractory_lif, **options)


class Izhikevich(NeuronLayer):
    """Izhikevich's neuron, in millivolts. It needs an input of about 4 or more to fire."""

    def __init__(self, **options: Any) -> None:
        super().__init__(izhikevich, **options)


class TernaryLIF(NeuronLayer):
    """LIF neurons that also send -1, below `lower_threshold`. Its default is -`threshold`."""

    def __init__(self, **options: Any) -> None:
        super().__init__(ternary_lif, **options)
        self.mirrored = "lower_threshold" not in options

    def definition(self) -> tuple[Neuron, dict[str, Any]]:
        neuron, parameters = super().definition()
        if self.mirrored:
            parameters["lower_threshold"] = -parameters["threshold"]
        return neuron, parameters


class ATRLIF(NeuronLayer):
    """Lava's LIF with an adaptive threshold and a refractory term, which SLAYER calls ALIF."""

    def __init__(self, **options: Any) -> None:
        super().__init__(atrlif, **options)


class GradedReLU(NeuronLayer):
    """It sends its input where that is above `threshold`, and keeps no state."""

    def __init__(self, **options: Any) -> None:
        super().__init__(graded_relu, **options)


class Delta(NeuronLayer):
    """It sends each change of its input that reaches `threshold`, to begin a sigma-delta net."""

    def __init__(self, **options: Any) -> None:
        super().__init__(delta, **options)


class SigmaDelta(NeuronLayer):
    """It adds up its input and `bias`, and sends the changes of the activation of that.

    Give the weights before it no bias: theirs would be added up at every step.
    """

    def __init__(self, *, activation: Literal["relu", "linear"] = "relu", **options: Any) -> None:
        check_choice("activation", activation, ("relu", "linear"))
        super().__init__(sigma_delta if activation == "relu" else linear_sigma_delta, **options)


class Sigma(NeuronLayer):
    """It gives the running sum of its input, from `initial_sigma`, to end a sigma-delta net."""

    def __init__(self, **options: Any) -> None:
        super().__init__(sigma, **options)


class ResonateAndFire(NeuronLayer):
    """Resonators that turn once in `period` steps, and keep the share `keep` at each.

    They fire where they cross the real axis beyond `threshold`; with `reset`, by Izhikevich's
    rule. The input is real, unless it is `complex_input`: real parts, then as many imaginary ones.
    """

    def __init__(
        self,
        period: Any = 10.0,
        keep: Any = 0.95,
        *,
        reset: bool = False,
        complex_input: bool = False,
        **options: Any,
    ) -> None:
        neuron = resonate_and_reset if reset else resonate_and_fire
        if {"cosine", "sine"} & options.keys():
            raise ModelError("ResonateAndFire takes `period` and `keep`, not `cosine` and `sine`.")
        options.setdefault("ports", neuron.ports if complex_input else neuron.ports[:1])
        super().__init__(neuron, **options)
        self._hold({"period": period, "keep": keep})
        periods, keeps = torch.as_tensor(self.period), torch.as_tensor(self.keep)
        if not (periods.min() >= 2 and 0 <= keeps.min() <= keeps.max() <= 1):
            raise ModelError("A resonator's period must be 2 steps or more, and its keep 0 to 1.")

    def definition(self) -> tuple[Neuron, dict[str, Any]]:
        neuron, parameters = super().definition()
        period: Any = self.period
        functions: Any = torch if torch.is_tensor(period) else math
        cosine, sine = functions.cos(math.tau / period), functions.sin(math.tau / period)
        return neuron, parameters | {"cosine": self.keep * cosine, "sine": self.keep * sine}
