"""Run a model online, as its input arrives."""

from typing import Any

import numpy as np

from spikeport.graph import Graph
from spikeport.neuro_sim.engine.batch import recording_of
from spikeport.neuro_sim.engine.machine import Machine, dense_frames
from spikeport.neuro_sim.inputs import Samples, as_array
from spikeport.neuro_sim.result import Counts, Trace, in_model_units
from spikeport.neuro_sim.simulate import check_model

_ENDLESS = 2**62


class Stream:
    """One sample without end. Its outputs equal those of `simulate` on the same frames."""

    def __init__(self, model: Graph) -> None:
        check_model(model)
        self.model = model
        self._machine = Machine(model)
        self._counts = self._machine.new_counts(1)
        self.steps = 0

    def reset(self) -> None:
        """Return to rest, and clear the counts."""
        self.steps = 0
        self._counts.fill(0)

    @property
    def counts(self) -> dict[str, Counts]:
        """Each layer's work since the last reset."""
        return recording_of(self.model, self._counts.copy(), self.steps).counts

    def step(self, frame: Any) -> np.ndarray:
        """Advance by one frame of the input's shape, and give the output of that step."""
        output: np.ndarray = self.run(as_array(frame)[None])[0]
        return output

    def run(self, frames: Any) -> np.ndarray:
        """Advance by frames shaped (steps, *shape). If any is refused, none is run."""
        checked = Samples(self.model, as_array(frames)[None]).checked()[0]
        trace = Trace.blank(self.model, self.model.output, (len(checked),), False)
        self._machine.record_into({self.model.output: trace})
        self._machine.run(dense_frames(checked), self.steps, _ENDLESS, 0, self._counts)
        self.steps += len(checked)
        return in_model_units(self.model, trace.output)
