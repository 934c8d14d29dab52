"""netx starts all layers together, so biases act while the first input is still on its way."""

from dataclasses import replace

import numpy as np

from spikeport.graph import IntegerPopulation, Program, Projection
from spikeport.neuro_sim.run import run


def _takes_a_step(chain: Program, projection: Projection) -> bool:
    """Spikes to the next layer do. Graded values stand for a layer's own bias or current."""
    names = list(chain.nodes)
    is_forward = names.index(projection.source) < names.index(projection.target)
    return is_forward and not chain.node(projection.source).graded


def with_latency(chain: Program) -> Program:
    """The chain as netx runs it: each forward projection of spikes takes one more step."""
    projections = tuple(
        replace(each, delay=each.delay + 1) if _takes_a_step(chain, each) else each
        for each in chain.projections
    )
    return replace(chain, projections=projections)


def aligned(chain: Program) -> Program | None:
    """The chain with each layer starting in the state that netx's first input finds it in.

    That state does not depend on the input. None, if spikes would be under way as well.
    """
    layers = chain.populations_of(IntegerPopulation, "netx")
    at_rest = tuple(replace(each, initial_current=0, initial_voltage=0) for each in layers)
    chain = replace(chain, populations=at_rest)
    if not any(each.bias.any() for each in at_rest):
        return chain
    silence = np.zeros((1, len(at_rest), *chain.input.shape), np.uint8)
    lagging = replace(with_latency(chain), input=replace(chain.input, steps=None, held=False))
    traces = run(lagging, silence, record="all", record_state=True).traces
    populations = []
    waited = 0
    for population in at_rest:
        waited += any(_takes_a_step(chain, each) for each in chain.incoming(population.name))
        trace = traces[population.name]
        longest = max(
            (p.delay for p in chain.projections if p.source == population.name), default=0
        )
        if trace.output[0, max(waited - longest, 0) : waited].any():
            return None
        if waited:
            assert trace.current is not None and trace.voltage is not None
            current, voltage = trace.current[0, waited - 1], trace.voltage[0, waited - 1]
            population = replace(population, initial_current=current, initial_voltage=voltage)
        populations.append(population)
    return replace(chain, populations=tuple(populations))
