"""One layer as a model of its own, whose port carries what the layer's sources send."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, cast

import numpy as np

from spikeport.graph import (
    FloatNeurons,
    GeneralIntegerPopulation,
    GeneralPopulation,
    Graph,
    Input,
    IntegerNeurons,
    IntegerPopulation,
    Network,
    Neurons,
    Population,
    Program,
    Projection,
    Sparse,
    Target,
)
from spikeport.neurons.definition import Neuron
from spikeport.neurons.symbols import State, Value, neuron


class _WidePort(Input):
    """Stands in for other layers, whose messages may be wider than a model's input."""

    largest_integer = 2**24


def isolated(
    population: FloatNeurons | IntegerNeurons,
    incoming: Sequence[Projection],
    sources: Sequence[Input | Neurons],
    target: Target,
) -> Graph:
    """The `sources` lie side by side on the port. The layer's own feedback stays a loop.

    Where there are several, a layer in the place of each repeats its share of the port. So the
    weights stay as they are.
    """
    integer = isinstance(population, IntegerNeurons)
    sizes = [each.size for each in sources]
    graded, signed = any(each.graded for each in sources), any(each.signed for each in sources)
    port = _WidePort(f"{population.name} input", (sum(sizes),), graded, signed=signed)
    layers: list[Neurons] = []
    if len(sources) == 1:
        port, wires = replace(port, name=sources[0].name), []
    else:
        layers = [_repeater(each, integer) for each in sources]
        wires = [
            Projection(port.name, each.name, _share(port, sum(sizes[:place]), each.size))
            for place, each in enumerate(sources)
        ]
    kind: Any = partial(Program, target=target) if integer else Network
    return cast(Graph, kind(port, (*layers, population), (*wires, *incoming), population.name))


def _share(port: Input, first: int, size: int) -> Sparse:
    starts = np.clip(np.arange(port.size + 1) - first, 0, size)
    return Sparse(np.ones(size, np.int16), np.arange(size), starts, size)


def _repeater(source: Input | Neurons, integer: bool) -> Neurons:
    """Spikes stay spikes, which the engine delivers fastest."""
    name, shape = source.name, source.shape
    if isinstance(source, Neurons) and source.binary:
        return (
            IntegerPopulation(name, shape, threshold=0)
            if integer
            else Population(name, shape, threshold=0.5)
        )
    kind = GeneralIntegerPopulation if integer else GeneralPopulation
    return kind(name, shape, _repeating(integer))


@cache
def _repeating(integer: bool) -> Neuron:
    @neuron(sends="values", integer=integer)
    def repeater(n: State, drive: Value) -> Value:
        return drive

    return repeater
