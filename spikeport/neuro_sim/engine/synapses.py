"""Deliver one row of events through one projection. Each way returns the synapses it touched."""

from typing import Any

from spikeport.neuro_sim.engine.arithmetic import shift_down, shift_up, widen
from spikeport.neuro_sim.engine.jit import inline
from spikeport.neuro_sim.engine.layout import DENSE, LANES, SPARSE, TILE_WIDTHS, Plan
from spikeport.neuro_sim.engine.vectors import convert, filled, load, pointer, prefetch, store

_NARROW, _MEDIUM, _WIDE = TILE_WIDTHS
_ROWS_IN_16_BITS = 256  # 256 * -128 and 256 * 127 both fit int16
_EVENTS_AHEAD = 4


def _tile_adder(width: int) -> Any:
    @inline
    def add_tile(projection: Any, tile: Any, fan_out: Any, sent: Any, drive: Any) -> int:
        neurons, values, count, plain = sent
        total = load(drive, 0, width)
        synapses = 0
        if plain:
            total = filled(total, projection.weight_offset * count)
            for begin in range(0, count, _ROWS_IN_16_BITS):
                partial = filled(widen(load(tile, 0, width)), 0)
                for event in range(begin, min(begin + _ROWS_IN_16_BITS, count)):
                    partial += widen(load(tile, neurons[event] * width, width))
                    synapses += fan_out[neurons[event]]
                total += convert(partial, drive)
        else:
            total = filled(total, 0)
            for event in range(count):
                weights = convert(load(tile, neurons[event] * width, width), drive)
                total += (weights + projection.weight_offset) * values[event]
        store(drive, 0, load(drive, 0, width) + shift_up(total, projection.shift_up))
        return synapses

    return add_tile


_add_narrow, _add_medium, _add_wide = map(_tile_adder, TILE_WIDTHS)


@inline
def _deliver_dense(plan: Plan, projection: Any, fan_out: Any, sent: Any, drive: Any) -> int:
    """Weights lie tile by tile, and in a tile one row a source. The last tile may be narrower."""
    sources = plan.layers[projection.source].size
    synapses = 0
    for first in range(0, projection.width, _WIDE):
        tile = pointer(plan.weights, projection.weights + first * sources)
        left = projection.width - first
        if left >= _WIDE:
            synapses = _add_wide(projection, tile, fan_out, sent, pointer(drive, first))
        elif left == _MEDIUM:
            synapses = _add_medium(projection, tile, fan_out, sent, pointer(drive, first))
        else:
            synapses = _add_narrow(projection, tile, fan_out, sent, pointer(drive, first))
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
