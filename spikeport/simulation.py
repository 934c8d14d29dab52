"""Run a Program or a Network on a back end."""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Literal

from spikeport.data.samples import Samples
from spikeport.graph import Graph, check_model
from spikeport.neuro_sim.result import Result, overflow_warnings
from spikeport.neuro_sim.run import run, run_on_device
from spikeport.references.run import REFERENCES, run_reference
from spikeport.support.cluster import run_jobs
from spikeport.support.errors import DataError, SpikeportError, SpikeportWarning, check_choice

BACKENDS = ("engine", "torch", *REFERENCES)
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
    device: Any = None,
) -> Result:
    """Run each sample of `inputs`, shaped (samples, steps, *shape), from rest.

    A Program runs in integers on any back end; a Network runs in float on the engine. `record`
    names the layers to keep in `Result.traces`; `record_state` adds each of their states.
    With `as_events`, the output is an `Events` list, for when an array would be too large.
    `cluster`, a Dask client, cluster or scheduler's address, shares the samples among its workers.
    `device` is for the back end "torch"; its default is the CPU.
    """
    check_choice("back end", backend, BACKENDS)
    if device is not None and backend != "torch":
        raise SpikeportError(f"A device is for backend='torch', and {backend} runs on the CPU.")
    options: dict[str, Any] = {
        "device": device,
        "record_state": record_state,
        "as_events": as_events,
    }
    options["record"] = record if isinstance(record, str) else list(record)
    if cluster is None:
        result = _run_on(backend, model, inputs, threads, **options)
    else:
        check_model(model)
        samples = Samples(model, inputs)
        parts = samples.parts(at_least=_FEWEST_CLUSTER_JOBS)
        shared = model, backend, threads or 1, options
        try:
            result = Result.joined(run_jobs(_run_part, shared, parts, cluster), model, inputs)
        except DataError:
            samples.check()  # a worker numbers the samples of its own part from zero
            raise
    for message in overflow_warnings(result.overflows, model):
        warnings.warn(message, SpikeportWarning, stacklevel=2)
    return result


def _run_part(shared: Any, part: Any) -> Any:
    """The model and the inputs need not travel back."""
    model, backend, threads, options = shared
    return replace(_run_on(backend, model, part, threads, **options), model=None, inputs=None)  # type: ignore[arg-type]


def _run_on(
    backend: str, model: Graph, inputs: Any, threads: int | None, device: Any, **options: Any
) -> Result:
    if backend == "engine":
        return run(model, inputs, threads, **options)
    if backend == "torch":
        return run_on_device(device or "cpu", model, inputs, **options)
    return run_reference(backend, model, inputs, **options)
