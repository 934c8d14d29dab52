"""Any neuron definition as a trainable torch layer."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from spikeport.neurons import Neuron
from spikeport.neurons.definition import initial
from spikeport.neurons.simplify import simplified
from spikeport.support.errors import ModelError, check_choice
from spikeport.train.surrogates import FastSigmoid, Surrogate
from spikeport.train.torch_form import as_operand, torch_rules


class NeuronLayer(nn.Module):
    """It takes and gives (samples, steps, *shape), and starts each call from rest.

    A parameter is a number, a tensor that broadcasts to the layer's shape, or an `nn.Parameter`
    to be learnt. The input's first axis after time is split evenly among `ports`, which are all of
    the neuron's unless named. `recurrent` is the layer's size, for all-to-all feedback of the last
    step's messages, or a module that maps them to input.
    """

    recurrent: nn.Module | None

    def __init__(
        self,
        neuron: Neuron,
        *,
        ports: Sequence[str] | None = None,
        recurrent: int | nn.Module | None = None,
        surrogate: Surrogate = FastSigmoid(),  # noqa: B008 (it is frozen)
        detach_reset: bool = True,
        **parameters: Any,
    ) -> None:
        super().__init__()
        if not isinstance(neuron, Neuron) or neuron.integer:
            raise ModelError(f"A layer needs a float neuron made with @neuron, not {neuron!r}.")
        self.neuron, self.ports = neuron, tuple(dict.fromkeys(ports or neuron.ports))
        for port in self.ports:
            check_choice(f"port of {neuron.name}", port, neuron.ports)
        self.surrogate, self.detach_reset = surrogate, detach_reset
        if isinstance(recurrent, bool):
            raise ModelError("recurrent takes the layer's size or a module, not True or False.")
        if isinstance(recurrent, int):
            recurrent = nn.Linear(recurrent, recurrent * len(self.ports), bias=False)
        self.recurrent = recurrent
        self._hold(neuron.with_defaults(parameters))

    def _hold(self, parameters: dict[str, Any]) -> None:
        for name, value in parameters.items():
            if name in dir(nn.Module) or name in vars(self):
                raise ModelError(f"A torch layer cannot have a parameter called {name}. Rename it.")
            if isinstance(value, int | float | nn.Parameter):
                setattr(self, name, value)
            else:
                self.register_buffer(name, torch.as_tensor(value, dtype=torch.get_default_dtype()))

    def definition(self) -> tuple[Neuron, dict[str, Any]]:
        """The neuron, and each of its parameters as it now stands."""
        return self.neuron, {name: getattr(self, name) for name in self.neuron.parameters}

    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.ndim < 3 or inputs.shape[2] % len(self.ports):
            raise ModelError(
                f"Neurons take (samples, steps, ...), with {len(self.ports)} input(s) a neuron, "
                f"not {tuple(inputs.shape)}."
            )
        neuron, parameters = self.definition()
        numbers = tuple((k, x) for k, x in parameters.items() if isinstance(x, int | float))
        neuron = simplified(neuron, numbers)
        inputs = inputs if inputs.is_floating_point() else inputs.to(torch.get_default_dtype())
        sent = silence = torch.zeros_like(inputs[:, 0].chunk(len(self.ports), 1)[0])
        rules = torch_rules(inputs, self.surrogate, self.detach_reset)
        given = {name: as_operand(value, inputs) for name, value in parameters.items()}
        given |= dict.fromkeys(neuron.ports, silence)
        states = {name: silence + given[initial(name)] for name in neuron.states}
        outputs = []
        for drive in inputs.unbind(1):
            if self.recurrent is not None:
                drive = drive + self.recurrent(sent)
            shares = drive.chunk(len(self.ports), 1) if len(self.ports) > 1 else (drive,)
            arriving = dict(zip(self.ports, shares, strict=True))
            sent, states = neuron.step(rules, given | states | arriving)
            outputs.append(sent := sent if sent.shape == silence.shape else silence + sent)
        return torch.stack(outputs, dim=1)

    def extra_repr(self) -> str:
        neuron, parameters = self.definition()
        usual = neuron.with_defaults({})
        numbers = ((k, x) for k, x in parameters.items() if not torch.is_tensor(x))
        return ", ".join([neuron.name, *(f"{k}={x}" for k, x in numbers if x != usual[k])])
