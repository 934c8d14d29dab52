"""Run a Program in torch, on any of its devices, with the engine's integers and counts.

Neurons take their steps in int64. Synapses multiply in floats wide enough to round nothing.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from spikeport.data.samples import Samples
from spikeport.graph import Convolution, Dense, IntegerNeurons, Program, Projection, Weights
from spikeport.graph.program import sum_bits
from spikeport.neuro_sim.result import Counts, Overflows, Tally, Trace
from spikeport.neurons.arithmetic import Rules, integer_rules, wrapped
from spikeport.neurons.bounds import Interval
from spikeport.neurons.definition import initial
from spikeport.neurons.simplify import simplified_within
from spikeport.support.errors import BackendError

_VALUES_AT_ONCE = 2**25  # of all layers' activity, or of one convolution's windows
_EXACT_IN_FLOAT32 = 2**24
_EXACT_FACTOR = 256  # a GPU may cut the factors of a float32 product to 8 bits


def run_in_torch(
    program: Program, samples: Samples, traces: dict[str, Trace], device: str | torch.device
) -> Tally:
    """Fill `traces`, a run of samples at a time."""
    try:
        place = torch.zeros(1, dtype=torch.float64, device=device).device
    except (RuntimeError, AssertionError, TypeError) as error:
        raise BackendError(f"Torch cannot compute in float64 on {device!r}: {error}") from error
    layers = {each.name: _Layer(program, each, place) for each in program.populations}
    samples.check()
    values_a_sample = samples.steps * sum(node.size for node in program.nodes.values())
    at_once = max(_VALUES_AT_ONCE // values_a_sample, 1)
    for first in range(0, samples.count, at_once):
        part = slice(first, min(first + at_once, samples.count))
        frames = samples.frames(part.start * samples.steps, part.stop * samples.steps)
        inputs = torch.tensor(frames, device=place).int().unflatten(0, (-1, samples.steps))
        _run_part(program, layers, inputs, traces, part)
    return Tally(
        {name: layer.counts(samples.steps) for name, layer in layers.items()},
        {name: Overflows(*layer.overflows.tolist()) for name, layer in layers.items()},
    )


def _run_part(
    program: Program,
    layers: dict[str, "_Layer"],
    inputs: Tensor,
    traces: dict[str, Trace],
    part: slice,
) -> None:
    sent, steps = {program.input.name: inputs}, inputs.shape[1]
    for stage in program.stages():
        own = {each.name: layers[each.name] for each in stage}
        for name, layer in own.items():
            layer.start(sent, inputs.shape[:2], name in traces and bool(traces[name].states))
        within = {name: layer.sent for name, layer in own.items()}
        for step in range(steps):
            for layer in own.values():
                layer.advance(within, step)
        sent |= within
    for name, layer in layers.items():
        layer.count(sent)
        for quantity, array in traces[name].arrays().items() if name in traces else ():
            values = layer.sent if quantity == "output" else layer.history[quantity]
            array[part] = values.cpu().numpy().reshape(array[part].shape)


class _Layer:
    def __init__(self, program: Program, population: IntegerNeurons, device: torch.device) -> None:
        self.population, self.device = population, device
        ranges = tuple((name, Interval.of(x)) for name, x in population.parameters.items())
        self.neuron = simplified_within(population.neuron, ranges)
        self.parameters = {name: self._integers(x) for name, x in population.parameters.items()}
        self.synapses = [_Synapses(program, x, device) for x in program.incoming(population.name)]
        self.sum_limit = 1 << sum_bits(population, program.target) - 1
        self.overflows = self._integers([0] * len(Overflows._fields))
        self.rules = self._counting(integer_rules(torch, self._integers))
        self.work: list[Tensor] = []

    def _integers(self, values: Any) -> Tensor:
        if isinstance(values, Tensor):
            return values.long()
        return torch.tensor(values, dtype=torch.int64, device=self.device)

    def _counting(self, rules: Rules) -> Rules:
        def counted(kind: str, column: int) -> Any:
            def rule(value: Tensor, argument: int) -> Tensor:
                result: Tensor = rules[kind](value, argument)
                if value.ndim == 2:  # and so it does not come from parameters alone
                    self.overflows[column] += (result != value).sum()
                return result

            return rule

        columns = {"fold": "wraps", "saturate": "saturations"}
        return {**rules, **{k: counted(k, Overflows._fields.index(x)) for k, x in columns.items()}}

    def start(self, earlier: dict[str, Tensor], batch: torch.Size, keeps_states: bool) -> None:
        """Come to rest, and form for all steps at once the sums from earlier stages."""
        shape = *batch, self.population.size
        self.sent = torch.zeros(shape, dtype=torch.int32, device=self.device)
        self.sums = self.sent.new_zeros(len(self.neuron.ports), *shape, dtype=torch.int64)
        self.states = self._for_each_sample(
            {x: self.parameters[initial(x)] for x in self.neuron.states}
        )
        self.history = {x: torch.empty_like(self.sent) for x in self.states if keeps_states}
        for each in self.synapses:
            source, delay = each.projection.source, each.projection.delay
            if source in earlier and delay < batch[1]:
                arriving = each.sums(earlier[source][:, : batch[1] - delay])
                self.sums[each.projection.port, :, delay:] += arriving

    def _for_each_sample(self, states: dict[str, Tensor]) -> dict[str, Tensor]:
        return {name: values.expand_as(self.sent[:, 0]) for name, values in states.items()}

    def advance(self, within: dict[str, Tensor], step: int) -> None:
        sums = self.sums[:, :, step]
        for each in self.synapses:
            source, delay = each.projection.source, each.projection.delay
            if source in within and delay <= step:
                sums[each.projection.port] += each.sums(within[source][:, step - delay])
        sums = wrapped(sums)
        self.overflows[0] += ((sums < -self.sum_limit) | (sums >= self.sum_limit)).sum()
        given = self.parameters | self.states | dict(zip(self.neuron.ports, sums, strict=True))
        self.sent[:, step], states = self.neuron.step(self.rules, given)
        self.states = self._for_each_sample(states)
        for name, history in self.history.items():
            history[:, step] = self.states[name]

    def count(self, sent: dict[str, Tensor]) -> None:
        work = self.sent.new_zeros(3, len(self.sent), dtype=torch.int64)
        for each in self.synapses:
            work[int(each.graded)] += each.operations(sent[each.projection.source])
        if self.population.fires:
            work[2] = (self.sent != 0 if self.population.graded else self.sent.abs()).sum((1, 2))
        self.work.append(work)

    def counts(self, steps: int) -> Counts:
        acs, macs, spikes = torch.cat(self.work, dim=1).cpu().numpy()
        return Counts(acs, macs, spikes, self.population.size * steps)


class _Synapses:
    def __init__(self, program: Program, projection: Projection, device: torch.device) -> None:
        self.projection, weights = projection, projection.weights
        self.graded = program.node(projection.source).graded
        self.fan_out = torch.tensor(weights.fan_out(), device=device)
        self.matrix = _as_tensor(weights).to(device)
        self.largest_weight = int(np.abs(weights.values).max(initial=0))
        self.inputs_a_sum = self.matrix.shape[-1]

    def sums(self, sent: Tensor) -> Tensor:
        """From (..., sources) to (..., targets), shifted by the exponent."""
        largest, weights = int(sent.abs().max()), self.projection.weights
        narrow = max(largest, self.largest_weight) <= _EXACT_FACTOR
        narrow &= largest * self.largest_weight * self.inputs_a_sum <= _EXACT_IN_FLOAT32
        dtype = torch.float32 if narrow else torch.float64
        matrix, rows = self.matrix.to(dtype), sent.reshape(-1, sent.shape[-1]).to(dtype)
        with torch.autocast(rows.device.type, enabled=False):
            if isinstance(weights, Convolution):
                exact = _convolved(weights, matrix, rows)
            else:
                exact = (matrix @ rows.T).T
        total, exponent = wrapped(exact.long()), self.projection.exponent
        shifted: Tensor = total << exponent if exponent >= 0 else total >> -exponent
        return shifted.reshape(*sent.shape[:-1], -1)

    def operations(self, sent: Tensor) -> Tensor:
        delivered = sent[:, : max(sent.shape[1] - self.projection.delay, 0)]
        return ((delivered != 0 if self.graded else delivered.abs()).sum(1) * self.fan_out).sum(1)


def _as_tensor(weights: Weights) -> Tensor:
    """A matrix; for a convolution, one for each group."""
    values = torch.tensor(weights.values, dtype=torch.float32)
    if isinstance(weights, Dense):
        return values
    if isinstance(weights, Convolution):
        return values.reshape(weights.groups, len(values) // weights.groups, -1)
    sources = np.repeat(np.arange(weights.shape[1]), np.diff(weights.starts))
    places = torch.tensor(np.stack([weights.targets, sources]))
    return torch.sparse_coo_tensor(places, values, weights.shape, check_invariants=True).coalesce()


def _convolved(weights: Convolution, kernel: Tensor, rows: Tensor) -> Tensor:
    """As products with its windows, since a library's convolution may take a path that rounds."""
    taps, (top, left) = weights.values.shape[2:], weights.padding
    read = (np.array(weights.output_size) - 1) * weights.stride + 1
    read += (np.array(taps) - 1) * weights.dilation
    bottom, right = (read - weights.input_shape[1:] - weights.padding).tolist()
    window_values = weights.input_shape[0] * math.prod(taps) * math.prod(weights.output_size)
    results = []
    for part in rows.split(max(_VALUES_AT_ONCE // window_values, 1)):
        images = functional.pad(part.reshape(-1, *weights.input_shape), (left, right, top, bottom))
        windows = functional.unfold(images, taps, weights.dilation, 0, weights.stride)
        results.append((kernel @ windows.unflatten(1, (weights.groups, -1))).flatten(1))
    return torch.cat(results)
