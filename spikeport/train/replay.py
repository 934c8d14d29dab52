"""Give gradients to a run that the engine has made.

Torch takes each neuron's step from the state that the engine recorded, and each result then gets
the engine's value. So torch supplies only gradients, and its own rounding never reaches the output.
"""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from spikeport.compile.dequantize import float_population, float_states
from spikeport.graph import Dense, IntegerNeurons, Network, Sparse, Weights
from spikeport.neuro_sim.result import Result, Trace, in_model_units
from spikeport.neurons.definition import initial
from spikeport.neurons.simplify import simplified
from spikeport.train.surrogates import Surrogate
from spikeport.train.torch_form import torch_rules, with_value


def replay(
    network: Network,
    result: Result,
    inputs: Tensor,
    weights: Mapping[str, list[Tensor]],
    biases: Mapping[str, Tensor | None],
    surrogate: Surrogate,
) -> Tensor:
    """`result`'s output. `weights` and `biases` are by layer, and `inputs` is flat."""
    sent = {network.input.name: inputs}
    for stage in network.stages():
        layers = {
            each.name: _Replayed(
                result.model.population(each.name), result.traces[each.name], inputs, surrogate
            )
            for each in stage
        }
        drives, loops = {}, []
        for name, layer in layers.items():
            sums = [torch.zeros_like(layer.sent) for _ in layer.neuron.ports]
            if (bias := biases[name]) is not None:
                sums[0] = sums[0] + (bias - bias.detach())  # the neurons have its value already
            for projection, values in zip(network.incoming(name), weights[name], strict=True):
                if projection.source in layers:
                    loops.append((projection, values))
                    continue
                late = functional.pad(sent[projection.source], (0, 0, projection.delay, 0))
                arriving = apply_weights(projection.weights, values, late[:, : result.steps])
                sums[projection.port] = sums[projection.port] + arriving
            drives[name] = list(zip(*(each.unbind(1) for each in sums), strict=True))
        for step in range(result.steps):
            for name, layer in layers.items():
                sums = list(drives[name][step])
                for projection, values in loops:
                    if projection.target == name and projection.delay <= step:
                        earlier = layers[projection.source].outputs[step - projection.delay]
                        arriving = apply_weights(projection.weights, values, earlier)
                        sums[projection.port] = sums[projection.port] + arriving
                layer.advance(sums)
        sent |= {name: torch.stack(layer.outputs, dim=1) for name, layer in layers.items()}
    exact = in_model_units(result.model, result.traces[network.output].output)
    return with_value(sent[network.output].reshape(result.output.shape), inputs.new_tensor(exact))


class _Replayed:
    def __init__(
        self, integers: IntegerNeurons, trace: Trace, like: Tensor, surrogate: Surrogate
    ) -> None:
        population = float_population(integers)
        shared = ((name, x.item()) for name, x in population.parameters.items() if not x.ndim)
        self.neuron = simplified(population.neuron, tuple(shared))
        self.rules = torch_rules(like, surrogate, detach_reset=True)
        self.parameters = {name: like.new_tensor(x) for name, x in population.parameters.items()}
        self.sent = like.new_tensor(trace.output / integers.message_scale).flatten(2)
        self.recorded = {k: like.new_tensor(x) for k, x in float_states(integers, trace).items()}
        at_rest = torch.zeros_like(self.sent[:, 0])
        self.states = {x: at_rest + self.parameters[initial(x)] for x in self.neuron.states}
        self.outputs: list[Tensor] = []

    def advance(self, sums: list[Tensor]) -> None:
        step, ports = len(self.outputs), dict(zip(self.neuron.ports, sums, strict=True))
        message, self.states = self.neuron.step(self.rules, self.parameters | self.states | ports)
        self.outputs.append(with_value(message, self.sent[:, step]))
        for name in self.recorded.keys() & self.states.keys():
            self.states[name] = with_value(self.states[name], self.recorded[name][:, step])


def apply_weights(weights: Weights, values: Tensor, sent: Tensor) -> Tensor:
    if isinstance(weights, Dense):
        return functional.linear(sent, values)
    if isinstance(weights, Sparse):
        sources = np.repeat(np.arange(weights.shape[1]), np.diff(weights.starts))
        targets = torch.tensor(weights.targets, dtype=torch.int64, device=sent.device)
        drive = sent.new_zeros(*sent.shape[:-1], weights.shape[0])
        return drive.index_add(-1, targets, sent[..., sources] * values)
    reach = (np.array(weights.output_size) - 1) * weights.stride + 1
    reach += (np.array(weights.values.shape[2:]) - 1) * weights.dilation
    (top, left), (bottom, right) = (
        weights.padding,
        reach - weights.input_shape[1:] - weights.padding,
    )
    images = functional.pad(sent.reshape(-1, *weights.input_shape), (left, right, top, bottom))
    drive = functional.conv2d(
        images, values, None, weights.stride, 0, weights.dilation, weights.groups
    )
    return drive.reshape(*sent.shape[:-1], -1)
