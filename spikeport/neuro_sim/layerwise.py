"""Run one layer by itself, on what its sources are known to send."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from spikeport.graph import Input, Network, Population, Projection, Sparse, linear
from spikeport.neuro_sim.run import run


def delayed(activity: np.ndarray, steps: int) -> np.ndarray:
    """What arrives at each step, for activity shaped (samples, steps, neurons)."""
    return (
        np.pad(activity, ((0, 0), (steps, 0), (0, 0)))[:, : activity.shape[1]]
        if steps
        else activity
    )


def drive_of(network: Network, name: str, sent: Mapping[str, np.ndarray]) -> np.ndarray:
    """A layer's weighted input when its sources send `sent`."""
    first, *others = (
        linear.apply(each.weights, delayed(sent[each.source], each.delay).astype(np.float32))
        for each in network.incoming(name)
    )
    return sum(others, first)


def respond(population: Population, drive: np.ndarray) -> Any:
    """The trace, with state, of float neurons under a given input current."""
    port = Input(f"{population.name} input", (population.size,), graded=True)
    wire = Projection(port.name, population.name, Sparse.diagonal(np.ones(port.size)))
    alone = Network(port, (population,), (wire,), population.name)
    return run(alone, drive, record="all", record_state=True).traces[population.name]
