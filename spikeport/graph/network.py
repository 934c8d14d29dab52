"""The float graph: a model as it was trained."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from spikeport.graph.arrays import Table, frozen, set_fields
from spikeport.graph.population import LifNeurons, Neurons
from spikeport.graph.structure import Graph, Projection
from spikeport.neurons.definition import Neuron, bias
from spikeport.neurons.lif import lif
from spikeport.support.errors import ModelError


@dataclass(frozen=True, eq=False)
class Population(LifNeurons):
    """Leaky integrate-and-fire neurons. `spikeport.neurons.lif` has their equations."""

    threshold: Any = 1.0
    current_keep: Any = 0.0
    voltage_keep: Any = 1.0
    current_bias: Any = 0.0
    voltage_bias: Any = 0.0
    reset_level: Any = 0.0
    floor: Any = -np.inf
    initial_voltage: Any = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        for parameter in (each.name for each in fields(self)[len(fields(LifNeurons)) :]):
            values = self._per_neuron(parameter, getattr(self, parameter))
            if (np.isposinf(values) if parameter == "floor" else np.isinf(values)).any():
                raise ModelError(f"{self.name}: {parameter} is infinite.")
            if parameter.endswith("_keep") and (values.min() < 0 or values.max() > 1):
                worst = values.min() if values.min() < 0 else values.max()
                raise ModelError(
                    f"{self.name}: a {parameter} of {worst:g} is outside 0 to 1.\n"
                    "Time constants must be positive and no shorter than the time step."
                )
            set_fields(self, **{parameter: values})
        self._check_divisor(self.threshold)

    @property
    def neuron(self) -> Neuron:
        return lif(self.firing)

    def with_drive(self, drive: Any, port: int = 0) -> "Population":
        """These neurons with a constant added to their synaptic input."""
        return replace(self, current_bias=self.current_bias + drive)


@dataclass(frozen=True, eq=False)
class GeneralPopulation(Neurons):
    """Neurons of any definition. A parameter that is not given has the definition's default."""

    neuron: Neuron
    parameters: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        set_fields(self, parameters=Table(self._checked_parameters(integer=False)))

    def with_drive(self, drive: Any, port: int = 0) -> "GeneralPopulation":
        name = bias(self.neuron.ports[port])
        return replace(self, parameters={**self.parameters, name: self.parameters[name] + drive})


FloatNeurons = Population | GeneralPopulation


@dataclass(frozen=True, eq=False, repr=False)
class Network(Graph[FloatNeurons]):
    """A spiking network in float32."""

    def __post_init__(self) -> None:
        for each in self.populations:
            if not isinstance(each, FloatNeurons):
                raise ModelError(f"A Network takes float populations, not a {type(each).__name__}.")
        set_fields(self, projections=[_as_float(each) for each in self.projections])
        super().__post_init__()


def _as_float(projection: Projection) -> Projection:
    values = frozen(projection.weights.values, np.float32)
    if not np.isfinite(values).all():
        raise ModelError(
            f"{projection.label}: the weights hold NaN or infinity. Training may have diverged."
        )
    if projection.exponent:
        raise ModelError(f"{projection.label}: only a Program's weights have an exponent.")
    return replace(projection, weights=replace(projection.weights, values=values))
