"""A convolution with many channels, as the dense kernel turned on each output pixel.

Spikes are listed pixel by pixel, so one row of a window is one stretch of that list.
"""

from typing import Any

import numpy as np

from spikeport.neuro_sim.engine.layout import RECIPROCAL_BITS, Sent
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
from spikeport.support.vectors import filled, lanes_of, load, load_like, pointer


@inline
def find_pixels(projection: Any, sent: Sent, starts: Any) -> None:
    """Where each source pixel's events begin in the list, and where the last pixel's end."""
    for pixel in range(projection.source_pixels + 1):
        starts[pixel] = 0
    for event in range(sent.events):
        starts[(sent.neurons[event] * projection.per_channels >> RECIPROCAL_BITS) + 1] = event + 1
    reached = np.int32(0)
    for pixel in range(projection.source_pixels + 1):
        reached = starts[pixel] = max(reached, starts[pixel])


@inline
def _gather_spikes(
    route: Route,
    tile: Any,
    like: Any,
    window: Any,
    count: int,
    starts: Any,
    neurons: Any,
    drive: Any,
) -> None:
    """`window` has `count` stretches: two pixels, and what makes a source's number its row's."""
    width, sums, room = lanes_of(like), no_sums(tile, like), most_rows(tile)
    for stretch in range(count):
        first, end = np.int64(starts[window[3 * stretch]]), starts[window[3 * stretch + 1]]
        rows = pointer(tile, window[3 * stretch + 2] * width)
        while first < end:
            taken = min(end - first, room)
            for event in range(first, first + taken):
                sums = with_row(load_like(rows, neurons[event] * width, like), sums)
            first += taken
            room -= taken
            if not room:
                add_sums(drive, sums, route, most_rows(tile))
                sums, room = no_sums(tile, like), most_rows(tile)
    if room < most_rows(tile):
        add_sums(drive, sums, route, most_rows(tile) - room)


@inline
def _gather_tile(
    route: Route, projection: Any, tile: Any, like: Any, sent: Sent, starts: Any, drive: Any
) -> None:
    count, channels, window = projection.stretches, projection.channels, route.sources
    for _ in range(projection.pixels):
        if sent.plain:
            _gather_spikes(route, tile, like, window, count, starts, sent.neurons, drive)
        else:
            total = filled(like, 0)
            for stretch in range(count):
                first, end = starts[window[3 * stretch]], starts[window[3 * stretch + 1]]
                rows = pointer(tile, window[3 * stretch + 2] * lanes_of(like))
                total = with_scaled_rows(total, route, rows, sent, first, end)
            add_scaled(drive, total, route)
        window, drive = pointer(window, 3 * count), pointer(drive, channels)


@inline
def gather(
    route: Route, projection: Any, channel: int, sent: Sent, starts: Any, drive: Any
) -> None:
    """One step, for the tile of output channels that begins at `channel`."""
    tile, drive = pointer(route.weights, channel * route.tile_rows), pointer(drive, channel)
    left = route.width - channel
    if left >= WIDE:
        _gather_tile(route, projection, tile, load(drive, 0, WIDE), sent, starts, drive)
    elif left == MEDIUM:
        _gather_tile(route, projection, tile, load(drive, 0, MEDIUM), sent, starts, drive)
    else:
        _gather_tile(route, projection, tile, load(drive, 0, NARROW), sent, starts, drive)
