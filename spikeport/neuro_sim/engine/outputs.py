"""Write what was asked for into the caller's arrays, in the user's order of neurons."""

from typing import Any

import numpy as np

from spikeport.neuro_sim.engine.layout import FIRST_STATE, Memory, Plan, SpikeLists
from spikeport.support.jit import inline
from spikeport.support.vectors import at_address, pointer, row_of

_FEW = 4


@inline
def _write_spikes(frames: Any, size: int, order: Any, starts: Any, neurons: Any, rows: int) -> None:
    for row in range(rows):
        frame = pointer(frames, row * size)
        begin, end = starts[row], starts[row + 1]
        # An output layer has a few spikes a step. Writing a fixed number saves a misprediction.
        for event in range(begin, begin + _FEW):
            real = event < end
            frame[order[neurons[event] * real]] |= real
        for event in range(begin + _FEW, end):
            frame[order[neurons[event]]] = 1


@inline
def _write_values(
    frames: Any, size: int, order: Any, starts: Any, events: SpikeLists, rows: int
) -> None:
    neurons, values = pointer(events.neurons, 0), pointer(events.values, 0)
    for row in range(rows):
        for event in range(starts[row], starts[row + 1]):
            frames[row * size + order[neurons[event]]] = values[event]


@inline
def write_outputs(
    plan: Plan,
    index: int,
    events: SpikeLists,
    memory: Memory,
    first_row: int,
    rows: int,
    output_row: int,
) -> None:
    """The element types are those of `result.output_dtype`."""
    addresses = row_of(memory.outputs, index)
    if not addresses[0]:
        return
    layer = plan.layers[np.uint64(index)]
    size = layer.size
    order = pointer(plan.tables, layer.order)
    starts = pointer(events.starts, index * events.starts.shape[1] + first_row)
    skip = output_row * size
    if layer.binary:
        spikes = pointer(at_address(addresses[0], np.int8), skip)
        _write_spikes(spikes, size, order, starts, pointer(events.neurons, 0), rows)
    elif layer.graded:
        messages = pointer(at_address(addresses[0], memory.state), skip)
        _write_values(messages, size, order, starts, events, rows)
    else:
        _write_values(
            pointer(at_address(addresses[0], np.int16), skip), size, order, starts, events, rows
        )

    for state in range(layer.states):
        if addresses[1 + state]:
            trace = pointer(at_address(addresses[1 + state], memory.state), skip)
            block = row_of(memory.blocks, FIRST_STATE + state)
            for row in range(rows):
                for neuron in range(size):
                    trace[row * size + order[neuron]] = block[row * layer.pitch + neuron]
