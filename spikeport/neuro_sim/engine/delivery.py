"""Bring a block of steps through one projection, by whichever kernel suits it."""

from typing import Any

import numpy as np

from spikeport.neuro_sim.engine.gathering import find_pixels, gather
from spikeport.neuro_sim.engine.layout import (
    DENSE,
    GATHERED,
    LANES,
    PACKED,
    SCATTERED,
    WIRES,
    Memory,
    Plan,
    Sent,
    SpikeLists,
)
from spikeport.neuro_sim.engine.products import clear_image, multiply, products_are_faster, spread
from spikeport.neuro_sim.engine.rows import WIDE, Route, shift_down
from spikeport.neuro_sim.engine.spike_lists import read_frame
from spikeport.neuro_sim.engine.synapses import (
    deliver_dense,
    deliver_scattered,
    deliver_sparse,
    deliver_wires,
)
from spikeport.support.jit import inline, subroutine
from spikeport.support.vectors import filled, load, pointer, row_of, store


@inline
def _route(plan: Plan, projection: Any) -> Route:
    return Route(
        pointer(plan.weights, projection.weights),
        pointer(plan.tables, projection.fan_out),
        pointer(plan.tables, projection.sources),
        pointer(plan.tables, projection.targets),
        projection.tile_rows,
        projection.width,
        projection.weight_offset,
        projection.shift_up,
    )


@inline
def _sent(events: SpikeLists, place: int) -> Sent:
    starts = pointer(events.starts, place)
    neurons, values = pointer(events.neurons, starts[0]), pointer(events.values, starts[0])
    return Sent(neurons, values, starts[1] - starts[0], pointer(events.plain, place)[0] != 0)


@inline
def _operations(route: Route, sent: Sent, graded: bool) -> int:
    """One for each non-zero weight that a spike, or a graded value, goes through."""
    total = 0
    if sent.plain or graded:
        for event in range(sent.events):
            total += route.fan_out[sent.neurons[event]]
    else:
        for event in range(sent.events):
            total += route.fan_out[sent.neurons[event]] * abs(int(sent.values[event]))
    return total


@subroutine
def _as_a_block(
    plan: Plan, number: int, events: SpikeLists, memory: Memory, place: int, rows: int, sums: Any
) -> int:
    """By products or by gathering. Returns the operations, or -1 if neither was of use."""
    projection = plan.projections[np.uint64(number)]
    route, operations, count, plain = _route(plan, projection), 0, 0, True
    for row in range(rows):
        sent = _sent(events, place + row)
        operations += _operations(route, sent, projection.graded)
        count += sent.events
        plain &= sent.plain
    if products_are_faster(projection, count, rows, plain):
        fits = True
        for row in range(rows):
            fits &= spread(plan, projection, memory, row, _sent(events, place + row))
        if fits:
            multiply(plan, projection, memory, rows, sums)
        clear_image(projection, memory, rows)
        if fits:
            return operations
    if projection.kind != GATHERED:
        return -1
    for row in range(rows):
        find_pixels(projection, _sent(events, place + row), row_of(memory.pixel_starts, row))
    # A tile's weights stay in the cache for all rows.
    for channel in range(0, projection.width, WIDE):
        for row in range(rows):
            sent, starts = _sent(events, place + row), row_of(memory.pixel_starts, row)
            if sent.events:
                into = pointer(sums, row * projection.pitch + projection.first_target)
                gather(route, projection, channel, sent, starts, into)
    return operations


@inline
def _add_rows(
    plan: Plan,
    number: int,
    events: SpikeLists,
    memory: Memory,
    unread: np.ndarray,
    first_row: int,
    rows: range,
    sums: Any,
) -> int:
    """Any `unread` input frames are read on the way, where arithmetic hides the wait for memory."""
    projection = plan.projections[np.uint64(number)]
    route, kind, pitch = _route(plan, projection), projection.kind, projection.pitch
    place = projection.source * events.starts.shape[1] + first_row - projection.delay
    read = 0
    while read < min(len(unread), rows.start + 1):
        read_frame(unread, read, events, first_row + read, 0, 0)
        read += 1
    count = rows.stop - rows.start
    if count <= 0:
        return 0
    sample = _sent(events, place + rows.start)
    if kind == GATHERED or products_are_faster(
        projection, sample.events * count, count, sample.plain
    ):
        while read < len(unread):
            read_frame(unread, read, events, first_row + read, 0, 0)
            read += 1
        into = pointer(sums, rows.start * pitch)
        operations = _as_a_block(plan, number, events, memory, place + rows.start, count, into)
        if operations >= 0:
            return int(operations)

    operations = 0
    for row in rows:
        if read < len(unread):
            read_frame(unread, read, events, first_row + read, 0, 0)
            read += 1
        sent, into = (
            _sent(events, place + row),
            pointer(sums, row * pitch + projection.first_target),
        )
        if kind == DENSE:
            touched = deliver_dense(route, sent, into) if sent.events else 0
        elif kind == SCATTERED:
            touched = deliver_scattered(route, sent, into)
        elif kind == WIRES:
            touched = deliver_wires(route, sent, into)
        else:
            touched = deliver_sparse(route, sent, into, kind == PACKED)
        is_counted = sent.plain or (projection.graded and kind != DENSE)
        operations += touched if is_counted else _operations(route, sent, projection.graded)
    return operations


@inline
def deliver(
    plan: Plan,
    number: int,
    events: SpikeLists,
    memory: Memory,
    unread: np.ndarray,
    first_row: int,
    rows: int,
    step: int,
    held: bool,
) -> int:
    """Add what arrives in `rows` rows to its port's sums, and return the number of operations.

    A `held` frame is listed only at its first step. Its sums are formed then, and kept.
    """
    projection = plan.projections[np.uint64(number)]
    pitch, sums = projection.pitch, row_of(memory.sums, projection.sums)
    begin = max(projection.delay - step, 0)  # before that, spikes would come from another sample
    end, into, kept = rows, sums, pointer(memory.held, projection.held)
    if held := held and projection.source == 0:
        is_new = step <= projection.delay < step + rows
        end, into = begin + is_new, pointer(kept, -begin * pitch)
        for first in range(0, pitch if is_new else 0, LANES):
            store(kept, first, filled(load(kept, 0, LANES), 0))
    operations = _add_rows(plan, number, events, memory, unread, first_row, range(begin, end), into)
    if held:
        if end > begin:
            pointer(memory.held_operations, number)[0] = operations
        operations = pointer(memory.held_operations, number)[0] * max(rows - begin, 0)
        for row in range(begin, rows):
            for first in range(0, pitch, LANES):
                place = row * pitch + first
                store(sums, place, load(sums, place, LANES) + load(kept, first, LANES))

    if projection.shift_down:
        drive = row_of(memory.sums, projection.port_sums)
        for first in range(0, rows * pitch, LANES):
            total = load(sums, first, LANES)
            floored = shift_down(total, projection.shift_down)
            store(drive, first, load(drive, first, LANES) + floored)
            store(sums, first, filled(total, 0))
    return int(operations)
