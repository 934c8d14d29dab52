"""Lists of the neurons that fired: made from bits or dense frames, and kept for delays."""

from typing import Any

import numpy as np

from spikeport.neuro_sim.engine.layout import (
    HISTORY_ROWS,
    LANES,
    USED_ROWS,
    WORD,
    Frames,
    SpikeLists,
)
from spikeport.support.jit import by_arithmetic, inline
from spikeport.support.vectors import (
    anywhere,
    bits,
    convert,
    count_ones,
    has_feature,
    head,
    item_size,
    load,
    lowest_one,
    opaque,
    pointer,
    prefetch,
    set_positions,
    store,
)

# For each place of a byte in a word, and each byte: the positions of its set bits, then filler.
_SET_BITS = np.add.outer(
    range(0, WORD, 8),
    [sorted(range(8), key=lambda bit: not byte >> bit & 1) for byte in range(256)],
).astype(np.uint8)
_FEW = 4
_READ_AHEAD_BYTES = 4096


def _append_by_table(word: int, first_neuron: int, neurons: Any, end: int) -> int:
    count = count_ones(word)
    if count <= _FEW:
        for slot in range(_FEW):
            neurons[end + slot] = first_neuron + lowest_one(word)
            word &= word - 1
    else:
        cursor, table = end, opaque(pointer(_SET_BITS, 0))
        for shift in range(0, WORD, 8):
            byte = word >> shift & 255
            positions = convert(load(table, (shift * 32 + byte) * 8, 8), np.int32)
            store(neurons, cursor, positions + first_neuron)
            cursor += count_ones(byte)
    return end + count


def _append_by_compressing(word: int, first_neuron: int, neurons: Any, end: int) -> int:
    count = count_ones(word)
    positions = set_positions(word)
    store(neurons, end, convert(head(positions, LANES), np.int32) + first_neuron)
    if count > LANES:
        store(neurons, end, convert(positions, np.int32) + first_neuron)
    return end + count


# List the neurons whose bits are set, and return the new end. Up to WORD entries of filler are
# written past it: a fixed amount of work beats a mispredicted branch for each spike.
append_set_bits = inline(_append_by_compressing if has_feature("avx512vbmi2") else _append_by_table)

# Non-zero where a value is neither zero nor one.
_not_binary = by_arithmetic(
    lambda values: values ^ (values & 1),
    lambda values: convert(values * (values - 1) != 0, np.uint8),
)


@inline
def _scan(frame: Any, size: int, ahead: int, neurons: Any, end: int) -> tuple[int, bool]:
    """Append the frame's non-zero positions, and say whether they all hold exactly one."""
    if size < WORD:
        plain = True
        for neuron in range(size):
            neurons[end] = neuron
            end += frame[neuron] != 0
            plain &= (frame[neuron] == 0) | (frame[neuron] == 1)
        return end, plain
    # The last load ends with the frame, and drops the lanes that the others have seen.
    last = load(frame, size - WORD, WORD)
    others = _not_binary(last)
    first = 0
    while first < size - WORD:
        for line in range(0, WORD, max(ahead * WORD // _READ_AHEAD_BYTES, 1)):
            prefetch(frame, first + line + ahead)
        values = load(frame, first, WORD)
        others |= _not_binary(values)
        end = append_set_bits(bits(values != 0), first, neurons, end)
        first += WORD
    prefetch(frame, first + ahead)
    unseen = bits(last != 0) & (-1 << (first + WORD - size))
    return append_set_bits(unseen, size - WORD, neurons, end), not anywhere(others)


@inline
def read_frame(
    frames: np.ndarray, index: int, events: SpikeLists, row: int, least: int, most: int
) -> int:
    """Make one of `frames`, shaped (rows, inputs), the input port's events.

    With `most` above zero, values must be whole counts from `least` to it.
    Returns whether they are.
    """
    size = frames.shape[1]
    frame = pointer(frames, index * size)
    neurons = pointer(events.neurons, 0)
    starts = pointer(events.starts, row)
    starts[1], plain = _scan(frame, size, _READ_AHEAD_BYTES // item_size(frame), neurons, starts[0])
    pointer(events.plain, row)[0] = plain
    if not plain:
        values = pointer(events.values, 0)
        for event in range(starts[0], starts[1]):
            value = frame[neurons[event]]
            if most > 0 and not (least <= value <= most and value == np.floor(value)):
                return False
            values[event] = value
    return True


@inline
def list_nothing(events: SpikeLists, row: int) -> None:
    starts = pointer(events.starts, row)
    starts[1] = starts[0]


@inline
def copy_events(frames: Frames, index: int, cursor: int, events: SpikeLists, row: int) -> int:
    """Make one row of a list of events the input port's. It begins at `cursor`; returns its end."""
    first_place, end_place = frames.bounds[index], frames.bounds[index + 1]
    starts = pointer(events.starts, row)
    places, counts = pointer(frames.places, cursor), pointer(frames.counts, cursor)
    neurons, values = pointer(events.neurons, starts[0]), pointer(events.values, starts[0])
    count = spikes = 0
    while count < len(frames.places) - cursor and places[count] < end_place:
        neurons[count] = places[count] - first_place
        values[count] = counts[count]
        spikes += counts[count]
        count += 1
    starts[1] = starts[0] + count
    pointer(events.plain, row)[0] = spikes == count
    return cursor + count


@inline
def make_room(events: SpikeLists, rows: int) -> int:
    """The first of `rows` free rows. If need be, those that delays reach move to the front."""
    starts, plain, neurons, values, _ = events
    used = events.rows[USED_ROWS]
    if used + rows < starts.shape[1]:
        return used
    kept = min(events.rows[HISTORY_ROWS], used)
    for layer in range(len(starts)):
        moved_by = starts[layer, used - kept] - starts[layer, 0]
        for event in range(starts[layer, used - kept], starts[layer, used]):
            neurons[event - moved_by] = neurons[event]
            values[event - moved_by] = values[event]
        for row in range(kept):
            starts[layer, row + 1] = starts[layer, used - kept + row + 1] - moved_by
            plain[layer, row] = plain[layer, used - kept + row]
    return kept
