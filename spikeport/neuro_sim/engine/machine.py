"""One thread's copy of a running graph."""

from collections.abc import Mapping

import numpy as np

from spikeport.graph import Graph
from spikeport.neuro_sim.engine.kernel import advance
from spikeport.neuro_sim.engine.layout import COUNTERS, LANES, WORD, Events, Frames, Memory
from spikeport.neuro_sim.engine.packing import aligned_zeros, pack
from spikeport.neuro_sim.result import Trace

# Few enough that a pass's events stay in the second-level cache.
_NEURON_STEPS_A_PASS = 2**19
_NOTHING = {
    "bytes": np.empty((0, 0), np.uint8),
    "floats": np.empty((0, 0), np.float32),
    "starts": np.empty(0, np.int64),
    "places": np.empty(0, np.int64),
    "counts": np.empty(0, np.int32),
}


class Machine:
    """Keeps state and recent events between calls.

    Rows count through the steps of sample 0, then those of sample 1, and so on.
    """

    def __init__(self, graph: Graph) -> None:
        packed = pack(graph)
        self.plan = packed.plan
        self._layer_of = {name: index for index, name in enumerate(graph.nodes)}
        layers = self.plan.layers
        dtype = self.plan.parameters.dtype
        history = int(self.plan.projections["delay"].max())
        pass_rows = max(_NEURON_STEPS_A_PASS // int(layers["size"].sum()), 1)
        # With room for the history twice, moving it costs at most one row per row run.
        capacity = pass_rows + 2 * history
        room = layers["size"] * capacity + WORD
        starts = np.zeros((len(layers), capacity + 1), np.int64)
        starts[:, 0] = np.cumsum(room) - room
        self.events = Events(
            starts=starts,
            plain=np.zeros(starts.shape, np.uint8),
            neurons=np.empty(room.sum(), np.int32),
            values=np.empty(room.sum(), dtype),
            rows=np.array([0, history, pass_rows]),
        )
        # A convolution's last vector may reach past the end.
        block = int((layers["pitch"] * layers["block_rows"]).max()) + LANES
        self.memory = Memory(
            state=aligned_zeros(2 * packed.state_size, dtype).reshape(2, -1),
            blocks=aligned_zeros(5 * block, dtype).reshape(5, -1),
            words=np.empty(block // LANES, np.int64),
            outputs=np.zeros((len(layers), 3), np.int64),
        )
        self._traces: Mapping[str, Trace] = {}

    def new_counts(self, samples: int) -> np.ndarray:
        return np.zeros((samples, len(self.plan.layers), COUNTERS), np.int64)

    def record_into(self, traces: Mapping[str, Trace]) -> None:
        """Have later runs write into these zeroed arrays, which the kernel knows by address."""
        self._traces = traces
        self.memory.outputs.fill(0)
        for name, trace in traces.items():
            for column, array in enumerate(trace.arrays().values()):
                self.memory.outputs[self._layer_of[name], column] = array.ctypes.data

    def run(
        self, frames: Frames, clock: int, steps: int, output_row: int, counts: np.ndarray
    ) -> bool:
        """Returns False, and stops, at a value that is no spike count. See `advance`."""
        own = self.plan, self.events, self.memory
        return bool(advance(*own, frames, clock, steps, output_row, counts))


def _frames(**arrays: np.ndarray) -> Frames:
    views = {name: np.ascontiguousarray(each).view() for name, each in (_NOTHING | arrays).items()}
    for view in views.values():
        view.flags.writeable = False  # or Numba would compile for each mix of the two kinds
    return Frames(**views)


def dense_frames(rows: np.ndarray) -> Frames:
    """From uint8 or float32, shaped (rows, inputs)."""
    return _frames(bytes=rows) if rows.dtype == np.uint8 else _frames(floats=rows)


def event_frames(places: np.ndarray, counts: np.ndarray, size: int, begin: int, end: int) -> Frames:
    """Rows `begin` to `end` of an `Events` with `size` inputs."""
    starts = np.searchsorted(places, np.arange(begin, end + 1) * size)
    return _frames(starts=starts, places=places, counts=counts)
