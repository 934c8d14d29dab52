"""Add up rows of weights, one for each spike, with the sums held in registers."""

from typing import Any, NamedTuple

import numpy as np

from spikeport.neuro_sim.engine.layout import TILE_WIDTHS, Sent
from spikeport.support.jit import by_arithmetic, inline
from spikeport.support.vectors import (
    as_pairs,
    convert,
    filled,
    join,
    lanes_of,
    load_like,
    opaque,
    pointer,
    store,
)

NARROW, MEDIUM, WIDE = TILE_WIDTHS
_ROWS_IN_16_BITS = 256  # 256 * -128 and 256 * 127 both fit int16
_ANY_NUMBER = 2**62

shift_up = by_arithmetic(lambda values, by: values << by, lambda values, by: values)
shift_down = by_arithmetic(lambda values, by: values >> by, lambda values, by: values)


class Route(NamedTuple):
    """A projection's record with its offsets made pointers, which stay in registers."""

    weights: Any
    fan_out: Any
    sources: Any
    targets: Any
    tile_rows: int
    width: int
    weight_offset: int
    shift_up: int


# Below, `tile` points to weights, and `like` is any vector of the tile's width.


def _no_byte_sums(tile: Any, like: Any) -> Any:
    pairs = filled(as_pairs(load_like(tile, 0, like)), 0)
    return filled(convert(load_like(tile, 0, like), np.int16), 0), pairs, pairs


def _with_byte_row(row: Any, sums: Any) -> Any:
    """Two weights at a time.

    Each int16 holds a weight of the row's first half plus 128 in its low byte, and one of the
    second half in its high byte. Summing the high bytes and the whole words gives both, in three
    operations where widening each byte takes four. A narrow row is plain bytes, widened in one.
    """
    widened, words, highs = sums
    return widened + convert(row, np.int16), words + as_pairs(row), highs + (as_pairs(row) >> 8)


@inline
def _add_widened(route: Route, sums: Any, count: int, drive: Any) -> None:
    widened, drive = convert(sums, np.int32), opaque(drive)
    if route.weight_offset | route.shift_up:
        scaled = (widened + route.weight_offset * count) << route.shift_up
        store(drive, 0, load_like(drive, 0, sums) + scaled)
    else:
        store(drive, 0, load_like(drive, 0, sums) + widened)


def _add_byte_sums(drive: Any, sums: Any, route: Route, count: int) -> None:
    widened, words, highs = sums
    if lanes_of(widened) == NARROW:
        _add_widened(route, widened, count, drive)
    else:
        _add_widened(route, words - (highs << 8) - 128 * count, count, drive)
        _add_widened(route, highs, count, pointer(drive, lanes_of(highs)))


def _add_float_sums(drive: Any, sums: Any, route: Route, count: int) -> None:
    store(drive, 0, load_like(opaque(drive), 0, sums) + sums)


no_sums = by_arithmetic(_no_byte_sums, lambda tile, like: filled(like, 0))
with_row = by_arithmetic(_with_byte_row, lambda row, sums: sums + row)
add_sums = by_arithmetic(_add_byte_sums, _add_float_sums)  # of `count` rows, to the drive
most_rows = by_arithmetic(lambda tile: _ROWS_IN_16_BITS, lambda tile: _ANY_NUMBER)


def _byte_row(tile: Any, like: Any, source: int) -> Any:
    row = load_like(tile, source * lanes_of(like), like)
    if lanes_of(like) == NARROW:
        return convert(row, np.int32)
    return convert(join((as_pairs(row) & 255) - 128, as_pairs(row) >> 8), np.int32)


_row = by_arithmetic(
    _byte_row, lambda tile, like, source: load_like(tile, source * lanes_of(like), like)
)


@inline
def with_scaled_rows(total: Any, route: Route, tile: Any, sent: Sent, first: int, end: int) -> Any:
    """For events that carry values."""
    for event in range(first, end):
        row = _row(tile, total, sent.neurons[event])
        total += (row + route.weight_offset) * sent.values[event]
    return total


@inline
def add_scaled(drive: Any, total: Any, route: Route) -> None:
    store(drive, 0, load_like(drive, 0, total) + shift_up(total, route.shift_up))
