"""Deliver one step's events one by one. Each way returns the non-zero weights that it touched."""

from typing import Any

import numpy as np

from spikeport.neuro_sim.engine.layout import LANES, Sent
from spikeport.neuro_sim.engine.rows import (
    MEDIUM,
    NARROW,
    WIDE,
    Route,
    add_scaled,
    add_sums,
    most_rows,
    no_sums,
    with_row,
    with_scaled_rows,
)
from spikeport.support.jit import inline
from spikeport.support.vectors import (
    convert,
    filled,
    lanes_of,
    load,
    load_like,
    pointer,
    prefetch,
    store,
)

_EVENTS_AHEAD = 2


@inline
def _add_tile(route: Route, tile: Any, like: Any, sent: Sent, drive: Any) -> int:
    """`like` is any vector of the tile's width."""
    neurons, _, count, plain = sent
    if not plain:
        add_scaled(drive, with_scaled_rows(filled(like, 0), route, tile, sent, 0, count), route)
        return 0
    synapses = 0
    while count:
        taken, sums = min(count, most_rows(tile)), no_sums(tile, like)
        for event in range(taken):
            sums = with_row(load_like(tile, neurons[event] * lanes_of(like), like), sums)
            synapses += route.fan_out[neurons[event]]
        add_sums(drive, sums, route, taken)
        count, neurons = count - taken, pointer(neurons, taken)
    return synapses


@inline
def deliver_dense(route: Route, sent: Sent, drive: Any) -> int:
    """Weights lie tile by tile, and in a tile one row a source. The last tile may be narrower."""
    tile = route.weights
    left = route.width
    while left > WIDE:
        _add_tile(route, tile, load(drive, 0, WIDE), sent, drive)
        tile = pointer(tile, WIDE * route.tile_rows)
        drive = pointer(drive, WIDE)
        left -= WIDE
    if left == WIDE:
        return _add_tile(route, tile, load(drive, 0, WIDE), sent, drive)
    if left == MEDIUM:
        return _add_tile(route, tile, load(drive, 0, MEDIUM), sent, drive)
    return _add_tile(route, tile, load(drive, 0, NARROW), sent, drive)


@inline
def deliver_sparse(route: Route, sent: Sent, drive: Any, packed: bool) -> int:
    """`sources` holds each source's first and last-plus-one synapse.

    Loads bound this loop. Where they fit, a target is `packed` with its weight as the low byte.
    """
    neurons, values, count, plain = sent
    spans, targets, weights = route.sources, route.targets, route.weights
    synapses = 0
    for event in range(count):
        later = neurons[min(event + 2 * _EVENTS_AHEAD, count - 1)]
        prefetch(spans, 2 * later)
        prefetch(route.fan_out, later)
        coming = neurons[min(event + _EVENTS_AHEAD, count - 1)]
        for synapse in range(spans[2 * coming], spans[2 * coming + 1] + LANES - 1, LANES):
            prefetch(targets, synapse)
        source = neurons[event]
        gain = (1 if plain else values[event]) * (1 << route.shift_up)
        # A 32-bit counter would be widened again for every load.
        reached = range(np.int64(spans[2 * source]), np.int64(spans[2 * source + 1]))
        if not packed:
            prefetch(weights, spans[2 * coming])
            for synapse in reached:
                drive[targets[synapse]] += (weights[synapse] + route.weight_offset) * gain
        elif gain == 1 and route.weight_offset == 0:
            for synapse in reached:
                both = np.int64(np.uint32(targets[synapse]))
                drive[both >> 8] += np.int8(both)
        else:
            for synapse in reached:
                both = np.int64(np.uint32(targets[synapse]))
                drive[both >> 8] += (np.int8(both) + route.weight_offset) * gain
        synapses += route.fan_out[source]
    return synapses


@inline
def deliver_wires(route: Route, sent: Sent, drive: Any) -> int:
    """Each source has one synapse, packed in `targets` at the source's own number."""
    neurons, values, count, plain = sent
    synapses = 0
    for event in range(count):
        both = np.int64(np.uint32(route.targets[neurons[event]]))
        gain = (1 if plain else values[event]) * (1 << route.shift_up)
        drive[both >> 8] += (np.int8(both) + route.weight_offset) * gain
        synapses += route.fan_out[neurons[event]]
    return synapses


@inline
def deliver_scattered(route: Route, sent: Sent, drive: Any) -> int:
    """Targets lie channel by channel within a pixel, so a source reaches runs of them.

    `sources` holds, per source: its pixel's first and last-plus-one run, its channel, and the first
    output channel of its group. `targets` holds, per run: where it lands, and where its weights
    lie among those of one input channel.
    """
    neurons, values, count, plain = sent
    runs = route.targets
    synapses = 0
    for event in range(count):
        source = pointer(route.sources, 4 * neurons[event])
        kernel = pointer(route.weights, source[2] * route.width)
        group = pointer(drive, source[3])
        gain = (1 if plain else values[event]) * (1 << route.shift_up)
        unscaled = gain == 1 and route.weight_offset == 0
        for run in range(np.int64(source[0]), np.int64(source[1])):
            target = runs[2 * run]
            weights = convert(load(kernel, runs[2 * run + 1], LANES), drive)
            if not unscaled:
                weights = (weights + route.weight_offset) * gain
            store(group, target, load(group, target, LANES) + weights)
        synapses += route.fan_out[neurons[event]]
    return synapses
