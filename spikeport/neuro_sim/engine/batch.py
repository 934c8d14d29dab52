"""Run a batch of samples on the engine, on several threads."""

import os
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from spikeport.errors import SpikeportError
from spikeport.graph import Graph
from spikeport.neuro_sim.engine import layout
from spikeport.neuro_sim.engine.machine import Machine, dense_frames, event_frames
from spikeport.neuro_sim.engine.packing import pack
from spikeport.neuro_sim.inputs import Samples
from spikeport.neuro_sim.result import Counts, Overflows, Recording, Trace

_NEURON_STEPS_WORTH_A_THREAD = 2**20
_NEURON_STEPS_A_CALL = 2**25  # some tens of milliseconds, so that Ctrl-C is prompt

# Fresh memory costs a page fault for every page touched, which a small run would notice.
_idle_machines: weakref.WeakKeyDictionary[Graph, list[Machine]] = weakref.WeakKeyDictionary()


def run_batch(
    graph: Graph, samples: Samples, traces: dict[str, Trace], threads: int | None
) -> Recording:
    """Fill `traces`. Samples are independent, so the result is the same on any thread count."""
    steps = samples.steps
    idle = _idle_machines.setdefault(graph, [])
    neurons = sum(node.size for node in graph.nodes.values())
    rows_a_call = max(1, min(_NEURON_STEPS_A_CALL // neurons, samples.rows_at_once))
    pack(graph)
    stop = threading.Event()

    def run_part(first_sample: int, end_sample: int) -> np.ndarray:
        try:
            machine = idle.pop()
        except IndexError:
            machine = Machine(graph)
        machine.record_into(traces)
        counts = machine.new_counts(end_sample - first_sample)
        first_row, end_row = first_sample * steps, end_sample * steps
        for begin in range(first_row, end_row, rows_a_call):
            if stop.is_set():
                break
            end = min(begin + rows_a_call, end_row)
            if (events := samples.events) is not None:
                frames = event_frames(events.places, events.counts, graph.input.size, begin, end)
            else:
                frames = dense_frames(samples.frames(begin, end))
            if not machine.run(frames, begin - first_row, steps, begin, counts):
                samples.check_counts(frames.floats, begin)
        machine.record_into({})
        idle.append(machine)
        return counts

    parts = _thread_count(graph, samples, threads)
    if parts == 1:
        return recording_of(graph, run_part(0, samples.count), steps)
    bounds = [samples.count * part // parts for part in range(parts + 1)]
    with ThreadPoolExecutor(parts) as pool:
        try:
            counts = np.concatenate(list(pool.map(run_part, bounds[:-1], bounds[1:])))
        finally:
            stop.set()  # on an error or Ctrl-C, the others end after their chunk
    return recording_of(graph, counts, steps)


def recording_of(graph: Graph, counts: np.ndarray, steps: int) -> Recording:
    """Name the kernel's counters."""
    recording = Recording({}, {})
    overflows = counts[:, :, [layout.WIDE_SUMS, layout.WRAPS, layout.SATURATIONS]].sum(axis=0)
    for index, population in enumerate(graph.populations, start=1):
        acs, macs, spikes = counts[:, index, [layout.ACS, layout.MACS, layout.SPIKES]].T
        recording.counts[population.name] = Counts(acs, macs, spikes, population.size * steps)
        recording.overflows[population.name] = Overflows(*overflows[index].tolist())
    return recording


def _thread_count(graph: Graph, samples: Samples, threads: int | None) -> int:
    if threads is None:
        work = samples.count * samples.steps * sum(node.size for node in graph.nodes.values())
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        threads = max(1, min(cores or 1, work // _NEURON_STEPS_WORTH_A_THREAD))
    if threads < 1:
        raise SpikeportError(f"threads must be at least 1, not {threads}.")
    return min(threads, samples.count)
