"""What single neurons did, which the counters do not keep."""

import math
from dataclasses import dataclass

import numpy as np

from spikeport.data.samples import Samples, checked_frames
from spikeport.neuro_sim.result import Result
from spikeport.neuro_sim.run import run

SATURATED_RATE = 0.9
_MOST_VALUES = 2**26
_RASTER_NEURONS, _RASTER_STEPS = 64, 200


@dataclass(frozen=True, eq=False)
class LayerActivity:
    """`rates` is the share of steps in which each neuron fired.

    `raster` is the first sample as (neurons, steps): its first steps, and evenly spread neurons.
    """

    name: str
    rates: np.ndarray
    raster: np.ndarray

    @property
    def dead(self) -> int:
        return int(np.count_nonzero(self.rates == 0))

    @property
    def saturated(self) -> int:
        return int(np.count_nonzero(self.rates >= SATURATED_RATE))


def measure_activity(result: Result) -> tuple[list[LayerActivity], int]:
    """Of the layers that spike; and on how many of the samples, if all would take long."""
    model = result.model
    most_steps = max(_MOST_VALUES // sum(node.size for node in model.nodes.values()), 1)
    samples = Samples(model, result.inputs)
    every = math.ceil(samples.count / max(most_steps // samples.steps, 1))
    inputs = np.asarray(samples.part(0, samples.count, every))[:, : model.input.steps or most_steps]
    batch = inputs.shape[:2]
    names = [each.name for each in model.populations if each.fires]
    traces = run(model, inputs, record=names).traces
    sent = {} if model.input.graded else {model.input.name: checked_frames(model, inputs)}
    layers = []
    for name, output in (sent | {name: traces[name].output for name in names}).items():
        fired = output.reshape(*batch, -1) != 0
        rates = fired.sum(axis=(0, 1), dtype=np.int32) / math.prod(batch)
        stride = math.ceil(rates.size / _RASTER_NEURONS)
        layers.append(LayerActivity(name, rates, fired[0, :_RASTER_STEPS, ::stride].T.copy()))
    return layers, len(inputs)
