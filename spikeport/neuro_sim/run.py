"""Run a Program or a Network on the engine."""

from collections.abc import Callable, Iterable
from typing import Any, Literal

from spikeport.data.events import Events
from spikeport.data.samples import Samples
from spikeport.graph import Graph, check_model, check_program
from spikeport.neuro_sim.result import Result, Tally, Trace, in_model_units
from spikeport.support.errors import ModelError, require_extra

Layers = Iterable[str] | Literal["all"]
Runner = Callable[[Samples, dict[str, Trace]], tuple[Tally, Events | None]]


def run(
    model: Graph,
    inputs: Any,
    threads: int | None = None,
    *,
    record: Layers = (),
    record_state: bool = False,
    as_events: bool = False,
) -> Result:
    """`simulate` on the engine, for callers that report overflows themselves."""
    from spikeport.neuro_sim.engine.batch import run_batch  # Numba is slow to import

    def on_engine(samples: Samples, traces: dict[str, Trace]) -> tuple[Tally, Events | None]:
        return run_batch(model, samples, traces, threads, as_events)

    return run_with(on_engine, "engine", model, inputs, record, record_state, as_events)


def run_with(
    runner: Runner,
    backend: str,
    model: Graph,
    inputs: Any,
    record: Layers,
    record_state: bool,
    as_events: bool = False,
) -> Result:
    """Check the inputs, have `runner` fill the traces that were asked for, and give the Result."""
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
    tally, events = runner(samples, traces)
    output = events if events is not None else in_model_units(model, traces[model.output].output)
    return Result(model, backend, output, tally.counts, tally.overflows, recorded, inputs)


def run_on_device(
    device: Any, model: Graph, inputs: Any, record: Layers, record_state: bool, as_events: bool
) -> Result:
    """In torch, on a device such as "cuda"."""
    program = check_program(model, "The torch back end")
    require_extra("torch", "torch")
    from spikeport.neuro_sim.in_torch import run_in_torch

    def in_torch(samples: Samples, traces: dict[str, Trace]) -> tuple[Tally, None]:
        return run_in_torch(program, samples, traces, device), None

    return run_with(in_torch, "torch", program, inputs, record, record_state, as_events)
