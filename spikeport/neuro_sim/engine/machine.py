"""One thread's copy of a running graph."""

from collections.abc import Mapping

import numpy as np

from spikeport.graph import Graph
from spikeport.neuro_sim.engine import layout
from spikeport.neuro_sim.engine.arguments import written_job
from spikeport.neuro_sim.engine.codegen import compiled
from spikeport.neuro_sim.engine.kernel import advance
from spikeport.neuro_sim.engine.layout import (
    LANES,
    TILE_WIDTHS,
    WORD,
    Frames,
    Job,
    Memory,
    SpikeLists,
    Team,
)
from spikeport.neuro_sim.engine.packing import pack
from spikeport.neuro_sim.engine.pools import aligned_zeros
from spikeport.neuro_sim.result import Trace

# Few enough that a pass's events stay in the second-level cache.
_NEURON_STEPS_A_PASS = 2**19
_FEWEST_ROWS = 8  # but a deep network's weights should serve several steps while they are there
_APART = 16  # words between two threads' counters, so that they share no cache line
_NOTHING: dict[str, np.ndarray] = {
    "bytes": np.empty((0, 0), np.uint8),
    "floats": np.empty((0, 0), np.float32),
    "bounds": np.empty(0, np.int64),
    "places": np.empty(0, np.int64),
    "counts": np.empty(0, np.int32),
}


class Machine:
    """Keeps state and recent events between calls.

    Rows count through the steps of sample 0, then those of sample 1, and so on. In a team of
    `members`, the first is the `leader` of the others, and it alone writes outputs.
    """

    def __init__(
        self, graph: Graph, member: int = 0, members: int = 1, leader: "Machine | None" = None
    ) -> None:
        packed = pack(graph, member, members)
        self.plan, self.orders = packed.plan, packed.orders
        self.layer_of = {name: index for index, name in enumerate(graph.nodes)}
        layers = self.plan.layers
        dtype = self.plan.parameters.dtype
        self.history = int(self.plan.projections["delay"].max())
        self.pass_rows = max(_NEURON_STEPS_A_PASS // int(layers["size"].sum()), 1)
        self.pass_rows = max(self.pass_rows, min(int(layers["block_rows"].max()), _FEWEST_ROWS))
        # With room for the history twice, moving it costs at most one row per row run.
        capacity = self.pass_rows + 2 * self.history
        room = layers["size"] * capacity + WORD
        starts = np.zeros((len(layers), capacity + 1), np.int64)
        starts[:, 0] = np.cumsum(room) - room
        self.events = SpikeLists(
            starts=starts,
            plain=np.zeros(starts.shape, np.uint8),
            neurons=np.empty(room.sum(), np.int32),
            values=np.empty(room.sum(), dtype),
            rows=np.array([0, self.history, self.pass_rows]),
        )
        # A tile's last vector may reach past the end.
        block = int((layers["pitch"] * layers["block_rows"]).max()) + TILE_WIDTHS[-1]
        ports = max(len(each.neuron.ports) for each in graph.populations)
        results = 1 + int(layers["states"].max())
        projections = self.plan.projections
        counts = layers["end_projection"] - layers["first_projection"]
        rows = np.repeat(layers["block_rows"], counts)
        gathered_rows = rows[projections["kind"] == layout.GATHERED].max(initial=0)
        shared = (
            leader.memory[-4:]
            if leader
            else (
                aligned_zeros(results * block, dtype).reshape(-1, block),
                np.empty(block // LANES, np.int64),
                np.zeros((len(layers), results), np.int64),
                np.zeros(len(layers), np.int64),
            )
        )
        self.memory: Memory = Memory(
            aligned_zeros(packed.state_size, dtype),
            aligned_zeros((1 + ports) * block, dtype).reshape(-1, block),
            aligned_zeros(int((rows * projections["image_words"]).max()) + LANES, dtype),
            np.zeros((gathered_rows, projections["source_pixels"].max() + 1), np.int32),
            aligned_zeros(packed.held_size, dtype),
            np.zeros(len(projections), np.int64),
            *shared,
        )
        self._updates = packed.updates
        alone = Team(0, np.zeros((members, _APART), np.int64), np.zeros(1, np.int64))
        self.team: Team = leader.team._replace(member=member) if leader else alone
        self._traces: Mapping[str, Trace] = {}

    def new_counts(self, samples: int) -> np.ndarray:
        return np.zeros((samples, len(self.plan.layers), layout.COUNTERS), np.int64)

    def record_into(self, traces: Mapping[str, Trace]) -> None:
        """Have later runs write into these zeroed arrays, which the kernel knows by address."""
        self._traces = traces
        self.memory.outputs.fill(0)
        for name, trace in traces.items():
            for column, array in enumerate(trace.arrays().values()):
                self.memory.outputs[self.layer_of[name], column] = array.ctypes.data

    def compile_updates(self, traces: Mapping[str, Trace]) -> None:
        """Before a run. An update that records its states is another function."""
        for name, update in self._updates.items():
            traced = name in traces and bool(traces[name].states)
            self.memory.updates[self.layer_of[name]] = compiled(update, traced)

    def job(self, frames: Frames, place: np.ndarray, counts: np.ndarray) -> Job:
        return Job(self.plan, self.events, self.memory, self.team, frames, place, counts)

    def run(self, frames: Frames, place: np.ndarray, counts: np.ndarray) -> bool:
        """Returns False, and stops, at a value that is no spike count. See `advance`."""
        job = self.job(frames, place, counts)
        return bool(advance(written_job(job)))

    def recent(self, name: str, rows: int) -> tuple[np.ndarray, np.ndarray]:
        """What a node sent in the last rows: places in a flattened (rows, size) array,
        and values.
        """
        layer, end = self.layer_of[name], self.events.rows[layout.USED_ROWS]
        starts = self.events.starts[layer, end - rows : end + 1]
        row, span = np.repeat(np.arange(rows), np.diff(starts)), slice(starts[0], starts[-1])
        order = self.orders[name]
        values = np.where(self.events.plain[layer, end - rows + row], 1, self.events.values[span])
        return row * order.size + order[self.events.neurons[span]], values

    def set_recent(self, name: str, sent: np.ndarray) -> None:
        """Make `sent`, shaped (rows, size), all that a node has sent."""
        layer, ordered = self.layer_of[name], sent[:, self.orders[name]]
        starts = self.events.starts[layer]
        starts[1 : len(sent) + 1] = starts[0] + np.count_nonzero(ordered, axis=1).cumsum()
        span = slice(starts[0], starts[len(sent)])
        self.events.neurons[span] = np.nonzero(ordered)[1]
        self.events.values[span] = ordered[ordered != 0]
        self.events.plain[layer, : len(sent)] = np.all((sent == 0) | (sent == 1), axis=1)
        self.events.rows[layout.USED_ROWS] = len(sent)

    def state_of(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """A view of a layer's states, and the user's number for each of its columns."""
        layer, order = self.plan.layers[self.layer_of[name]], self.orders[name]
        shape = layer["states"], layer["padded_size"]
        states = self.memory.state[layer["state"] :][: shape[0] * shape[1]].reshape(shape)
        return states[:, : order.size], order


def _frames(**arrays: np.ndarray) -> Frames:
    views = {name: np.ascontiguousarray(each).view() for name, each in (_NOTHING | arrays).items()}
    for name, view in views.items():
        # The kernel reads a written job as one fixed type.
        assert (view.dtype, view.ndim) == (_NOTHING[name].dtype, _NOTHING[name].ndim)
        view.flags.writeable = False  # or Numba would see another type for each mix of the two
    return Frames(**views)


def dense_frames(rows: np.ndarray) -> Frames:
    """From uint8 or float32, shaped (rows, inputs)."""
    return _frames(bytes=rows) if rows.dtype == np.uint8 else _frames(floats=rows)


def event_frames(places: np.ndarray, counts: np.ndarray, size: int, begin: int, end: int) -> Frames:
    """Rows `begin` to `end` of an `Events` with `size` inputs."""
    first = np.searchsorted(places, begin * size)
    bounds = np.arange(begin, end + 1) * size
    return _frames(bounds=bounds, places=places[first:], counts=counts[first:])
