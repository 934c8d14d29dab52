"""What float and integer populations have in common."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from spikeport.graph.arrays import frozen
from spikeport.graph.node import Node
from spikeport.neurons.definition import Neuron
from spikeport.neurons.lif import Firing
from spikeport.support.errors import ModelError


@dataclass(frozen=True, eq=False)
class Neurons(Node):
    """A population: a `neuron` definition, and the values of its `parameters`.

    A parameter is kept as one value if all neurons share it, and otherwise as a flat array.
    """

    if TYPE_CHECKING:

        @property
        def neuron(self) -> Neuron: ...

        @property
        def parameters(self) -> Mapping[str, np.ndarray]: ...

    @property
    def graded(self) -> bool:
        """Whether a message is a real value, which a synapse must multiply."""
        return self.neuron.sends in ("events", "values")

    @property
    def binary(self) -> bool:
        return self.neuron.sends == "spikes"

    @property
    def signed(self) -> bool:
        return self.neuron.sends not in ("spikes", "counts")

    @property
    def fires(self) -> bool:
        """Whether it has a firing rate. One that does not sends a value at every step."""
        return self.neuron.sends != "values"

    def _per_neuron(self, parameter: str, given: Any) -> np.ndarray:
        values = np.asarray(given, dtype=np.float64)
        if values.size not in (1, self.size):
            raise ModelError(
                f"{self.name}: {parameter} has {values.size} values for {self.size} neurons."
            )
        if np.isnan(values).any():
            raise ModelError(f"{self.name}: {parameter} holds NaN. Training may have diverged.")
        values = values.ravel()
        return frozen(values[0] if (values == values[0]).all() else values)

    def _checked_parameters(self, integer: bool) -> dict[str, np.ndarray]:
        if not isinstance(self.neuron, Neuron) or self.neuron.integer != integer:
            kind = "an integer" if integer else "a float"
            raise ModelError(f"{self.name}: it needs {kind} neuron, not {self.neuron!r}.")
        given = self.neuron.with_defaults(self.parameters)
        return {name: self._per_neuron(name, values) for name, values in given.items()}


@dataclass(frozen=True, eq=False)
class LifNeurons(Neurons):
    """LIF neurons, whose parameters are fields. With `firing=None` they send their voltage."""

    firing: Firing | None = field(default_factory=Firing)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.firing, Firing | None):
            raise ModelError(f"{self.name}: firing must be a Firing or None.")

    @property
    def parameters(self) -> Mapping[str, np.ndarray]:
        return {name: np.asarray(getattr(self, name, 0.0)) for name in self.neuron.parameters}

    def _check_divisor(self, threshold: np.ndarray) -> None:
        if self.firing and self.firing.max_spikes > 1 and threshold.min() <= 0:
            raise ModelError(f"{self.name}: several spikes a step need a positive threshold.")
