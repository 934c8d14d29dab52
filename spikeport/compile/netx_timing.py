"""netx starts all layers together, so biases act while the first input is still on its way."""

from dataclasses import replace

import numpy as np

from spikeport.graph import Program
from spikeport.neuro_sim.run import run


def with_latency(chain: Program, first_is_driven: bool) -> Program:
    """The chain as netx runs it: each forward projection takes one more step.

    `first_is_driven`: the input sets the first layer's bias, which takes no time.
    """
    immediate = chain.input.name if first_is_driven else None
    projections = tuple(
        each if each.source in (each.target, immediate) else replace(each, delay=each.delay + 1)
        for each in chain.projections
    )
    return replace(chain, projections=projections)


def aligned(chain: Program, first_is_driven: bool) -> Program | None:
    """The chain with each layer starting in the state that netx's first input finds it in.

    That state does not depend on the input. None, if spikes would be under way as well.
    """
    at_rest = tuple(replace(p, initial_current=0, initial_voltage=0) for p in chain.populations)
    chain = replace(chain, populations=at_rest)
    if not any(each.bias.any() for each in at_rest):
        return chain
    silence = np.zeros((1, len(at_rest), *chain.input.shape), np.uint8)
    lagging = with_latency(chain, first_is_driven)
    traces = run(lagging, silence, record="all", record_state=True).traces
    populations = []
    for waited, population in enumerate(at_rest, start=not first_is_driven):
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
