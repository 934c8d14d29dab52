"""Between dense frames and lists of the neurons that fired."""

from typing import Any

import numpy as np

from spikeport.neuro_sim.engine.jit import inline, kernel
from spikeport.neuro_sim.engine.layout import WORD, Events
from spikeport.neuro_sim.engine.vectors import (
    bits,
    convert,
    count_ones,
    load,
    lowest_one,
    pointer,
    prefetch,
    store,
)

# For each byte, the positions of its set bits, then filler.
_SET_BITS = np.array(
    [sorted(range(8), key=lambda bit: not byte >> bit & 1) for byte in range(256)], np.uint8
)
_FEW = 4
_READ_AHEAD_BYTES = 2048


@inline
def append_set_bits(word: int, first_neuron: int, neurons: Any, end: int) -> int:
    """List the neurons whose bits are set. It writes up to 8 entries of filler past the new end.

    Both ways do a fixed amount of work, since a branch for each spike would be mispredicted.
    """
    count = count_ones(word)
    if count <= _FEW:
        for slot in range(_FEW):
            neurons[end + slot] = first_neuron + lowest_one(word)
            word &= word - 1
    else:
        cursor = end
        for shift in range(0, WORD, 8):
            byte = word >> shift & 255
            positions = convert(load(pointer(_SET_BITS, 0), byte * 8, 8), np.int32)
            store(neurons, cursor, positions + (first_neuron + shift))
            cursor += count_ones(byte)
    return end + count


@inline
def _scan_frame(frame: Any, size: int, ahead: int, neurons: Any, end: int) -> tuple[int, bool]:
    """Append the frame's non-zero positions, and say whether they all hold exactly one."""
    others = 0
    if size < WORD:
        for neuron in range(size):
            neurons[end] = neuron
            end += frame[neuron] != 0
            others |= (frame[neuron] != 0) & (frame[neuron] != 1)
        return end, others == 0
    for first in range(0, size, WORD):
        # The last load ends with the frame, and drops the lanes that were seen before.
        start = min(first, size - WORD)
        prefetch(frame, start + ahead)
        values = load(frame, start, WORD)
        active = bits(values != 0)
        others |= active ^ bits(values == 1)
        end = append_set_bits(active & (-1 << (first - start)), start, neurons, end)
    return end, others == 0


@kernel
def read_frames(frames: np.ndarray, events: Events, first_row: int, most: int) -> int:
    """Make frames, shaped (rows, inputs), the input port's events.

    With `most` above zero, values must be whole counts up to it. Returns the flat position of the
    first that is not, or -1.
    """
    rows, size = frames.shape
    neurons = pointer(events.neurons, 0)
    ahead = _READ_AHEAD_BYTES // frames.itemsize
    end = events.starts[0, first_row]
    for row in range(rows):
        frame = pointer(frames, row * size)
        begin = end
        end, plain = _scan_frame(frame, size, ahead, neurons, begin)
        events.starts[0, first_row + row + 1] = end
        events.plain[0, first_row + row] = plain
        if plain:
            continue
        for event in range(begin, end):
            value = frame[neurons[event]]
            if most > 0 and not (0 < value <= most and value == np.floor(value)):
                return row * size + neurons[event]
            events.values[event] = value
    return -1


@kernel
def write_frames(
    frames: np.ndarray, events: Events, first_row: int, layer: int, order: np.ndarray
) -> None:
    """Put a layer's events into frames of zeros. `order` maps our neuron numbers to the user's."""
    rows, size = frames.shape
    neurons = pointer(events.neurons, 0)
    values = pointer(events.values, 0)
    users_number = pointer(order, 0)
    for row in range(rows):
        frame = pointer(frames, row * size)
        plain = events.plain[layer, first_row + row]
        begin = events.starts[layer, first_row + row]
        for event in range(begin, events.starts[layer, first_row + row + 1]):
            frame[users_number[neurons[event]]] = 1 if plain else values[event]
