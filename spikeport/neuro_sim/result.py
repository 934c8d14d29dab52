"""What a simulation returns."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from spikeport.data.events import Events
from spikeport.data.samples import as_array
from spikeport.graph import Graph, Program
from spikeport.graph.program import sum_bits
from spikeport.graph.scoring import finished
from spikeport.support.errors import DataError


@dataclass(frozen=True, eq=False)
class Counts:
    """One layer's work. `acs`, `macs`, `spikes` and `updates` are totals over all samples.

    An AC is one spike through one non-zero weight; a MAC is one non-zero graded value through one.
    """

    acs_by_sample: np.ndarray
    macs_by_sample: np.ndarray
    spikes_by_sample: np.ndarray
    updates_a_sample: int

    @property
    def acs(self) -> int:
        return int(self.acs_by_sample.sum())

    @property
    def macs(self) -> int:
        return int(self.macs_by_sample.sum())

    @property
    def spikes(self) -> int:
        return int(self.spikes_by_sample.sum())

    @property
    def updates(self) -> int:
        return self.updates_a_sample * self.acs_by_sample.size

    def __repr__(self) -> str:
        totals = (f"{kind}={getattr(self, kind)}" for kind in ("acs", "macs", "updates", "spikes"))
        return f"Counts({', '.join(totals)})"


class Overflows(NamedTuple):
    """How often, in neuron updates, a layer left a register's range."""

    wide_sums: int  # synaptic input past 16 bits: Lava's CPU model keeps it, a chip cannot
    wraps: int  # the current wrapped around
    saturations: int  # the voltage stopped at its limit


@dataclass(frozen=True, eq=False)
class Trace:
    """One layer after every step, shaped (samples, steps, *shape), in the graph's own units.

    `output` is spikes, or the messages of a layer that does not spike. `states` has each of
    the neuron's states by name, if they were recorded.
    """

    output: np.ndarray
    states: dict[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def blank(cls, graph: Graph, name: str, batch: tuple[int, ...], state: bool) -> "Trace":
        population = graph.population(name)
        shape = (*batch, *population.shape)
        states = population.neuron.states if state else ()
        return cls(
            np.zeros(shape, output_dtype(graph, name)),
            {each: np.zeros(shape, state_dtype(graph)) for each in states},
        )

    @property
    def current(self) -> np.ndarray | None:
        return self.states.get("current")

    @property
    def voltage(self) -> np.ndarray | None:
        return self.states.get("voltage")

    def arrays(self) -> dict[str, np.ndarray]:
        return {"output": self.output} | self.states


class Tally(NamedTuple):
    """What a back end measures beside the traces. Only the engine sees overflows."""

    counts: dict[str, Counts]
    overflows: dict[str, Overflows]


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """`output` is shaped (samples, steps, *shape): spikes, or voltages in float units."""

    model: Graph
    backend: str
    output: Any  # an array, or Events if they were asked for
    counts: dict[str, Counts]
    overflows: dict[str, Overflows]
    traces: dict[str, Trace]
    inputs: Any  # as they were given

    @classmethod
    def joined(cls, parts: list["Result"], model: Graph, inputs: Any) -> "Result":
        """From the results of successive runs of samples."""
        first, outputs = parts[0], [each.output for each in parts]

        def together(members: Any, names: Any) -> list[np.ndarray]:
            return [np.concatenate([getattr(each, name) for each in members]) for name in names]

        by_sample = "acs_by_sample", "macs_by_sample", "spikes_by_sample"
        counts, traces = {}, {}
        for name, own in first.counts.items():
            acs, macs, spikes = together([each.counts[name] for each in parts], by_sample)
            counts[name] = Counts(acs, macs, spikes, own.updates_a_sample)
        for name, trace in first.traces.items():
            recorded = [each.traces[name].arrays() for each in parts]
            arrays = {key: np.concatenate([x[key] for x in recorded]) for key in trace.arrays()}
            traces[name] = Trace(arrays.pop("output"), arrays)
        overflows = {
            name: Overflows(*np.sum([each.overflows[name] for each in parts], axis=0).tolist())
            for name in first.overflows
        }
        output = (
            Events.joined(outputs) if isinstance(first.output, Events) else np.concatenate(outputs)
        )
        return cls(model, first.backend, output, counts, overflows, traces, inputs)

    @property
    def samples(self) -> int:
        return int(self.output.shape[0])

    @property
    def steps(self) -> int:
        return int(self.output.shape[1])

    @property
    def scores(self) -> np.ndarray:
        """The model's readout, shaped (samples, scores): what the torch module returns."""
        readout, output = self.model.readout, self.output
        if not isinstance(output, Events):
            return readout.scores(output)
        if readout.each_step or readout.over_time not in ("sum", "mean"):
            samples = (np.asarray(output[at : at + 1]) for at in range(self.samples))
            return np.concatenate(list(map(readout.scores, samples)))
        window = readout.window(self.steps)
        totals = output.totals(window, readout.weights).reshape(self.samples, -1)
        return finished(readout, totals, len(window))

    @property
    def predictions(self) -> np.ndarray:
        """For each sample, the output with the highest score. The first wins a tie."""
        return self.scores.argmax(axis=1)

    def accuracy(self, labels: Any) -> float:
        """The share of samples whose prediction is their label."""
        return float(np.mean(self.predictions == checked_labels(self.model, labels, self.samples)))

    def __repr__(self) -> str:
        return f"Result(backend={self.backend!r}, output of shape {self.output.shape})"


def checked_labels(graph: Graph, labels: Any, samples: int) -> np.ndarray:
    wanted, outputs = as_array(labels), graph.score_count
    if wanted.shape != (samples,) or not np.isin(wanted, np.arange(outputs)).all():
        raise DataError(f"Labels must be {samples:,} output numbers from 0 to {outputs - 1}.")
    return wanted


def state_dtype(graph: Graph) -> Any:
    return np.int32 if isinstance(graph, Program) else np.float32


def output_dtype(graph: Graph, name: str) -> Any:
    # Signed, so that the difference of two spike counts cannot wrap around.
    population = graph.population(name)
    return np.int8 if population.binary else state_dtype(graph) if population.graded else np.int16


def in_model_units(graph: Graph, output: np.ndarray) -> np.ndarray:
    """The output layer's messages as the float model would give them."""
    population = graph.population(graph.output)
    if isinstance(graph, Program) and population.graded:
        return (output / population.message_scale).astype(np.float32)
    return output


def overflow_warnings(overflows: dict[str, Overflows], model: Graph) -> list[str]:
    """Saturation is left out where calibration saw it, and found that it changed no spike."""
    record = model.metadata.get("quantization")
    harmless = record.get("harmless_saturation", ()) if isinstance(record, dict) else ()
    messages = []
    for name, each in overflows.items():
        bits = sum_bits(model.population(name), model.target) if isinstance(model, Program) else 32
        counts = {
            f"synaptic input left {bits} bits": each.wide_sums,
            "the current wrapped": each.wraps,
            "the voltage saturated": 0 if name in harmless else each.saturations,
        }
        if found := [f"{what} {count:,} times" for what, count in counts.items() if count]:
            messages.append(
                f"{name}: {' and '.join(found)}. "
                "Compile again with data like this, and as long, as calibration."
            )
    return messages
