"""The energy of a forward pass, as a term for the loss."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from spikeport.compile.importers.circuit import CLOCK
from spikeport.compile.importers.module import from_torch
from spikeport.compile.importers.pytorch import cells
from spikeport.compile.importers.pytorch.names import tensors_in
from spikeport.compile.importers.pytorch.run import (
    by_sample_and_step,
    hooked,
    layer_name,
)
from spikeport.data.samples import checked_frames
from spikeport.energy.costs import Costs, load_costs
from spikeport.graph import FloatNeurons, Program
from spikeport.support.errors import ModelError
from spikeport.support.files import PathLike
from spikeport.train.replay import apply_weights

_NO_MODULE = (
    "{}: the meter takes a layer's spikes from the module that returns them, and this layer has "
    "none.\nMove its neurons into a module of their own."
)


@dataclass
class Usage:
    """Means per sample, known once the block has ended. Gradients flow through the spikes."""

    acs: Tensor
    macs: Tensor
    pj: Tensor


class EnergyMeter:
    """Counts what `simulate` would, for a module whose neurons are modules themselves.

        with meter(inputs) as used:
            output = module(inputs)
        loss = task_loss(output) + 1e-4 * used.pj

    Which weights are zero is read once. After pruning, make a new meter.
    """

    def __init__(self, module: nn.Module, example: Any, costs: Costs | PathLike = "45nm") -> None:
        self.network, self.costs = from_torch(module, example), load_costs(costs)
        if isinstance(self.network, Program):
            raise ModelError("The meter cannot follow SLAYER's blocks. Use energy_report on them.")
        self._cells = {each: cell for each in module.modules() if (cell := cells.describe(each))}
        self._neurons = {
            each: name or type(each).__name__
            for name, each in module.named_modules()
            if each in self._cells
        }
        modules = {name: each for name, each in module.named_modules() if each not in self._cells}
        read = dict.fromkeys(each.source for each in self.network.projections)
        known = tuple(self._neurons.values())
        others = [
            x for x in self.network.populations if x.name in read and _stem(x.name) not in known
        ]
        self._traced = {modules[x.name]: x for x in others if x.name in modules}
        for each in others:
            if not (each.name in modules or _is_an_or(each)):
                raise ModelError(_NO_MODULE.format(each.name))
        self._fan_outs = [
            torch.tensor(p.weights.fan_out(), dtype=torch.float32) for p in self.network.projections
        ]

    @contextmanager
    def __call__(self, inputs: Any) -> Iterator[Usage]:
        """`inputs` is shaped (samples, steps, *shape), however the module takes it."""
        frames = checked_frames(self.network, inputs)
        calls: dict[nn.Module, list[Tensor]] = defaultdict(list)

        def keep(module: nn.Module, given: Any, result: Any) -> None:
            sent = by_sample_and_step(tensors_in(result)[0], self._cells[module], len(frames))
            calls[module].append(sent.reshape(*sent.shape[:2], -1))

        usage = Usage(*torch.zeros(3))
        results: dict[nn.Module, list[list[Tensor]]] = defaultdict(list)

        def keep_all(module: nn.Module, given: Any, result: Any) -> None:
            results[module].append(tensors_in(result))

        with hooked(self._neurons, keep), hooked(self._traced, keep_all):
            yield usage
        traced = {
            self._traced[module].name: _sent_by(self._traced[module], made, frames.shape[:2])
            for module, made in results.items()
        }
        sent = self._sent(calls, traced, frames)
        for projection, fan_out in zip(self.network.projections, self._fan_outs, strict=True):
            values = sent[projection.source][:, : max(frames.shape[1] - projection.delay, 0)]
            if self.network.node(projection.source).graded:
                usage.macs = usage.macs + (values != 0).sum((0, 1)).float() @ fan_out.to(
                    values.device
                ) / len(frames)
            else:
                # A spike costs the same with either sign. abs() would lose the gradient at zero.
                values = torch.where(values < 0, -values, values)
                usage.acs = usage.acs + values.sum((0, 1)).float() @ fan_out.to(
                    values.device
                ) / len(frames)
        usage.pj = self.costs.synaptic_pj(usage.acs, usage.macs)

    def _sent(
        self, calls: dict[nn.Module, list[Tensor]], traced: dict[str, Tensor], frames: np.ndarray
    ) -> dict[str, Tensor]:
        network = self.network
        sent = dict(traced)
        for module, made in calls.items():
            name = self._neurons[module]
            uses, rest = divmod(sum(each.shape[1] for each in made), frames.shape[1])
            if rest or (uses > 1 and name in network.nodes):
                raise ModelError(f"{name}: the block must run the module once, on these inputs.")
            sent |= {
                layer_name(name, use, uses): torch.cat(made[use::uses], 1) for use in range(uses)
            }
        if not sent:
            raise ModelError("The module did not run inside the meter's block.")
        like = next(iter(sent.values()))
        sent[network.input.name] = torch.tensor(frames, device=like.device)
        read = {each.source for each in network.projections}
        # The importer's own layers are ORs: max pooling, and the clock.
        for each in (p for p in network.populations if p.name in read and p.name not in sent):
            drive = sum(
                apply_weights(p.weights, like.new_tensor(p.weights.values), sent[p.source].to(like))
                for p in network.incoming(each.name)
            )
            sent[each.name] = (drive + like.new_tensor(each.parameters["voltage_bias"])).clamp(
                max=1
            )
        return sent


def _stem(name: str) -> str:
    """The module of a layer that is one of its several uses."""
    return name.rpartition("[")[0] if name.endswith("]") else name


def _is_an_or(population: FloatNeurons) -> bool:
    is_pool = population.name.rstrip("_").endswith(".max_pool") and population.binary
    return is_pool or population.name == CLOCK


def _sent_by(
    population: FloatNeurons, results: list[list[Tensor]], batch: tuple[int, ...]
) -> Tensor:
    """What a traced module's calls returned that can be its messages: (samples, steps, neurons)."""
    for parts in zip(*results, strict=True):
        values = parts[0] if len(parts) == 1 else torch.stack(parts, 1)
        values = values if values.shape[:2] == batch else values.transpose(0, 1)
        fits = values.shape[:2] == batch and values[0, 0].numel() == population.size
        if fits and (population.graded or torch.allclose(values, values.round(), atol=1e-4)):
            return values.reshape(*batch, -1)
    raise ModelError(_NO_MODULE.format(population.name))
