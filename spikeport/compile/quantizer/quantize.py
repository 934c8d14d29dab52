"""Quantize each layer in turn."""

from dataclasses import replace

import numpy as np

from spikeport.compile.quantizer.grids import align, grid_for
from spikeport.compile.quantizer.layer import Rounded, Sender, assemble, assumed_sender, bound_peaks
from spikeport.compile.quantizer.registers import shift_voltage
from spikeport.compile.retime import retime
from spikeport.graph import Network, Program


def quantize_network(network: Network, weight_bits: int) -> Program:
    retime(network)
    port = network.input
    senders = {each.name: assumed_sender(each) for each in network.populations}
    senders[port.name] = Sender(port.scale, 255 if port.graded else 1, port.graded)
    read = {projection.source for projection in network.projections}
    layers = []
    for population in map(shift_voltage, network.populations):
        incoming = network.incoming(population.name)
        values = [each.weights.values / senders[each.source].scale for each in incoming]
        grids = align(
            [grid_for(each, weight_bits) for each in values], [np.count_nonzero(v) for v in values]
        )
        parts = [
            Rounded(
                replace(each, weights=replace(each.weights, values=grid.nearest(weights))), grid
            )
            for each, weights, grid in zip(incoming, values, grids, strict=True)
        ]
        layer = assemble(
            population, parts, bound_peaks(population, parts, senders), population.name in read
        )
        senders[population.name] = layer.sender
        layers.append(layer)
    return Program(
        port,
        tuple(layer.population for layer in layers),
        tuple(projection for layer in layers for projection in layer.projections),
        network.output,
        network.dt,
        network.notes,
        network.metadata,
    )
