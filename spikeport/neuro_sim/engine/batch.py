"""Run a batch of samples on the engine, on several threads."""

import math
import os
import threading
import weakref
from typing import Any

import numpy as np

from spikeport.data.events import Events
from spikeport.data.samples import Samples
from spikeport.graph import Convolution, Graph
from spikeport.neuro_sim.engine import layout
from spikeport.neuro_sim.engine.machine import Machine, dense_frames, event_frames
from spikeport.neuro_sim.engine.thread_pool import on_threads
from spikeport.neuro_sim.result import Counts, Overflows, Tally, Trace
from spikeport.support.errors import SpikeportError

_NEURON_STEPS_WORTH_A_THREAD = 2**22
_NEURONS_WORTH_A_MEMBER = 2048  # in the largest layer
_MOST_MEMBERS = 8  # each lists all spikes for itself, so more would gain little
_WORK_A_CALL = 2**25  # some tens of milliseconds, so that Ctrl-C is prompt
_WEIGHTS_LIKE_A_NEURON = 256
_OVERFLOWS = [layout.WIDE_SUMS, layout.WRAPS, layout.SATURATIONS]

# Fresh memory costs a page fault for every page touched, which a small run would notice.
_idle: weakref.WeakKeyDictionary[Graph, dict[int, list[Any]]] = weakref.WeakKeyDictionary()


def run_batch(
    graph: Graph, samples: Samples, traces: dict[str, Trace], threads: int | None, listed: bool
) -> tuple[Tally, Events | None]:
    """Fill `traces`; with `listed`, also give the output layer's spikes as events.

    Each team of threads takes some of the samples. The result is the same on any thread count.
    """
    count, members = _teams(graph, samples, threads)
    idle = _idle.setdefault(graph, {}).setdefault(members, [])
    teams = [_take_team(idle, graph, members) for _ in range(count)]
    bounds = [samples.count * part // count for part in range(count + 1)]
    run = _Run(graph, samples, listed)
    jobs = []
    for team, first, end in zip(teams, bounds, bounds[1:], strict=False):
        team[0].compile_updates(traces)
        team[0].record_into(traces)
        jobs += [(machine, first, end) for machine in team]

    def call_off() -> None:
        run.stop.set()
        for team in teams:
            team[0].team.called_off.fill(1)

    parts = on_threads(run.part, jobs, call_off)
    for team in teams:
        team[0].record_into({})
    idle += teams
    for index, (counts, _) in enumerate(parts):
        if index % members:
            parts[index - index % members][0][..., _OVERFLOWS] += counts[..., _OVERFLOWS]
    counts = np.concatenate([counts for counts, _ in parts[::members]])
    tally = tally_of(graph, counts, samples.steps)
    if not listed:
        return tally, None
    places, spikes = map(np.concatenate, zip(*(x for _, sent in parts for x in sent), strict=True))
    shape = samples.count, samples.steps, *graph.population(graph.output).shape
    order = np.argsort(places, kind="stable")
    return tally, Events(shape, places[order], spikes[order].astype(np.int32))


class _Run:
    def __init__(self, graph: Graph, samples: Samples, listed: bool) -> None:
        self.graph, self.samples, self.listed = graph, samples, listed
        self.stop = threading.Event()
        work = sum(node.size for node in graph.nodes.values())
        work += (
            sum(each.weights.values.size for each in graph.projections) // _WEIGHTS_LIKE_A_NEURON
        )
        self.holds = samples.is_still()
        rows_at_once = samples.rows_at_once * (samples.steps if self.holds else 1)
        self.rows_a_call = max(1, min(_WORK_A_CALL // work, rows_at_once))

    def part(self, machine: Machine, first: int, end: int) -> tuple[np.ndarray, list[Any]]:
        """The counters of samples `first` to `end`, and any listed output."""
        graph, samples = self.graph, self.samples
        counts, sent = machine.new_counts(end - first), []
        first_row, end_row = first * samples.steps, end * samples.steps
        rows = min(self.rows_a_call, machine.pass_rows) if self.listed else self.rows_a_call
        for begin in range(first_row, end_row, rows):
            until = min(begin + rows, end_row)
            held_rows = until - begin if self.holds else 0
            if (events := samples.events) is not None:
                frames = event_frames(events.places, events.counts, graph.input.size, begin, until)
            else:
                frames = dense_frames(
                    samples.first_frames(begin, until)
                    if self.holds
                    else samples.frames(begin, until)
                )
            place = np.array([begin - first_row, samples.steps, begin, 0, held_rows])
            if not (machine.run(frames, place, counts) or self.stop.is_set()):
                samples.check_counts(samples.frames(begin, until), begin)
            if self.stop.is_set():
                break
            if self.listed and not machine.team.member:
                places, spikes = machine.recent(graph.output, until - begin)
                sent.append((places + begin * graph.population(graph.output).size, spikes))
        return counts, sent


def _take_team(idle: list[Any], graph: Graph, members: int) -> list[Machine]:
    try:
        team: list[Machine] = idle.pop()
    except IndexError:
        leader = Machine(graph, 0, members)
        team = [leader, *(Machine(graph, member, members, leader) for member in range(1, members))]
    return team


def tally_of(graph: Graph, counts: np.ndarray, steps: int) -> Tally:
    """Name the kernel's counters."""
    tally = Tally({}, {})
    overflows = counts[:, :, _OVERFLOWS].sum(axis=0)
    for index, population in enumerate(graph.populations, start=1):
        acs, macs, spikes = counts[:, index, [layout.ACS, layout.MACS, layout.SPIKES]].T
        tally.counts[population.name] = Counts(acs, macs, spikes, population.size * steps)
        tally.overflows[population.name] = Overflows(*overflows[index].tolist())
    return tally


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _work_in_a_step(graph: Graph) -> int:
    """In neuron updates. A convolution's weights are few, but each is used at every pixel."""
    uses = sum(
        each.weights.values.size * math.prod(each.weights.output_shape[1:])
        for each in graph.projections
        if isinstance(each.weights, Convolution)
    )
    return sum(node.size for node in graph.nodes.values()) + uses // _WEIGHTS_LIKE_A_NEURON


def _teams(graph: Graph, samples: Samples, threads: int | None) -> tuple[int, int]:
    """How many teams, and of how many threads. Threads go to samples first."""
    if threads is None:
        work = samples.count * samples.steps * _work_in_a_step(graph)
        threads = max(1, min(usable_cores(), work // _NEURON_STEPS_WORTH_A_THREAD))
    if threads < 1:
        raise SpikeportError(f"threads must be at least 1, not {threads}.")
    teams = min(threads, samples.count)
    worthwhile = max(each.size for each in graph.populations) // _NEURONS_WORTH_A_MEMBER
    return teams, max(min(threads // teams, worthwhile, _MOST_MEMBERS), 1)
