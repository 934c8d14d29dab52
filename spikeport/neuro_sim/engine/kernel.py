"""The schedule: advance every layer through a chunk of rows."""

from typing import Any

import numpy as np

from spikeport.neuro_sim.engine.events import read_frame
from spikeport.neuro_sim.engine.jit import inline, kernel
from spikeport.neuro_sim.engine.layout import (
    ACS,
    COUNTERS,
    MACS,
    SPIKES,
    Events,
    Memory,
    Plan,
)
from spikeport.neuro_sim.engine.neurons import start_from_rest, update
from spikeport.neuro_sim.engine.synapses import deliver
from spikeport.neuro_sim.engine.vectors import pointer


@inline
def _gather_input(
    plan: Plan, layer: Any, events: Events, memory: Memory, row: int, step: int, counters: Any
) -> None:
    drive = pointer(memory.drive, 0)
    scratch = pointer(memory.scratch, 0)
    for index in range(layer.first_projection, layer.end_projection):
        projection = plan.projections[np.uint64(index)]
        if step < projection.delay:
            continue
        place = projection.source * events.starts.shape[1] + row - projection.delay
        starts = pointer(events.starts, place)
        count = starts[1] - starts[0]
        if count == 0:
            continue
        plain = pointer(events.plain, place)[0] != 0
        sent = pointer(events.neurons, starts[0]), pointer(events.values, starts[0]), count, plain
        kind = MACS if plan.layers[np.uint64(projection.source)].graded else ACS
        counters[kind] += deliver(plan, projection, sent, drive, scratch, layer.size)


@inline
def _emit(plan: Plan, index: int, events: Events, memory: Memory, row: int, counters: Any) -> None:
    layer = plan.layers[np.uint64(index)]
    place = index * events.starts.shape[1] + row
    starts = pointer(events.starts, place)
    neurons = pointer(events.neurons, 0)
    column = pointer(memory.trace_columns, index)[0]
    starts[1] = update(plan, layer, memory, neurons, starts[0], counters)
    plain = layer.max_spikes == 1
    pointer(events.plain, place)[0] = plain

    if plain:
        counters[SPIKES] += starts[1] - starts[0]
    else:
        for event in range(starts[0], starts[1]):
            message = memory.messages[neurons[event]]
            events.values[event] = message
            counters[SPIKES] += 0 if layer.graded else int(message)

    if column >= 0:
        for neuron in range(layer.size):
            memory.traces[row, 0, column + neuron] = memory.current[layer.state + neuron]
            memory.traces[row, 1, column + neuron] = memory.voltage[layer.state + neuron]


@kernel
def advance(
    plan: Plan,
    events: Events,
    memory: Memory,
    frames: np.ndarray,
    first_row: int,
    rows: int,
    clock: int,
    steps: int,
    counts: np.ndarray,
) -> None:
    """Run `rows` rows. `clock` rows of the data came before.

    The input's events are in place, or else `frames` holds them as bytes. Those are read a row
    ahead of the first stage, whose arithmetic then hides the wait for memory.

    A stage runs through all rows before the next starts, so that its weights stay in the cache.
    """
    layers = len(plan.layers)
    if len(frames):
        read_frame(frames, 0, events, first_row, 0)
    stage = 1
    while stage < layers:
        stage_end = plan.layers[stage].stage_end
        sample = clock // steps
        step = clock % steps
        for row in range(first_row, first_row + rows):
            following = row + 1 - first_row
            if stage == 1 and following < len(frames):
                read_frame(frames, following, events, row + 1, 0)
            for index in range(stage, stage_end):
                layer = plan.layers[np.uint64(index)]
                counters = pointer(counts, (sample * layers + index) * COUNTERS)
                if step == 0:
                    start_from_rest(plan, layer, memory)
                _gather_input(plan, layer, events, memory, row, step, counters)
                _emit(plan, index, events, memory, row, counters)
            step += 1
            if step == steps:
                step = 0
                sample += 1
        stage = stage_end
