"""netx starts all layers together, so biases act while the first input is still on its way."""

from dataclasses import replace
from typing import Any

import numpy as np

from spikeport.graph import IntegerNeurons, IntegerPopulation, Program, Projection, linear
from spikeport.neuro_sim.run import run
from spikeport.neurons.definition import initial


def _takes_a_step(chain: Program, projection: Projection) -> bool:
    """Synapses to the next layer do. A wire of graded values is within one of netx's layers."""
    names = list(chain.nodes)
    is_forward = names.index(projection.source) < names.index(projection.target)
    source = chain.node(projection.source)
    is_wire = linear.channel_gain(projection.weights, (1, source.size)) is not None
    return is_forward and not (source.graded and is_wire)


def with_latency(chain: Program) -> Program:
    """The chain as netx runs it: each forward projection takes one more step."""
    projections = tuple(
        replace(each, delay=each.delay + 1) if _takes_a_step(chain, each) else each
        for each in chain.projections
    )
    return replace(chain, projections=projections)


def aligned(chain: Program) -> Program | None:
    """The chain with each layer starting in the state that netx's first input finds it in.

    That state does not depend on the input. None, if spikes would be under way as well.
    """
    at_rest = tuple(map(_at_rest, chain.populations))
    chain = replace(chain, populations=at_rest)
    if all(isinstance(each, IntegerPopulation) and not each.bias.any() for each in at_rest):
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
            first = {initial(name): each[0, waited - 1] for name, each in trace.states.items()}
            population = _starting_at(population, first)
        populations.append(population)
    return replace(chain, populations=tuple(populations))


def _at_rest(population: IntegerNeurons) -> IntegerNeurons:
    """Only a LIF layer may have been aligned before."""
    if isinstance(population, IntegerPopulation):
        return replace(population, initial_current=0, initial_voltage=0)
    return population


def _starting_at(population: IntegerNeurons, first: dict[str, Any]) -> IntegerNeurons:
    if isinstance(population, IntegerPopulation):
        return replace(population, **first)
    return replace(population, parameters={**population.parameters, **first})
