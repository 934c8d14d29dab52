"""One thread's copy of a running graph."""

from collections.abc import Collection

import numpy as np

from spikeport.graph import MAX_COUNT, Graph
from spikeport.neuro_sim.engine.events import read_frames, write_frames
from spikeport.neuro_sim.engine.kernel import advance
from spikeport.neuro_sim.engine.layout import COUNTERS, LANES, TILE_WIDTHS, WORD, Events, Memory
from spikeport.neuro_sim.engine.packing import aligned_zeros, pack, round_up

# Enough work to hide Python's overhead, little enough that the events stay in the cache.
_NEURON_STEPS_A_CHUNK = 2**21
_NO_FRAMES = np.empty((0, 0), np.uint8)


class Machine:
    """Takes frames a chunk at a time, and keeps state and recent events in between.

    Rows count through the steps of sample 0, then those of sample 1, and so on.
    """

    def __init__(self, graph: Graph, most_rows: int, traced: Collection[int] = ()) -> None:
        self._packed = pack(graph)
        self._plan = self._packed.plan
        self._most_count = 0 if graph.input.graded else MAX_COUNT
        self._sizes = sizes = self._plan.layers["size"]
        self.chunk_rows = int(max(1, min(most_rows, _NEURON_STEPS_A_CHUNK // sizes.sum())))
        self._history = self._packed.longest_delay
        # With room for the history twice, moving it costs at most one row per row run.
        self._capacity = self.chunk_rows + 2 * self._history
        self._first_row = self._end_row = 0

        dtype = self._plan.parameters.dtype
        room = sizes * self._capacity + WORD
        starts = np.zeros((sizes.size, self._capacity + 1), np.int64)
        starts[:, 0] = np.cumsum(room) - room
        self._events = Events(
            starts=starts,
            plain=np.zeros(starts.shape, np.uint8),
            neurons=np.empty(room.sum(), np.int32),
            values=np.empty(room.sum(), dtype),
        )

        traced_sizes = np.where(np.isin(np.arange(sizes.size), list(traced)), sizes, 0)
        widest = round_up(int(sizes[1:].max()), TILE_WIDTHS[-1]) + LANES
        self._memory = Memory(
            current=aligned_zeros(self._packed.state_size, dtype),
            voltage=aligned_zeros(self._packed.state_size, dtype),
            drive=aligned_zeros(widest, dtype),
            scratch=aligned_zeros(widest, dtype),
            messages=aligned_zeros(widest, dtype),
            trace_columns=np.where(traced_sizes, np.cumsum(traced_sizes) - traced_sizes, -1),
            traces=np.empty((self._capacity, 2, traced_sizes.sum()), dtype),
        )

    def new_counts(self, samples: int) -> np.ndarray:
        return np.zeros((samples, self._sizes.size, COUNTERS), np.int64)

    def run(self, frames: np.ndarray, clock: int, steps: int, counts: np.ndarray) -> bool:
        """Advance by up to `chunk_rows` frames, the first of which is row `clock` of the data.

        If they hold a value that is no spike count, it runs nothing and returns False.
        """
        rows = len(frames)
        if self._end_row + rows > self._capacity:
            self._make_room()
        row = self._end_row
        if frames.dtype != np.uint8:
            if not read_frames(frames, self._events, row, self._most_count):
                return False
            frames = _NO_FRAMES
        frames = frames.view()
        frames.flags.writeable = False  # or Numba would compile for both kinds of array
        advance(self._plan, self._events, self._memory, frames, row, rows, clock, steps, counts)
        self._first_row, self._end_row = row, row + rows
        return True

    def copy_output(self, layer: int, frames: np.ndarray) -> None:
        """Write what a layer sent in the last chunk into frames of zeros."""
        write_frames(frames, self._events, self._first_row, layer, self._packed.orders[layer])

    def copy_state(self, layer: int, current: np.ndarray, voltage: np.ndarray) -> None:
        """Write a traced layer's state after each row of the last chunk."""
        column = self._memory.trace_columns[layer]
        rows = slice(self._first_row, self._end_row)
        traces = self._memory.traces[rows, :, column : column + self._sizes[layer]]
        order = self._packed.orders[layer] if self._packed.reordered[layer] else slice(None)
        current[:, order] = traces[:, 0]
        voltage[:, order] = traces[:, 1]

    def _make_room(self) -> None:
        """Move the rows that delayed projections still need to the front."""
        starts, plain, neurons, values = self._events
        kept = min(self._history, self._end_row)
        oldest = self._end_row - kept
        if kept:
            for front, begin, end in starts[:, [0, oldest, self._end_row]].tolist():
                neurons[front : front + end - begin] = neurons[begin:end]
                values[front : front + end - begin] = values[begin:end]
            moved_by = starts[:, [oldest]] - starts[:, [0]]
            starts[:, : kept + 1] = starts[:, oldest : self._end_row + 1] - moved_by
            plain[:, :kept] = plain[:, oldest : self._end_row]
        self._end_row = kept
