"""The schedule: advance every layer through some rows."""

import numpy as np

from spikeport.graph import MAX_COUNT
from spikeport.neuro_sim.engine.arguments import read_job
from spikeport.neuro_sim.engine.delivery import deliver
from spikeport.neuro_sim.engine.layout import (
    ACS,
    CLOCK,
    COUNTERS,
    HELD_ROWS,
    MACS,
    OUTPUT_ROW,
    OVERFLOWS,
    PASS_ROWS,
    STEPS,
    USED_ROWS,
    Job,
)
from spikeport.neuro_sim.engine.neurons import emit, start_from_rest, update
from spikeport.neuro_sim.engine.outputs import write_outputs
from spikeport.neuro_sim.engine.spike_lists import copy_events, list_nothing, make_room, read_frame
from spikeport.neuro_sim.engine.team import arrive, wait
from spikeport.support.jit import inline, kernel
from spikeport.support.vectors import pointer


@kernel
def advance(buffer: np.ndarray) -> bool:
    """Run all frames of the Job in `buffer`, and move its clock and its output row on.

    Returns False if a spike port gets anything but whole counts, or the team is called off.
    """
    job = read_job(buffer)
    plan, events, frames, place = job.plan, job.events, job.frames, job.place
    total = len(frames.bytes) + len(frames.floats) + max(len(frames.bounds) - 1, 0)
    total = place[HELD_ROWS] or total
    most = 0 if plan.layers[0].graded else MAX_COUNT
    least = -MAX_COUNT if plan.layers[0].signed else 0
    cursor = 0
    for done in range(0, total, events.rows[PASS_ROWS]):
        rows = min(events.rows[PASS_ROWS], total - done)
        first_row = events.rows[USED_ROWS] = make_room(events, rows)
        for index in range(rows if len(frames.floats) or place[HELD_ROWS] else 0):
            if place[HELD_ROWS] and (place[CLOCK] + index) % place[STEPS]:
                list_nothing(events, first_row + index)
            elif read_frame(frames.floats, cursor, events, first_row + index, least, most):
                cursor += 1
            else:
                return False
        for index in range(rows if len(frames.bounds) else 0):
            cursor = copy_events(frames, done + index, cursor, events, first_row + index)
        unread = frames.bytes[done : done + rows]
        if not _run_pass(job, unread, first_row, rows, place[OUTPUT_ROW] + done):
            return False
        events.rows[USED_ROWS] += rows
        place[CLOCK] += rows
    place[OUTPUT_ROW] += total
    return True


@inline
def _run_pass(job: Job, frames: np.ndarray, first_row: int, rows: int, output_row: int) -> bool:
    """A stage runs through all rows before the next starts, so that its weights stay in the cache.

    It takes as many rows at a time as its loops allow, so that the inner loops stay tight.
    """
    plan, events, memory, team, _, place, counts = job
    clock, steps = place[CLOCK], place[STEPS]
    shared = len(team.progress) > 1
    layers = len(plan.layers)
    stage = 1
    while stage < layers:
        stage_end = plan.layers[stage].stage_end
        sample, step = divmod(clock, steps)
        done = 0
        while done < rows:
            row = first_row + done
            block = min(plan.layers[stage].block_rows, rows - done, steps - step)
            for index in range(stage, stage_end):
                layer = plan.layers[np.uint64(index)]
                counters = pointer(counts, (sample * layers + index) * COUNTERS)
                if step == 0:
                    start_from_rest(plan, layer, memory)
                for number in range(layer.first_projection, layer.end_projection):
                    projection = plan.projections[np.uint64(number)]
                    unread = frames[done : done + block * (number == 0)]
                    counters[MACS if projection.graded else ACS] += deliver(
                        plan, number, events, memory, unread, row, block, step, place[HELD_ROWS] > 0
                    )
                if shared and not wait(team):
                    return False
                place[OVERFLOWS] += update(plan, index, memory, block, counters)
                if shared:
                    arrive(team)
                    if not wait(team):
                        return False
                emit(plan, index, events, memory, row, block, counters)
                if team.member == 0:
                    write_outputs(plan, index, events, memory, row, block, output_row + done)
                if shared:
                    arrive(team)
            done += block
            step += block
            if step == steps:
                step = 0
                sample += 1
        stage = stage_end
    return True
