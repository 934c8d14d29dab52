"""One layer's share of a step: start from rest, call its compiled update, and list what it sent."""

from typing import Any

import numpy as np

from spikeport.neuro_sim.engine.codegen import call_update
from spikeport.neuro_sim.engine.layout import MESSAGES, SPIKES, WORD, Memory, Plan, SpikeLists
from spikeport.neuro_sim.engine.spike_lists import append_set_bits
from spikeport.support.jit import inline
from spikeport.support.vectors import load, pointer, row_of, store


@inline
def start_from_rest(plan: Plan, layer: Any, memory: Memory) -> None:
    """The first rows of a layer's parameters are its initial states."""
    for state in range(layer.states):
        values = pointer(memory.state, layer.state + state * layer.padded_size)
        parameters = pointer(plan.parameters, layer.parameters + state * WORD)
        for first in range(0, layer.size, WORD):
            store(values, first, load(parameters, 0, WORD))
            parameters = pointer(parameters, layer.parameter_stride)


@inline
def update(plan: Plan, index: int, memory: Memory, rows: int, counters: Any) -> int:
    """Consume the ports' sums, and return the number of overflows.

    Who sent something is left in `memory.words`, a bit each.
    """
    layer = plan.layers[np.uint64(index)]
    arrays = (
        pointer(plan.parameters, layer.parameters),
        pointer(memory.state, layer.state),
        pointer(memory.sums, 0),
        pointer(memory.blocks, 0),
        pointer(memory.words, 0),
        counters,
    )
    sizes = layer.first, layer.end, layer.size, layer.pitch, memory.sums.shape[1], rows
    return int(call_update(pointer(memory.updates, index)[0], arrays, sizes))


@inline
def emit(
    plan: Plan,
    index: int,
    events: SpikeLists,
    memory: Memory,
    first_row: int,
    rows: int,
    counters: Any,
) -> None:
    """Turn what `update` left into the layer's events."""
    layer = plan.layers[np.uint64(index)]
    size = layer.size
    place = index * events.starts.shape[1] + first_row
    starts = pointer(events.starts, place)
    neurons = pointer(events.neurons, 0)
    plain = layer.binary != 0
    end = starts[0]
    for row in range(rows):
        words = pointer(memory.words, row)
        first = 0
        while first < size:
            end = append_set_bits(words[0], first, neurons, end)
            words = pointer(words, rows)
            first += WORD
        starts[row + 1] = end
        pointer(events.plain, place)[row] = plain
    if plain:
        counters[SPIKES] += end - starts[0]
        return

    values = pointer(events.values, 0)
    spikes = 0
    for row in range(rows):
        messages = pointer(row_of(memory.blocks, MESSAGES), row * layer.pitch)
        for event in range(starts[row], starts[row + 1]):
            values[event] = messages[neurons[event]]
            spikes += abs(int(values[event]))
    if layer.fires:
        counters[SPIKES] += end - starts[0] if layer.graded else spikes
