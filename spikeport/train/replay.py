"""Give gradients to a run that the engine has made.

With every spike and voltage known, the network is linear in small changes. So torch needs only
the decays, the weights and each spike's slope, and its own rounding never reaches the output.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from spikeport.graph import Dense, IntegerPopulation, Network, Sparse, Weights
from spikeport.graph.program import DECAY_UNITY, STATE_SHIFT
from spikeport.neuro_sim.result import Result, Trace, in_model_units
from spikeport.train.surrogates import Surrogate


def replay(
    network: Network,
    result: Result,
    inputs: Tensor,
    weights: Mapping[str, list[Tensor]],
    biases: Mapping[str, Any],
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
            drive = torch.zeros_like(layer.sent) + (0 if biases[name] is None else biases[name])
            for projection, values in zip(network.incoming(name), weights[name], strict=True):
                if projection.source in layers:
                    loops.append((projection, values))
                    continue
                late = functional.pad(sent[projection.source], (0, 0, projection.delay, 0))
                drive = drive + apply_weights(projection.weights, values, late[:, : result.steps])
            drives[name] = drive.unbind(1)
        for step in range(result.steps):
            for name, layer in layers.items():
                drive = drives[name][step]
                for projection, values in loops:
                    if projection.target == name and projection.delay <= step:
                        earlier = layers[projection.source].outputs[step - projection.delay]
                        drive = drive + apply_weights(projection.weights, values, earlier)
                layer.advance(drive)
        sent |= {name: torch.stack(layer.outputs, dim=1) for name, layer in layers.items()}
    output = sent[network.output].reshape(result.output.shape)
    exact = in_model_units(result.model, result.traces[network.output].output)
    return output - output.detach() + inputs.new_tensor(exact)


class _Replayed:
    def __init__(
        self, neurons: IntegerPopulation, trace: Trace, like: Tensor, surrogate: Surrogate
    ) -> None:
        output, current, voltage = (x.reshape(*x.shape[:2], -1) for x in trace.arrays().values())
        keep = 1 - neurons.voltage_decay / DECAY_UNITY
        self.current_keep = like.new_tensor(1 - (neurons.current_decay + 1) / DECAY_UNITY)
        self.sent = like.new_tensor(output / neurons.message_scale)
        self.slopes = torch.ones_like(self.sent)
        # A voltage that was reset or stopped at the floor does not pass a change on.
        remembers = voltage > neurons.floor
        if neurons.firing:
            first = np.broadcast_to(neurons.initial_voltage, voltage[:, :1].shape)
            before = np.concatenate([first, voltage[:, :-1]], axis=1)
            excess = keep * before + current + neurons.bias - (neurons.threshold << STATE_SHIFT)
            self.slopes = surrogate(like.new_tensor(excess / neurons.scale))
            remembers &= (output == 0) | (neurons.firing.reset != "value")
        self.keeps = like.new_tensor(keep * remembers)
        self.current = self.kept = torch.zeros_like(self.sent[:, 0])
        self.outputs: list[Tensor] = []

    def advance(self, drive: Tensor) -> None:
        step = len(self.outputs)
        self.current = self.current_keep * self.current + (drive - drive.detach())
        voltage = self.kept + self.current
        self.outputs.append(self.sent[:, step] + self.slopes[:, step] * voltage)
        self.kept = self.keeps[:, step] * voltage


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
