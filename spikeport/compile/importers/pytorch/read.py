"""From a torch module to a Network that has been checked against it."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from spikeport.compile.importers.pytorch import cells
from spikeport.compile.importers.pytorch.check import check_import, check_result
from spikeport.compile.importers.pytorch.run import (
    CONVENTIONS,
    Convention,
    Subject,
    WrongConvention,
    observe,
)
from spikeport.compile.importers.pytorch.tape import MAX_STEPS
from spikeport.compile.importers.pytorch.trace import Tracer
from spikeport.compile.ports import port_for
from spikeport.data.samples import checked_frames
from spikeport.graph import Input, Network
from spikeport.support.errors import DataError, ModelError

_FEWEST_STEPS = 3  # with fewer, recurrence cannot be told from a sum over time
_LARGEST_BATCH = 256
_PROBE_DENSITY = 0.3


def read_module(
    module: nn.Module,
    example: np.ndarray,
    graded: bool | None = None,
    output: str | None = None,
) -> Network:
    if not isinstance(module, nn.Module):
        raise ModelError(f"Expected a torch.nn.Module, not a {type(module).__name__}.")
    if not cells.has_neurons(module):
        raise ModelError(
            f"{type(module).__name__} has no neuron modules of spikeport, snnTorch, SpikingJelly, "
            "Norse or Sinabs."
        )
    if example.ndim < 2 or not example.size or example.shape[1] >= MAX_STEPS:
        raise DataError(
            f"The example must be shaped (samples, steps, ...), with under {MAX_STEPS:,} steps, "
            f"not {example.shape}."
        )
    for name, values in module.state_dict().items():
        if torch.is_tensor(values) and values.isnan().any():
            raise ModelError(f"{name} holds NaN. Training may have diverged.")
    subject = Subject.of(module)  # unsupported neurons are refused here, whatever the example
    name = "input" + "_" * hasattr(module, "input")
    port = port_for(Input(name, example.shape[2:] or (1,)), example, graded)
    if example.shape[1] < _FEWEST_STEPS:
        example = np.concatenate([example] * 4, axis=1)

    failures = {}
    # Two samples show which axis is the batch. Some modules have their batch size built in.
    built_in = [each.built_in_batch[0] for each in subject.cells.values() if each.built_in_batch]
    sizes = [size for size in built_in[:1] if size > 0] or [2, min(len(example), _LARGEST_BATCH)]
    batches = (example[np.arange(size) % len(example)] for size in dict.fromkeys(sizes))
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        for batch in batches:
            for convention, description in CONVENTIONS.items():
                try:
                    inputs = _as_input(module, batch)
                    return _import(module, port, inputs, convention, output)
                except WrongConvention as failure:
                    failures[description] = str(failure)
    tried = "".join(f"\n  as {description}: {why}" for description, why in failures.items())
    raise ModelError(f"The module does not run on an example of shape {example.shape}.{tried}")


def _as_input(module: nn.Module, batch: np.ndarray) -> Tensor:
    if any(isinstance(each, nn.Embedding) for each in module.modules()):
        return torch.from_numpy(batch.astype(np.int64))
    dtype = next((each.dtype for each in module.parameters()), torch.float32)
    return torch.from_numpy(batch.astype(np.float64)).to(dtype)


def _import(
    module: nn.Module,
    port: Input,
    inputs: Tensor,
    convention: Convention,
    output: str | None,
) -> Network:
    activity = observe(module, inputs, convention)
    tracer = Tracer(module, port, convention, activity)
    network = tracer.trace(inputs, output)
    notes = list(network.notes)

    def frames(given: Tensor) -> np.ndarray:
        if convention == "held_frame":
            given = given[:, :1].repeat_interleave(activity.steps, dim=1)
        return checked_frames(network, given.reshape(*given.shape[:2], -1))

    sent = check_import(network, frames(inputs), activity)
    if tracer.returned:
        check_result(network.output, sent[network.output], tracer.returned)
    # An example may be all zeros, and then agreeing on it shows nothing.
    probe = _probe(inputs, network.input)
    probed = check_import(network, frames(probe), observe(module, probe, convention))
    if silent := [name for name in network.nodes if not (sent[name].any() or probed[name].any())]:
        notes.append(
            f"{', '.join(silent)} never fired, so the check against torch was empty there."
        )
    if convention == "held_frame":
        notes.append(
            f"The module holds one frame for {activity.steps} steps. "
            f"Give the network each frame {activity.steps} times."
        )
    return replace(network, notes=tuple(notes))


def _probe(inputs: Tensor, port: Input) -> Tensor:
    noise = torch.rand(inputs.shape, generator=torch.Generator().manual_seed(0))
    if port.categories:
        sizes = torch.tensor(port.categories).reshape(inputs.shape[2:])
        return (noise * sizes).long()
    return ((noise < _PROBE_DENSITY) * max(float(inputs.abs().max()), 1)).to(inputs.dtype)
