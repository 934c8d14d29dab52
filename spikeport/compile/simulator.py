"""The importer and the quantizer need to run graphs. They are handed the means, from above."""

from collections.abc import Iterator, Mapping
from typing import Any, Protocol

import numpy as np

from spikeport.compile import linear
from spikeport.graph import Graph, Input, Network, Population, Projection, Sparse


class Simulator(Protocol):
    def run(
        self, model: Graph, inputs: Any, *, record: Any = (), record_state: bool = False
    ) -> Any:
        """The Result of a run on the engine."""

    def frames(self, model: Graph, inputs: Any, most_steps: int | None = None) -> np.ndarray:
        """The checked inputs as the model's port sends them, shaped (samples, steps, inputs).

        With `most_steps`, only evenly spread samples that have no more steps than that together.
        """

    def parts(self, model: Graph, inputs: Any) -> Iterator[Any]:
        """The inputs, in runs of samples for which every layer can be recorded."""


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


def respond(simulator: Simulator, population: Population, drive: np.ndarray) -> Any:
    """The trace, with state, of float neurons under a given input current."""
    port = Input(f"{population.name} input", (population.size,), graded=True)
    wire = Projection(port.name, population.name, Sparse.diagonal(np.ones(port.size)))
    alone = Network(port, (population,), (wire,), population.name)
    return simulator.run(alone, drive, record="all", record_state=True).traces[population.name]
