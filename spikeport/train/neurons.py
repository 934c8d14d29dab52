"""Neuron layers. They take and give (samples, steps, *shape), and start each call from rest."""

from typing import Any, Literal

import torch
from torch import Tensor, nn

from spikeport.graph import Firing
from spikeport.support.errors import ModelError, check_choice
from spikeport.train import fused
from spikeport.train.surrogates import FastSigmoid, Surrogate, spike


class LI(nn.Module):
    """A leaky integrator, for readouts. It gives its voltage v.

    u = current_keep * u + input
    v = keep * v + u
    """

    recurrent: nn.Module | None

    def __init__(self, keep: float = 0.9, current_keep: float = 0.0) -> None:
        super().__init__()
        if not (0 <= keep <= 1 and 0 <= current_keep <= 1):
            raise ModelError(
                f"keep and current_keep must be 0 to 1, not {keep} and {current_keep}."
            )
        self.keep, self.current_keep = keep, current_keep
        self.recurrent = None

    def describe(self) -> tuple[Firing | None, dict[str, Any]]:
        """The firing rule and parameters of the Population that does the same."""
        return None, {"voltage_keep": self.keep, "current_keep": self.current_keep}

    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.ndim < 3:
            raise ModelError(f"Neurons take (samples, steps, ...), not {tuple(inputs.shape)}.")
        current = voltage = sent = torch.zeros_like(inputs[:, 0])
        outputs = []
        for drive in inputs.unbind(1):
            if self.recurrent is not None:
                drive = drive + self.recurrent(sent)
            current = self.current_keep * current + drive if self.current_keep else drive
            sent, voltage = self._send(self.keep * voltage + current)
            outputs.append(sent)
        return torch.stack(outputs, dim=1)

    def _send(self, voltage: Tensor) -> tuple[Tensor, Tensor]:
        return voltage, voltage

    def extra_repr(self) -> str:
        return f"keep={self.keep}, current_keep={self.current_keep}"


class LIF(LI):
    """Leaky integrate-and-fire neurons: they spike where v > threshold, and reset in that step.

    `recurrent` is the layer's size, for all-to-all feedback of the last step's spikes, or a module
    that maps those spikes to currents. With reset="zero" these are Loihi's stock neurons.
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
        super().__init__(keep, current_keep)
        check_choice("reset", reset, ("zero", "subtract"))
        if isinstance(recurrent, bool):
            raise ModelError("recurrent takes the layer's size or a module, not True or False.")
        self.threshold, self.reset = threshold, reset
        self.surrogate, self.detach_reset = surrogate, detach_reset
        self.recurrent = (
            nn.Linear(recurrent, recurrent, bias=False) if isinstance(recurrent, int) else recurrent
        )

    def describe(self) -> tuple[Firing | None, dict[str, Any]]:
        subtracts = self.reset == "subtract"
        levels = {"threshold": self.threshold, "reset_level": self.threshold * subtracts}
        return Firing(reset="subtract" if subtracts else "value"), super().describe()[1] | levels

    def forward(self, inputs: Tensor) -> Tensor:
        loop = self.recurrent
        numbers = all(
            isinstance(x, int | float) for x in (self.keep, self.current_keep, self.threshold)
        )
        own_rule = type(self)._send is LIF._send and numbers
        if not (own_rule and inputs.ndim >= 3 and inputs.numel() and fused.applies(inputs)):
            return super().forward(inputs)
        if loop is not None and (inputs.ndim > 3 or not fused.is_bare_matrix(loop)):
            return super().forward(inputs)
        matrix = None if loop is None else loop.weight
        spikes: Tensor = fused.Scan.apply(inputs.flatten(2), matrix, self)
        return spikes.reshape(inputs.shape)

    def _send(self, voltage: Tensor) -> tuple[Tensor, Tensor]:
        spikes = spike(voltage - self.threshold, self.surrogate)
        resets = spikes.detach() if self.detach_reset else spikes
        if self.reset == "subtract":
            return spikes, voltage - resets * self.threshold
        return spikes, voltage * (1 - resets)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, threshold={self.threshold}, reset={self.reset}"
