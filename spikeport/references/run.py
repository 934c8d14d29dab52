"""Run a Program on one of the reference simulators."""

from typing import Any

import numpy as np

from spikeport.data.samples import Samples
from spikeport.graph import Graph, Program, check_program
from spikeport.neuro_sim.result import Counts, Result, Tally, Trace
from spikeport.neuro_sim.run import Layers, run_with
from spikeport.references.brian import run_brian2
from spikeport.references.lava.runner import run_lava

REFERENCES = {"brian2": run_brian2, "lava": run_lava}


def run_reference(
    backend: str,
    model: Graph,
    inputs: Any,
    record: Layers = (),
    record_state: bool = False,
    as_events: bool = False,
) -> Result:
    program = check_program(model, f"The {backend} back end")

    def fill(samples: Samples, traces: dict[str, Trace]) -> tuple[Tally, None]:
        frames = samples.checked().astype(np.int16)
        batch = samples.count, samples.steps
        # The counts come from every layer's spikes.
        everything = {
            each.name: traces.get(each.name) or Trace.blank(program, each.name, batch, False)
            for each in program.populations
        }
        REFERENCES[backend](program, frames, everything)
        sent = {name: trace.output.reshape(*batch, -1) for name, trace in everything.items()}
        return Tally(_count_from_spikes(program, sent | {program.input.name: frames}), {}), None

    return run_with(fill, backend, program, inputs, record, record_state, as_events)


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
                acs += np.abs(delivered).sum(axis=1) @ projection.weights.fan_out()
        if population.fires:
            own = sent[population.name]
            spikes += (own != 0 if population.graded else np.abs(own)).sum(axis=(1, 2))
        counts[population.name] = Counts(acs, macs, spikes, population.size * steps)
    return counts
