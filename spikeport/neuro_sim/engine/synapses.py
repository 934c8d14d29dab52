"""Deliver one row of events through one projection. Each way returns the synapses it touched."""

from typing import Any

import numpy as np

from spikeport.neuro_sim.engine.arithmetic import shift_down, shift_up
from spikeport.neuro_sim.engine.jit import by_arithmetic, inline
from spikeport.neuro_sim.engine.layout import DENSE, LANES, SPARSE, TILE_WIDTHS, Plan
from spikeport.neuro_sim.engine.vectors import as_pairs, convert, filled, join, lanes_of, load, load_like, pointer, prefetch, store

_NARROW, _MEDIUM, _WIDE = TILE_WIDTHS
_ROWS_IN_16_BITS = 256  # 256 * -128 and 256 * 127 both fit int16
_EVENTS_AHEAD = 4


def _sum_byte_rows(
    tile: Any, like: Any, fan_out: Any, neurons: Any, count: int
) -> tuple[Any, int]:
    """Sum up to 256 rows, two weights at a time.

    Each int16 holds a weight of the row's first half plus 128 in its low byte, and one of the
    second half in its high byte. Summing the high bytes and the whole words gives both, in three
    operations where widening each byte would take four.
    """
    width = lanes_of(like)
    words = highs = filled(as_pairs(load_like(tile, 0, like)), 0)
    synapses = 0
    event = 0
    while event < count:
        pairs = as_pairs(load_like(tile, neurons[event] * width, like))
        words += pairs
        highs += pairs >> 8
        synapses += fan_out[neurons[event]]
        event += 1
    lows = words - (highs << 8) - 128 * count
    return convert(join(lows, highs), np.int32), synapses


def _sum_float_rows(
    tile: Any, like: Any, fan_out: Any, neurons: Any, count: int
) -> tuple[Any, int]:
    total = filled(like, 0)
    synapses = 0
    for event in range(count):
        total += load_like(tile, neurons[event] * lanes_of(like), like)
        synapses += fan_out[neurons[event]]
    return total, synapses


def _byte_row(tile: Any, like: Any, source: int) -> Any:
    pairs = as_pairs(load_like(tile, source * lanes_of(like), like))
    return convert(join((pairs & 255) - 128, pairs >> 8), np.int32)


_sum_rows = by_arithmetic(_sum_byte_rows, _sum_float_rows)
_row = by_arithmetic(_byte_row, lambda tile, like, source: load_like(tile, source * lanes_of(like), like))


@inline
def _add_tile(projection: Any, tile: Any, like: Any, fan_out: Any, sent: Any, drive: Any) -> int:
    """`like` is any vector of the tile's width."""
    neurons, values, count, plain = sent
    synapses = 0
    if plain:
        begin = 0
        while begin < count:
            rows = min(count - begin, _ROWS_IN_16_BITS)
            total, touched = _sum_rows(tile, like, fan_out, pointer(neurons, begin), rows)
            if projection.weight_offset or projection.shift_up:
                total = shift_up(total + projection.weight_offset * rows, projection.shift_up)
            store(drive, 0, load_like(drive, 0, like) + total)
            synapses += touched
            begin += rows
    else:
        total = filled(like, 0)
        for event in range(count):
            total += (_row(tile, like, neurons[event]) + projection.weight_offset) * values[event]
        store(drive, 0, load_like(drive, 0, like) + shift_up(total, projection.shift_up))
    return synapses




@inline
def _deliver_dense(plan: Plan, projection: Any, fan_out: Any, sent: Any, drive: Any) -> int:
    """Weights lie tile by tile, and in a tile one row a source. The last tile may be narrower."""
    synapses = 0
    first = 0
    while first < projection.width:
        tile = pointer(plan.weights, projection.weights + first * projection.sources)
        into = pointer(drive, first)
        left = projection.width - first
        if left >= _WIDE:
            synapses = _add_tile(projection, tile, load(into, 0, _WIDE), fan_out, sent, into)
        elif left == _MEDIUM:
            synapses = _add_tile(projection, tile, load(into, 0, _MEDIUM), fan_out, sent, into)
        else:
            synapses = _add_tile(projection, tile, load(into, 0, _NARROW), fan_out, sent, into)
        first += _WIDE
    return synapses


@inline
def _deliver_sparse(plan: Plan, projection: Any, fan_out: Any, sent: Any, drive: Any) -> int:
    """`sources` holds each source's first and last-plus-one synapse."""
    neurons, values, count, plain = sent
    spans = pointer(plan.tables, projection.sources)
    targets = pointer(plan.tables, projection.targets)
    weights = pointer(plan.weights, projection.weights)
    offset = projection.weight_offset
    synapses = 0
    for event in range(count):
        coming = neurons[min(event + _EVENTS_AHEAD, count - 1)]
        for synapse in range(spans[2 * coming], spans[2 * coming + 1], LANES):
            prefetch(targets, synapse)
            prefetch(weights, synapse)
        source = neurons[event]
        gain = (1 if plain else values[event]) * (1 << projection.shift_up)
        for synapse in range(spans[2 * source], spans[2 * source + 1]):
            drive[targets[synapse]] += (weights[synapse] + offset) * gain
        synapses += fan_out[source]
    return synapses


@inline
def _deliver_convolution(plan: Plan, projection: Any, fan_out: Any, sent: Any, drive: Any) -> int:
    """Targets lie channel by channel within a pixel, so a source reaches runs of them.

    `sources` holds, per source: its pixel's first and last-plus-one run, its channel, and the first
    output channel of its group. `targets` holds, per run: where it lands, and where its weights
    lie among those of one input channel.
    """
    neurons, values, count, plain = sent
    runs = pointer(plan.tables, projection.targets)
    offset = projection.weight_offset
    synapses = 0
    for event in range(count):
        source = pointer(plan.tables, projection.sources + 4 * neurons[event])
        kernel = pointer(plan.weights, projection.weights + source[2] * projection.width)
        group = pointer(drive, source[3])
        gain = (1 if plain else values[event]) * (1 << projection.shift_up)
        for run in range(source[0], source[1]):
            target = runs[2 * run]
            weights = convert(load(kernel, runs[2 * run + 1], LANES), drive) + offset
            store(group, target, load(group, target, LANES) + weights * gain)
        synapses += fan_out[neurons[event]]
    return synapses


@inline
def deliver(plan: Plan, projection: Any, sent: Any, drive: Any, scratch: Any, size: int) -> int:
    """Add `sent` (neurons, values, how many, whether plain) to `drive`. Returns the operations."""
    # A negative exponent floors this projection's own sum, so that must be formed apart.
    into = scratch if projection.shift_down else drive
    fan_out = pointer(plan.tables, projection.fan_out)
    if projection.kind == DENSE:
        operations = _deliver_dense(plan, projection, fan_out, sent, into)
    elif projection.kind == SPARSE:
        operations = _deliver_sparse(plan, projection, fan_out, sent, into)
    else:
        operations = _deliver_convolution(plan, projection, fan_out, sent, into)

    if projection.shift_down:
        for first in range(0, size, LANES):
            total = load(scratch, first, LANES)
            store(
                drive, first, load(drive, first, LANES) + shift_down(total, projection.shift_down)
            )
            store(scratch, first, filled(total, 0))

    neurons, values, count, plain = sent
    if not plain:
        graded = plan.layers[projection.source].graded
        operations = 0
        for event in range(count):
            operations += fan_out[neurons[event]] * (1 if graded else int(values[event]))
    return operations
