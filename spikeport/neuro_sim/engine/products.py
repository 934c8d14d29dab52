"""Deliver a block of steps as dense products, which beat lists for a busy or graded source."""

from typing import Any

import numpy as np

from spikeport.neuro_sim.engine.layout import LANES, Memory, Plan, Sent
from spikeport.neuro_sim.engine.rows import shift_up
from spikeport.support.dot_products import TILE, add_products
from spikeport.support.jit import by_arithmetic, inline
from spikeport.support.vectors import filled, load, load_like, pointer, store, viewed_as

_AT_ONCE = 6  # output positions that share each load of weights

_add = by_arithmetic(
    lambda total, word, weights, group: add_products(total, word, weights, group),
    lambda total, word, weights, group: total + weights * word,
)


@inline
def products_are_faster(projection: Any, events: int, rows: int, plain: bool) -> bool:
    positions = (rows * projection.pixels + _AT_ONCE - 1) // _AT_ONCE * _AT_ONCE
    saved = events * (projection.spike_cycles if plain else projection.value_cycles)
    return bool(saved > positions * projection.position_cycles)


@inline
def _spread_as(image: Any, places: Any, sent: Sent, least: int, most: int) -> bool:
    neurons, values, count, plain = sent
    if plain:
        for event in range(count):
            image[places[neurons[event]]] = 1
        return True
    fits = True
    for event in range(count):
        image[places[neurons[event]]] = values[event]
        fits &= least <= values[event] <= most
    return fits


def _spread_integers(image: Any, places: Any, sent: Sent, group: int) -> bool:
    if group == 4:
        return bool(_spread_as(viewed_as(image, np.uint8), places, sent, 0, 255))
    return bool(_spread_as(viewed_as(image, np.int16), places, sent, -(2**15), 2**15 - 1))


# Write one step's list into its image. Returns whether each value fits its element.
_spread = by_arithmetic(
    _spread_integers,
    lambda image, places, sent, group: _spread_as(image, places, sent, -np.inf, np.inf),
)


@inline
def spread(plan: Plan, projection: Any, memory: Memory, row: int, sent: Sent) -> bool:
    image = pointer(memory.image, row * projection.image_words)
    return bool(_spread(image, pointer(plan.tables, projection.places), sent, projection.group))


@inline
def clear_image(projection: Any, memory: Memory, rows: int) -> None:
    image = pointer(memory.image, 0)
    for first in range(0, rows * projection.image_words, LANES):
        store(image, first, filled(load(image, 0, LANES), 0))


@inline
def _six_positions(
    projection: Any, weights: Any, runs: Any, windows: Any, group: int
) -> tuple[Any, ...]:
    one = two = three = four = five = six = filled(load(weights, 0, TILE), 0)
    for run in range(projection.run_count):
        for at in range(np.int64(runs[run]), runs[run] + projection.run_words):
            row = load(weights, 0, TILE)
            one = _add(one, windows[0][at], row, group)
            two = _add(two, windows[1][at], row, group)
            three = _add(three, windows[2][at], row, group)
            four = _add(four, windows[3][at], row, group)
            five = _add(five, windows[4][at], row, group)
            six = _add(six, windows[5][at], row, group)
            weights = pointer(weights, TILE)
    return one, two, three, four, five, six


@inline
def _window(memory: Memory, positions: Any, number: int, count: int) -> Any:
    return pointer(memory.image, positions[2 * min(number, count - 1)])


@inline
def multiply(plan: Plan, projection: Any, memory: Memory, rows: int, sums: Any) -> None:
    """Add the products of the image's first `rows`.

    A position is one output pixel in one step. Its entry is its window's place, then its sums'.
    """
    positions, runs = (
        pointer(plan.tables, projection.positions),
        pointer(plan.tables, projection.runs),
    )
    count, depth = rows * projection.pixels, projection.run_count * projection.run_words
    for channel in range(0, projection.channels, TILE):
        weights = pointer(plan.product_weights, projection.product_weights + channel * depth)
        for first in range(0, count, _AT_ONCE):
            windows = (
                _window(memory, positions, first, count),
                _window(memory, positions, first + 1, count),
                _window(memory, positions, first + 2, count),
                _window(memory, positions, first + 3, count),
                _window(memory, positions, first + 4, count),
                _window(memory, positions, first + 5, count),
            )
            # Each width gets a loop of its own, with no choice left in it.
            if projection.group == 4:
                totals = _six_positions(projection, weights, runs, windows, 4)
            else:
                totals = _six_positions(projection, weights, runs, windows, 2)
            for number in range(_AT_ONCE):
                if first + number < count:
                    into = pointer(sums, positions[2 * (first + number) + 1] + channel)
                    added = shift_up(totals[number], projection.shift_up)
                    store(into, 0, load_like(into, 0, added) + added)
