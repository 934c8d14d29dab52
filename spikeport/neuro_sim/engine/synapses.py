"""Deliver events through one projection. Each way returns the non-zero weights that it touched."""

from typing import Any, NamedTuple

import numpy as np

from spikeport.neuro_sim.engine.layout import (
    CONVOLUTION,
    DENSE,
    LANES,
    PACKED,
    TILE_WIDTHS,
    Memory,
    Plan,
    SpikeLists,
)
from spikeport.neuro_sim.engine.spike_lists import read_frame
from spikeport.support.jit import by_arithmetic, inline
from spikeport.support.vectors import (
    as_pairs,
    convert,
    filled,
    join,
    lanes_of,
    load,
    load_like,
    opaque,
    pointer,
    prefetch,
    row_of,
    store,
)

_NARROW, _MEDIUM, _WIDE = TILE_WIDTHS
_ROWS_IN_16_BITS = 256  # 256 * -128 and 256 * 127 both fit int16
_EVENTS_AHEAD = 2

shift_up = by_arithmetic(lambda values, by: values << by, lambda values, by: values)
shift_down = by_arithmetic(lambda values, by: values >> by, lambda values, by: values)


class _Route(NamedTuple):
    """A projection's record with its offsets made pointers, which stay in registers."""

    weights: Any
    fan_out: Any
    sources: Any
    targets: Any
    source_count: int
    width: int
    weight_offset: int
    shift_up: int


@inline
def _add_sums(route: _Route, sums: Any, count: int, drive: Any) -> None:
    widened, drive = convert(sums, np.int32), opaque(drive)
    if route.weight_offset | route.shift_up:
        scaled = (widened + route.weight_offset * count) << route.shift_up
        store(drive, 0, load_like(drive, 0, sums) + scaled)
    else:
        store(drive, 0, load_like(drive, 0, sums) + widened)


def _add_byte_rows(
    tile: Any, like: Any, route: _Route, neurons: Any, count: int, drive: Any
) -> int:
    """Add up to 256 rows, two weights at a time.

    Each int16 holds a weight of the row's first half plus 128 in its low byte, and one of the
    second half in its high byte. Summing the high bytes and the whole words gives both, in three
    operations where widening each byte takes four. A narrow row is plain bytes, widened in one.
    """
    width = lanes_of(like)
    words = highs = filled(as_pairs(load_like(tile, 0, like)), 0)
    widened = filled(convert(load_like(tile, 0, like), np.int16), 0)
    synapses = np.int32(0)
    for event in range(count):
        row = load_like(tile, neurons[event] * width, like)
        widened += convert(row, np.int16)
        words += as_pairs(row)
        highs += as_pairs(row) >> 8
        synapses = np.int32(synapses + route.fan_out[neurons[event]])
    if width == _NARROW:
        _add_sums(route, widened, count, drive)
    else:
        _add_sums(route, words - (highs << 8) - 128 * count, count, drive)
        _add_sums(route, highs, count, pointer(drive, width // 2))
    return int(synapses)


def _add_float_rows(
    tile: Any, like: Any, route: _Route, neurons: Any, count: int, drive: Any
) -> int:
    total = filled(like, 0)
    synapses = 0
    for event in range(count):
        total += load_like(tile, neurons[event] * lanes_of(like), like)
        synapses += route.fan_out[neurons[event]]
    store(drive, 0, load_like(opaque(drive), 0, like) + total)
    return synapses


def _byte_row(tile: Any, like: Any, source: int) -> Any:
    row = load_like(tile, source * lanes_of(like), like)
    if lanes_of(like) == _NARROW:
        return convert(row, np.int32)
    return convert(join((as_pairs(row) & 255) - 128, as_pairs(row) >> 8), np.int32)


_add_rows = by_arithmetic(_add_byte_rows, _add_float_rows)
_row = by_arithmetic(
    _byte_row, lambda tile, like, source: load_like(tile, source * lanes_of(like), like)
)


@inline
def _add_tile(route: _Route, tile: Any, like: Any, sent: Any, drive: Any) -> int:
    """`like` is any vector of the tile's width."""
    neurons, values, count, plain = sent
    if not plain:
        total = filled(like, 0)
        for event in range(count):
            total += (_row(tile, like, neurons[event]) + route.weight_offset) * values[event]
        store(drive, 0, load_like(drive, 0, like) + shift_up(total, route.shift_up))
        return 0
    synapses = 0
    while True:
        synapses += _add_rows(tile, like, route, neurons, min(count, _ROWS_IN_16_BITS), drive)
        if count <= _ROWS_IN_16_BITS:
            return synapses
        count -= _ROWS_IN_16_BITS
        neurons = pointer(neurons, _ROWS_IN_16_BITS)


@inline
def _deliver_dense(route: _Route, sent: Any, drive: Any) -> int:
    """Weights lie tile by tile, and in a tile one row a source. The last tile may be narrower."""
    tile = route.weights
    left = route.width
    while left > _WIDE:
        _add_tile(route, tile, load(drive, 0, _WIDE), sent, drive)
        tile = pointer(tile, _WIDE * route.source_count)
        drive = pointer(drive, _WIDE)
        left -= _WIDE
    if left == _WIDE:
        return _add_tile(route, tile, load(drive, 0, _WIDE), sent, drive)
    if left == _MEDIUM:
        return _add_tile(route, tile, load(drive, 0, _MEDIUM), sent, drive)
    return _add_tile(route, tile, load(drive, 0, _NARROW), sent, drive)


@inline
def _deliver_sparse(route: _Route, sent: Any, drive: Any, packed: bool) -> int:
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
def _deliver_convolution(route: _Route, sent: Any, drive: Any) -> int:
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


@inline
def deliver(
    plan: Plan,
    projection: Any,
    layer: Any,
    events: SpikeLists,
    memory: Memory,
    unread: np.ndarray,
    first_row: int,
    rows: int,
    step: int,
) -> int:
    """Add what arrives in `rows` rows to its port's sums, and return the number of operations.

    Any `unread` input frames are read on the way, where the arithmetic hides the wait for memory.
    """
    route = _Route(
        pointer(plan.weights, projection.weights),
        pointer(plan.tables, projection.fan_out),
        pointer(plan.tables, projection.sources),
        pointer(plan.tables, projection.targets),
        plan.layers[np.uint64(projection.source)].size,
        projection.width,
        projection.weight_offset,
        projection.shift_up,
    )
    kind, pitch = projection.kind, layer.pitch
    place = projection.source * events.starts.shape[1] + first_row - projection.delay
    starts = pointer(events.starts, place)
    plains = pointer(events.plain, place)
    silent_rows = projection.delay - step  # their spikes would come from before the sample
    sums = row_of(memory.sums, projection.sums)
    operations = 0
    for row in range(-1 if len(unread) else 0, rows):
        if row + 1 < len(unread):
            read_frame(unread, row + 1, events, first_row + row + 1, 0, 0)
        if row < max(silent_rows, 0):
            continue
        count = starts[row + 1] - starts[row]
        neurons = pointer(events.neurons, starts[row])
        values = pointer(events.values, starts[row])
        sent = neurons, values, count, plains[row] != 0
        into = pointer(sums, row * pitch + projection.first_target)
        if kind == DENSE:
            touched = _deliver_dense(route, sent, into) if count else 0
        elif kind == CONVOLUTION:
            touched = _deliver_convolution(route, sent, into)
        else:
            touched = _deliver_sparse(route, sent, into, kind == PACKED)
        if sent[3]:
            operations += touched
        else:
            for event in range(count):
                spikes = 1 if projection.graded else abs(int(values[event]))
                operations += route.fan_out[neurons[event]] * spikes

    if projection.shift_down:
        drive = row_of(memory.sums, projection.port_sums)
        for first in range(0, rows * pitch, LANES):
            total = load(sums, first, LANES)
            store(
                drive, first, load(drive, first, LANES) + shift_down(total, projection.shift_down)
            )
            store(sums, first, filled(total, 0))
    return operations
