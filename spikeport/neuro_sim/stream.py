"""Run a model online, as its input arrives."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from spikeport.data.samples import Samples, as_array
from spikeport.graph import Graph, check_model
from spikeport.neuro_sim.engine import layout
from spikeport.neuro_sim.engine.arguments import written_job
from spikeport.neuro_sim.engine.batch import tally_of
from spikeport.neuro_sim.engine.kernel import advance
from spikeport.neuro_sim.engine.machine import Machine, dense_frames
from spikeport.neuro_sim.result import Counts, Overflows, Trace, in_model_units, overflow_warnings
from spikeport.neuro_sim.running import RunningReadout
from spikeport.support.errors import DataError, SpikeportWarning

_ENDLESS = 2**62
# Single steps wait for the readout in a buffer, so that they share the cost of calling it.
_BUFFERED_STEPS, _BUFFERED_VALUES = 256, 2**16


class Stream:
    """One sample without end. Its outputs equal those of `simulate` on the same frames.

    It warns at the first overflow since a reset. A stream belongs to one thread at a time.
    """

    def __init__(self, model: Graph) -> None:
        check_model(model)
        self.model = model
        self._machine = Machine(model)
        self._counts = self._machine.new_counts(1)
        self._place = np.array([0, _ENDLESS, 0, 0, 0])
        self._outputs = model.population(model.output).size
        length = min(_BUFFERED_STEPS, _BUFFERED_VALUES // self._outputs + 1)
        self._buffer = Trace.blank(model, model.output, (length,), False)
        self._rows, self._waiting = list(self._buffer.output), 0
        self._readout = RunningReadout(model.readout, self._outputs)
        self._warned = False
        self._machine.compile_updates({})
        self._machine.record_into({model.output: self._buffer})
        self._spikes = not model.population(model.output).graded
        self._shape = model.input.shape
        # Frames of these types go straight to the kernel, which checks their values itself.
        self._direct: dict[np.dtype, tuple[np.ndarray, np.ndarray, layout.Job]] = {}
        for dtype in () if model.input.graded else (np.uint8, np.bool_, np.float32):
            frame = np.zeros(self._shape, dtype)
            row = frame.view(np.uint8) if dtype is np.bool_ else frame
            job = self._machine.job(dense_frames(row.reshape(1, -1)), self._place, self._counts)
            self._direct[frame.dtype] = frame, written_job(job), job

    @property
    def steps(self) -> int:
        """How many have run since the last reset."""
        return int(self._place[layout.CLOCK])

    @property
    def counts(self) -> dict[str, Counts]:
        """Each layer's work since the last reset."""
        return tally_of(self.model, self._counts.copy(), self.steps).counts

    @property
    def overflows(self) -> dict[str, Overflows]:
        return tally_of(self.model, self._counts, self.steps).overflows

    @property
    def scores(self) -> np.ndarray:
        """The model's readout of the steps since the last reset, as in `Result.scores`."""
        self._empty_buffer()
        if np.isnan(self._readout.total).any():
            raise DataError("The restored state holds no scores. They begin again after a reset.")
        return self._readout.scores()

    @property
    def prediction(self) -> int:
        return int(self.scores.argmax())

    def reset(self) -> None:
        """Return to rest, and clear the counts and the scores."""
        self._empty_buffer()
        self._place[[layout.CLOCK, layout.OVERFLOWS]] = 0
        self._counts.fill(0)
        self._readout, self._warned = RunningReadout(self.model.readout, self._outputs), False

    def step(self, frame: Any) -> np.ndarray:
        """Advance by one frame of the input's shape, and give the output of that step."""
        if type(frame) is not np.ndarray:
            frame = as_array(frame)
        direct = self._direct.get(frame.dtype)
        if direct and frame.shape == self._shape:
            direct[0][...] = frame
            if advance(direct[1]):
                output = self._rows[self._waiting].copy()
                self._waiting += 1
                if self._waiting == len(self._rows):
                    self._empty_buffer()
                if self._place[layout.OVERFLOWS]:
                    self._warn_of_overflow()
                return output if self._spikes else in_model_units(self.model, output)
        return np.asarray(self.run(frame[None])[0])

    def run(self, frames: Any) -> np.ndarray:
        """Advance by frames shaped (steps, *shape). If any is refused, none is run."""
        checked = Samples(self.model, as_array(frames)[None], whole=False).checked()[0]
        trace = Trace.blank(self.model, self.model.output, (len(checked),), False)
        self._empty_buffer()
        try:
            self._machine.record_into({self.model.output: trace})
            self._machine.run(dense_frames(checked), self._place, self._counts)
        finally:
            self._machine.record_into({self.model.output: self._buffer})
            self._place[layout.OUTPUT_ROW] = 0
        output = in_model_units(self.model, trace.output)
        self._readout.add(output.reshape(len(output), -1))
        if self._place[layout.OVERFLOWS]:
            self._warn_of_overflow()
        return output

    def _empty_buffer(self) -> None:
        if self._waiting:
            waiting = self._buffer.output[: self._waiting]
            self._readout.add(in_model_units(self.model, waiting).reshape(self._waiting, -1))
            waiting.fill(0)
            self._waiting = self._place[layout.OUTPUT_ROW] = 0

    def _warn_of_overflow(self) -> None:
        self._place[layout.OVERFLOWS] = 0
        for message in () if self._warned else overflow_warnings(self.overflows, self.model):
            self._warned = True
            warnings.warn(message, SpikeportWarning, stacklevel=3)

    def state(self) -> dict[str, np.ndarray]:
        """A copy of all that `restore` needs, as arrays that `numpy.savez` can keep."""
        machine = self._machine
        state = {"steps": np.array(self.steps), "counts": self._counts.copy()}
        self._empty_buffer()
        state |= {"total": self._readout.total.copy(), "recent": self._readout.recent.copy()}
        rows = min(machine.history, self.steps)
        for name, node in self.model.nodes.items():
            sent = state[f"{name}.sent"] = np.zeros(
                (machine.history, node.size), machine.memory.state.dtype
            )
            places, values = machine.recent(name, rows)
            sent[machine.history - rows :].ravel()[places] = values
        for each in self.model.populations:
            values, order = machine.state_of(each.name)
            state[f"{each.name}.state"] = values[:, np.argsort(order)]
        return state

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        """Go on from where a stream of the same model was."""
        own = self.state()
        # Release 0.1.0 stored no scores.
        given = {"total": np.full_like(own["total"], np.nan), "recent": own["recent"]}
        given |= {key: np.asarray(state[key]) for key in state}
        forms = [{k: (v.shape, v.dtype) for k, v in each.items()} for each in (own, given)]
        if forms[0] != forms[1] or not 0 <= given["steps"] < _ENDLESS // 2:
            raise DataError("This state is not from a stream of the same model.")
        self._place[layout.CLOCK], self._counts[...] = given["steps"], given["counts"]
        self._readout.steps, self._readout.total = self.steps, given["total"].copy()
        self._readout.recent[...] = given["recent"]
        for name in self.model.nodes:
            self._machine.set_recent(name, given[f"{name}.sent"])
        for each in self.model.populations:
            values, order = self._machine.state_of(each.name)
            values[...] = given[f"{each.name}.state"][:, order]

    # The kernel knows this stream's arrays by address, so a copy must have its own made.
    def __getstate__(self) -> tuple[Graph, dict[str, np.ndarray]]:
        return self.model, self.state()

    def __setstate__(self, stored: tuple[Graph, dict[str, np.ndarray]]) -> None:
        Stream.__init__(self, stored[0])
        self.restore(stored[1])
