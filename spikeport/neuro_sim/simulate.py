"""Run a Program or a Network on a back end."""

import math
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from spikeport.cluster import run_jobs
from spikeport.errors import ModelError, SpikeportWarning, check_choice
from spikeport.graph import Graph, Program
from spikeport.neuro_sim.inputs import Samples
from spikeport.neuro_sim.result import Counts, Overflows, Recording, Result, Trace, in_model_units

BACKENDS = ("engine", "brian2", "lava")
_FEWEST_CLUSTER_JOBS = 64


def simulate(
    model: Graph,
    inputs: Any,
    backend: str = "engine",
    threads: int | None = None,
    *,
    record: Iterable[str] | Literal["all"] = (),
    record_state: bool = False,
    as_events: bool = False,
    cluster: Any = None,
) -> Result:
    """Run each sample of `inputs`, shaped (samples, steps, *shape), from rest.

    A Program runs in integers on any back end; a Network runs in float on the engine. `record`
    names the layers to keep in `Result.traces`; `record_state` adds their currents and voltages.
    With `as_events`, the output is an `Events` list, for when an array would be too large.
    `cluster`, a Dask client or a scheduler's address, shares the samples out among its workers.
    """
    options: dict[str, Any] = {"record_state": record_state, "as_events": as_events}
    options["record"] = record if isinstance(record, str) else list(record)
    if cluster is None:
        result = run(model, inputs, backend, threads, **options)
    else:
        check_model(model)
        parts = Samples(model, inputs).parts(at_least=_FEWEST_CLUSTER_JOBS)
        shared = model, backend, threads or 1, options
        result = Result.joined(run_jobs(_run_part, shared, parts, cluster), model, inputs)
    for message in overflow_warnings(result.overflows):
        warnings.warn(message, SpikeportWarning, stacklevel=2)
    return result


def _run_part(shared: Any, part: Any) -> Any:
    """The model and the inputs need not travel back."""
    model, backend, threads, options = shared
    return replace(run(model, part, backend, threads, **options), model=None, inputs=None)  # type: ignore[arg-type]


def run(
    model: Graph,
    inputs: Any,
    backend: str = "engine",
    threads: int | None = None,
    *,
    record: Iterable[str] | Literal["all"] = (),
    record_state: bool = False,
    as_events: bool = False,
) -> Result:
    """`simulate` for callers that report overflows themselves."""
    check_choice("back end", backend, BACKENDS)
    check_model(model)
    samples = Samples(model, inputs)
    if isinstance(record, str):
        record = [each.name for each in model.populations] if record == "all" else [record]
    batch = samples.count, samples.steps
    recorded = {name: Trace.blank(model, name, batch, record_state) for name in record}
    traces = dict(recorded)
    if as_events and (backend != "engine" or model.population(model.output).graded):
        raise ModelError("Only the engine lists events, and only for an output layer that spikes.")
    if model.output not in traces and not as_events:
        traces[model.output] = Trace.blank(model, model.output, batch, False)

    if backend == "engine":
        from spikeport.neuro_sim.engine.batch import run_batch

        recording, events = run_batch(model, samples, traces, threads, as_events)
    else:
        recording, events = _run_reference(model, samples, traces, backend), None
    output = events if events is not None else in_model_units(model, traces[model.output].output)
    return Result(model, backend, output, recording.counts, recording.overflows, recorded, inputs)


class Engine:
    """The simulator, in the form in which the compiler takes it."""

    run = staticmethod(run)

    @staticmethod
    def frames(model: Graph, inputs: Any, most_steps: int | None = None) -> np.ndarray:
        samples = Samples(model, inputs)
        if most_steps:
            every = math.ceil(samples.count / max(most_steps // samples.steps, 1))
            samples = Samples(model, samples.part(0, samples.count, every))
        return samples.checked()[:, :most_steps]

    @staticmethod
    def parts(model: Graph, inputs: Any) -> Iterator[Any]:
        return Samples(model, inputs).parts()


def check_model(model: object) -> None:
    if not isinstance(model, Graph):
        raise ModelError(
            f"Expected a Program or a Network, not a {type(model).__name__}.\n"
            "Get one from spikeport.load or spikeport.from_torch."
        )


def check_program(model: object, purpose: str) -> Program:
    check_model(model)
    if not isinstance(model, Program):
        raise ModelError(f"{purpose} needs an integer Program. Quantize the float Network first.")
    return model


def overflow_warnings(overflows: dict[str, Overflows]) -> list[str]:
    return [
        f"{name}: synaptic input left 16 bits {each.wide_sums:,} times and the current wrapped "
        f"{each.wraps:,} times. Compile again with data like this as calibration."
        for name, each in overflows.items()
        if each.wide_sums or each.wraps
    ]


def _run_reference(
    model: Graph, samples: Samples, traces: dict[str, Trace], backend: str
) -> Recording:
    program = check_program(model, f"The {backend} back end")
    inputs = samples.checked().astype(np.int16)
    batch = samples.count, samples.steps
    # The counts come from every layer's spikes.
    everything = {
        each.name: traces.get(each.name) or Trace.blank(program, each.name, batch, False)
        for each in program.populations
    }
    if backend == "brian2":
        from spikeport.neuro_sim.brian import run_brian2

        run_brian2(program, inputs, everything)
    else:
        from spikeport.neuro_sim.lava.runner import run_lava

        run_lava(program, inputs, everything)
    sent = {name: trace.output.reshape(*batch, -1) for name, trace in everything.items()}
    return Recording(_count_from_spikes(program, sent | {program.input.name: inputs}), {})


def _count_from_spikes(program: Program, sent: dict[str, np.ndarray]) -> dict[str, Counts]:
    counts = {}
    for population in program.populations:
        samples, steps, _ = sent[population.name].shape
        acs, macs, spikes = np.zeros((3, samples), np.int64)
        for projection in program.incoming(population.name):
            delivered = sent[projection.source][:, : max(steps - projection.delay, 0)]
            if program.node(projection.source).graded:
                macs += np.count_nonzero(delivered, axis=1) @ projection.weights.fan_out()
            else:
                acs += delivered.sum(axis=1) @ projection.weights.fan_out()
        if not population.graded:
            spikes += sent[population.name].sum(axis=(1, 2))
        counts[population.name] = Counts(acs, macs, spikes, population.size * steps)
    return counts
